// Finds branches that do the same to different slices or with different constants, as an exporter
// leaves them when it unrolls a loop over classes or heads.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// One node from each branch. They differ only in their operands, and in their maps' constants,
/// which go in equal steps. Each operand is the same node for all, another family, constants of one
/// shape, or like Views of such constants.
using Family = std::vector<NodeId>;

/// In an order in which each family follows those that it reads. Nodes whose origins are in
/// `except` belong to none.
std::vector<Family> find_branches(const Graph& graph, const std::set<std::string>& except);

}  // namespace ingot
