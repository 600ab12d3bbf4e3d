// Reads integer arithmetic on positions back as an Index.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

/// The node and the place that `id` at `coords` comes from, through Views and parts of Concats.
std::pair<NodeId, Coords> element_behind(const Graph& graph, NodeId id, Coords coords);

/// The value of an integer node at `coords`, if it is made of Iotas and constants in a linear way.
std::optional<Index> value_as_index(const Graph& graph, NodeId id, const Coords& coords);

}  // namespace ingot
