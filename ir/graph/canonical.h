// The canonical form in which the builder keeps every node.
#pragma once

#include <optional>

#include "ir/graph/builder.h"

namespace ingot {

/// Returns what `node` amounts to if that needs no such node; otherwise tidies it in place.
/// Afterwards only Inputs and Constants are empty, and nothing reads them.
std::optional<Value> canonicalize(Builder& builder, Node& node);

/// What folding nothing with Add, Mul, Min or Max gives.
Scalar identity_of(ScalarOp op, DType dtype);

}  // namespace ingot
