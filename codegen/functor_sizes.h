// How a functor states its sizes and layouts: as constants or, in an outline, as members.
#pragma once

#include "codegen/body_printer.h"

namespace ingot {

/// `declared` is a type and a name, such as "int M".
std::string work_text(FunctorFields& fields, const char* declared, int64_t count);
std::string attention_sizes_text(FunctorFields& fields, const AttentionKernel& kernel,
                                 const TemplateChoice& choice);
/// Windows and, for a thin layer, Input; and what follows from the size of a tile.
std::string patch_sizes_text(FunctorFields& fields, const ProductKernel& kernel,
                             const TemplateChoice& choice);

/// An expression, such as "MatrixOperand{...}".
std::string layout_text(const OperandLayout& layout);
/// For the operand "a", the constant LayoutA, and the members with what an outline leaves out of
/// it.
std::string layout_members(FunctorFields& fields, OperandLayout layout, std::string_view name);

}  // namespace ingot
