// The reference interpreter, which is also the constant folder's engine.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace ingot {

Tensor evaluate_node(const Node& node, const std::vector<Tensor>& inputs);

/// What a View gives. Fast enough to repack gigabytes of weights.
Tensor apply_view(const Tensor& source, const Shape& shape, const IndexMap& map, const Scalar& fill);

Scalar evaluate_scalar(ScalarOp op, DType result, const std::vector<Scalar>& operands);

/// `inputs` follows graph.inputs, without the frozen ones.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ingot
