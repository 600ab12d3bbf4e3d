// Fusion lets a value's last digits differ between its readers: one loads it rounded, another holds
// it unrounded or merges its product into a sum. That shows where the value meets a copy of itself:
// `x - max(x)` must be exactly 0 somewhere, and never above.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// For each node, whether it is a Map whose values are compared with, or cancel against, copies of
/// themselves. Nodes in `ignored` compare nothing.
std::vector<bool> meets_its_copies(const Graph& graph, const std::vector<bool>& ignored);

}  // namespace ingot
