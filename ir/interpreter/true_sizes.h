// Interprets a graph whose dimensions vary, on tensors of their true shapes.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

/// As interpret(), but without the hidden input. The room that the inputs leave is filled with NaN
/// or huge integers, which must not reach a result. Throws InputError for a size out of range.
std::vector<Tensor> interpret_at_true_sizes(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace ingot
