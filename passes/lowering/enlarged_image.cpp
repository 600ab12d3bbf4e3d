#include "passes/lowering/enlarged_image.h"

#include <algorithm>
#include <set>

namespace ingot {
namespace {

/// With fewer results for each of their elements, the lines would cost more than they save.
constexpr int64_t kLeastFactor = 4;
constexpr size_t kMostVisited = 64;

/// Whether the node reads along `axis` more slowly than it goes, and other axes as they are.
bool stretches(const Graph& graph, const Node& node, int axis) {
  if (node.op != Op::View || axis < 0) return false;
  Shape shape = graph[node.inputs[0]].shape;
  if (std::ssize(shape) != node.rank() || shape[axis] < 2 || shape[axis] >= node.shape[axis])
    return false;
  Coords own = variables(node.shape);
  own[axis] = node.maps[0].coords[axis];
  return own == node.maps[0].coords && !own[axis].is_affine();
}

/// The first View that is `wanted` among those that computing `root` takes, or -1.
NodeId find_view(const Lowering& lowering, NodeId root, const auto& wanted) {
  std::set<NodeId> seen;
  for (std::vector pending{root}; !pending.empty() && seen.size() < kMostVisited;) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = lowering.graph[id];
    if (!seen.insert(id).second || lowering.find(id)) continue;
    if (wanted(node)) return id;
    if (id == root || node.op == Op::Map || node.op == Op::View)
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  return -1;
}

/// Whether few nodes follow, and no product among them, which would want the channels last.
bool is_near_the_end(const Lowering& lowering, NodeId root) {
  std::set<NodeId> later(lowering.users[root].begin(), lowering.users[root].end());
  for (const NodeId id : later) {
    if (lowering.graph[id].op == Op::Contract || later.size() > kMostVisited) return false;
    later.insert(lowering.users[id].begin(), lowering.users[id].end());
  }
  return true;
}

}  // namespace

void store_widened_lines(Lowering& lowering, NodeId anchor) {
  const Graph& graph = lowering.graph;
  if (!lowering.options.optimize || !lowering.options.target.is_gpu() ||
      !is_near_the_end(lowering, anchor))
    return;
  const auto widens = [&](const Node& node) { return stretches(graph, node, node.rank() - 1); };
  const NodeId taller = find_view(lowering, anchor, [&](const Node& node) {
    return stretches(graph, node, node.rank() - 2) && graph[node.inputs[0]].op == Op::Map &&
           graph[node.inputs[0]].count() * kLeastFactor <= node.count();
  });
  if (taller < 0) return;
  const NodeId lines = graph[taller].inputs[0];
  if (find_view(lowering, lines, widens) >= 0) lowering.require(lines, graph[lines].rank() - 1);
}

}  // namespace ingot
