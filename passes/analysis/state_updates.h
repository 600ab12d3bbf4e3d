// Keeps the Scatters that update a state in the form that can be done in place.
#pragma once

#include "ir/program/program.h"
#include "passes/rewrites/precision.h"

namespace ingot {

class Lowering;

/// The ONNX nodes by which a state's output is made from its input with Scatters and Views alone.
/// A pass that turned one into a selection, or cast around it, would rewrite the whole state.
NodeNames state_updates(const Graph& graph, const std::vector<StatePair>& states);

/// Stores those operands of a Scatter into a state that would otherwise be computed from the state
/// by the very kernel that overwrites it.
void store_operands_from_state(Lowering& lowering, NodeId scatter);

}  // namespace ingot
