// Lets a caller see values as the interpreter makes them, without keeping them all.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

using Observer =
    std::function<void(NodeId id, const std::vector<Tensor>& operands, const Tensor& result)>;

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs,
                              const Observer& observe);

}  // namespace ingot
