#include "passes/analysis/state_updates.h"

#include <algorithm>

#include "passes/lowering/lowering.h"

namespace ingot {
namespace {

/// `id`, and each node that it updates or views, down to the first that does neither.
std::vector<NodeId> versions_before(const Graph& graph, NodeId id) {
  std::vector<NodeId> versions{id};
  while (graph[id].op == Op::Scatter || graph[id].op == Op::View) {
    versions.push_back(id = graph[id].inputs[0]);
  }
  return versions;
}

bool is_input_named(const Graph& graph, NodeId id, const std::string& name) {
  const auto input = std::ranges::find(graph.inputs, name, &GraphInput::name);
  return input != graph.inputs.end() && input->node == id;
}

/// Whether a kernel that needs `id` would load one of `versions`.
bool loads_any(const Lowering& lowering, NodeId id, const std::vector<NodeId>& versions,
               std::set<NodeId>& seen) {
  if (!seen.insert(id).second) return false;
  if (lowering.find(id) != nullptr) return std::ranges::count(versions, id) > 0;
  return std::ranges::any_of(lowering.graph[id].inputs, [&](NodeId input) {
    return loads_any(lowering, input, versions, seen);
  });
}

}  // namespace

NodeNames state_updates(const Graph& graph, const std::vector<StatePair>& states) {
  NodeNames names;
  for (const StatePair& state : states) {
    const auto output = std::ranges::find(graph.outputs, state.output, &GraphOutput::name);
    if (output == graph.outputs.end()) continue;
    const std::vector<NodeId> versions = versions_before(graph, output->node);
    const bool scatters =
        std::ranges::any_of(versions, [&](NodeId id) { return graph[id].op == Op::Scatter; });
    if (!scatters || !is_input_named(graph, versions.back(), state.input)) continue;
    for (size_t i = 0; i + 1 < versions.size(); ++i) names.insert(graph[versions[i]].origin);
  }
  return names;
}

void store_operands_from_state(Lowering& lowering, NodeId scatter) {
  const Graph& graph = lowering.graph;
  const std::vector<NodeId> versions = versions_before(graph, scatter);
  if (std::ranges::none_of(lowering.options.states, [&](const StatePair& state) {
        return is_input_named(graph, versions.back(), state.input);
      })) {
    return;
  }
  for (size_t i = 1; i < graph[scatter].inputs.size(); ++i) {
    const NodeId operand = graph[scatter].inputs[i];
    if (std::set<NodeId> seen; loads_any(lowering, operand, versions, seen))
      lowering.require(operand);
  }
}

}  // namespace ingot
