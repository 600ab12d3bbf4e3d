// Prints the loops of a row kernel: one for each stage of reductions, and one for the results.
#pragma once

#include "codegen/body_printer.h"

namespace ingot {

/// Statements over `row`, `active` and `team`. A body with a result stores it as packets of
/// `Element` at `out`.
std::string print_row_loops(const RowsKernel& kernel, FunctorFields& fields,
                            const char* batch = "choice");

}  // namespace ingot
