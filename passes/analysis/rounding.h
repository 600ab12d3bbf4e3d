// Finds the places where a result's last digit, or the sign of a zero, can be seen. Elsewhere the
// compiler may round less often than the model does.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// Whether the node takes away a large constant that its operand has just added. Models write
/// (x + 12582912) - 12582912 to round x.
bool cancels_constant(const Graph& graph, const Node& node);

/// For each node, whether it reaches a step function, where a change in its last digit would show.
std::vector<bool> feeds_step_function(const Graph& graph);

/// For each node, whether a later one tells -0 from 0, as a division does.
std::vector<bool> shows_sign_of_zero(const Graph& graph);

/// For each sum or difference, whether it must be given rounded terms. If one term went into a
/// fused multiply-add, a * a - b * b would not be zero where a equals b. Nodes that are `settled`
/// are rounded already.
std::vector<bool> needs_rounded_terms(const Graph& graph, const std::vector<bool>& settled);

}  // namespace ingot
