#include "passes/analysis/patterns.h"

#include <algorithm>
#include "ir/interpreter/interpreter.h"

namespace ingot {

std::optional<Scalar> broadcast_scalar(Value value) {
  if (is_unguarded_view(value.node())) value.id = value.node().inputs[0];
  const Node& node = value.node();
  if (node.op != Op::Constant || node.count() != 1) return std::nullopt;
  return node.value.at(0);
}

bool scatters_within_lines(const Graph& graph, const Node& node) {
  if (node.op != Op::Scatter || node.indexed_axes != std::vector{node.rank() - 1}) return false;
  Shape lines = graph[node.inputs[1]].shape;
  if (std::ssize(lines) != node.rank()) return false;
  lines.back() = 1;
  return std::equal(lines.begin(), lines.end() - 1, node.shape.begin()) &&
         node.maps[0].coords == variables(lines);
}

NodeId behind_views(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::View) id = graph[id].inputs[0];
  return id;
}

Tensor ConstantRead::sample(const Shape& shape, const Coords& point) const {
  return apply_view(source, shape, map.at(point), Scalar::of(source.dtype, 0));
}

std::optional<ConstantRead> constant_read(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op == Op::Constant) return ConstantRead{node.value, {variables(node.shape), {}}};
  if (!is_unguarded_view(node) || graph[node.inputs[0]].op != Op::Constant) return std::nullopt;
  return ConstantRead{graph[node.inputs[0]].value, node.maps[0]};
}

std::optional<int> weight_side(const Graph& graph, const Node& node) {
  if (node.op != Op::Contract) return std::nullopt;
  const bool first = graph[node.inputs[0]].op == Op::Constant;
  const bool second = graph[node.inputs[1]].op == Op::Constant;
  if (first == second) return std::nullopt;
  return first ? 0 : 1;
}

std::vector<bool> run_time_values(const Graph& graph) {
  std::vector<bool> varies;
  for (const Node& node : graph.nodes) {
    varies.push_back(node.op == Op::Input || node.op == Op::Loop ||
                     std::ranges::any_of(node.inputs, [&](NodeId input) { return varies[input]; }));
  }
  return varies;
}

std::vector<bool> product_operands(const Graph& graph) {
  std::vector<bool> flags(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Contract) continue;
    for (const NodeId input : node.inputs) flags[behind_views(graph, input)] = true;
  }
  return flags;
}

}  // namespace ingot
