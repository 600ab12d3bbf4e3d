#include "passes/fusion/concats.h"

#include <algorithm>

namespace ingot {

bool joins_channels(const Graph& graph, const Users& users, NodeId id) {
  const Node& concat = graph[id];
  if (concat.op != Op::Concat) return false;
  const auto fills_packets = [&](NodeId part) {
    const Node& node = graph[part];
    return node.op != Op::Input && node.op != Op::Constant &&
           node.shape[concat.axis] * size_of(node.dtype) % 16 == 0;
  };
  const auto sums_channels = [&](NodeId user) {
    const Node& node = graph[user];
    return node.op == Op::Contract && node.reduced.size() > 1 && node.inputs[0] == id &&
           node.maps[0].coords[concat.axis].coefficient(node.rank()) == 1;
  };
  return std::ranges::all_of(concat.inputs, fills_packets) &&
         std::ranges::any_of(users[id], sums_channels) &&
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
