// Finds products that are only added to each other, so that one kernel can sum both.
#pragma once

#include <map>

#include "ir/graph/graph.h"

namespace ingot {

/// For a 16-bit product, an earlier one that belongs to the same sum and that nothing else reads.
/// The sum stays the same if the later one gives the total of both, and the earlier one zero.
std::map<NodeId, NodeId> find_addends(const Graph& graph,
                                      const std::vector<std::vector<NodeId>>& users,
                                      const std::vector<bool>& is_output);

}  // namespace ingot
