// The text form of a Graph, one node a line:
//
//   %0: float32[2, 3] = input "x"
//   %1: float32[3, 4] = view %0[d1 - 1, d0 if 0 <= d1 - 1 < 2] else -inf  # "the ONNX node"
//   %2: float32[3] = reduce max %1
//   output "y" %2
#pragma once

#include <string>
#include <string_view>

#include "ir/graph/graph.h"

namespace ingot {

/// A constant of more than 32 elements shows only "{...}".
std::string to_text(const Graph& graph);

/// For messages: `node "name"`, with the name escaped.
std::string describe_origin(const Node& node);

/// Reads what to_text writes, if no constant was cut short. Throws InputError, naming the line.
Graph parse_graph(std::string_view text);

}  // namespace ingot
