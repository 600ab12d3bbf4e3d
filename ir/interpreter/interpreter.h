// The reference interpreter, which is also the constant folder's engine.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

Tensor evaluate_node(const Node& node, const std::vector<Tensor>& inputs);

/// What a View gives. Fast enough to repack gigabytes of weights.
Tensor apply_view(const Tensor& source, const Shape& shape, const IndexMap& map,
                  const Scalar& fill);

/// What a Map gives. The operands have one shape.
Tensor apply_map(ScalarOp op, DType result, const std::vector<Tensor>& operands);
Tensor cast_tensor(const Tensor& source, DType dtype);

/// The int64 value of `index`, which is over variables(shape), at every position.
Tensor tabulate(const Index& index, const Shape& shape);

Scalar evaluate_scalar(ScalarOp op, DType result, const std::vector<Scalar>& operands);

/// `inputs` follows graph.inputs, without the frozen ones. The results have their true shapes.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ingot
