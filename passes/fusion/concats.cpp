#include "passes/fusion/concats.h"

#include <algorithm>

namespace ingot {

namespace {

/// A kernel that reads the Concat chooses among so many parts at little cost.
constexpr size_t kFewParts = 3;
/// Enough for a batch norm and an activation.
constexpr int kMostStepsBetween = 8;

/// Whether a convolution sums along `axis` of the node, or of what so many Maps make of it.
bool is_convolved(const Graph& graph, const Users& users, NodeId id, int axis, int steps) {
  const auto sums_channels = [&](NodeId user) {
    const Node& node = graph[user];
    return node.op == Op::Contract && node.reduced.size() > 1 && node.inputs[0] == id &&
           node.maps[0].coords[axis].coefficient(node.rank()) == 1;
  };
  if (std::ranges::any_of(users[id], sums_channels)) return true;
  return steps > 0 && users[id].size() == 1 && graph[users[id][0]].op == Op::Map &&
         is_convolved(graph, users, users[id][0], axis, steps - 1);
}

}  // namespace

bool joins_channels(const Graph& graph, const Users& users, NodeId id) {
  const Node& concat = graph[id];
  if (concat.op != Op::Concat) return false;
  const auto fills_packets = [&](NodeId part) {
    const Node& node = graph[part];
    return node.op != Op::Input && node.op != Op::Constant &&
           node.shape[concat.axis] * size_of(node.dtype) % 16 == 0;
  };
  const int steps = concat.inputs.size() > kFewParts ? kMostStepsBetween : 0;
  return is_convolved(graph, users, id, concat.axis, steps) &&
         std::ranges::all_of(concat.inputs, fills_packets) &&
         std::ranges::count(graph.outputs, id, &GraphOutput::node) == 0;
}

std::vector<NodeId> unwritten_parts(const Graph& graph, const FusionPlan& plan, NodeId concat) {
  std::vector<NodeId> parts = graph[concat].inputs;
  std::erase_if(parts, [&](NodeId part) {
    const int group = plan.group_of[part];
    return group >= 0 && plan.groups[group].kind <= Group::Kind::Product;
  });
  return parts;
}

bool is_written_in_parts(const Graph& graph, const FusionPlan& plan, const Users& users,
                         NodeId id) {
  return plan.group_of[id] < 0 && joins_channels(graph, users, id) &&
         unwritten_parts(graph, plan, id).empty();
}

}  // namespace ingot
