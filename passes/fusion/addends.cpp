#include "passes/fusion/addends.h"

#include "passes/analysis/patterns.h"
#include "passes/fusion/plan.h"

namespace ingot {
namespace {

/// No stage of a template then holds terms of both.
constexpr int64_t kDepthGrain = 64;
/// Variants with fewer rows keep the products apart, and so store their weights again.
constexpr int64_t kFewestRows = 9, kMostWeights = 4 << 20;

/// Whether it multiplies one matrix of constants by rows that have no windows and no padding.
bool is_plain_layer(const Graph& graph, const Node& node) {
  if (weight_side(graph, node) != 1 || !is_half(node.dtype)) return false;
  const ProductAxes axes = product_axes(graph, node);
  const int64_t depth = element_count(node.reduced), n = extent_of(node.shape, axes.n);
  return node.maps[0].guards.empty() && node.maps[1].guards.empty() && axes.batch.empty() &&
         depth > 0 && depth == node.reduced[0] && depth % kDepthGrain == 0 &&
         depth * n <= kMostWeights && extent_of(node.shape, axes.m) >= kFewestRows;
}

/// As a convolution with a stride does not.
bool reads_all_rows(const Graph& graph, const Node& node) {
  return graph[node.inputs[0]].count() ==
         extent_of(node.shape, product_axes(graph, node).m) * node.reduced[0];
}

bool can_share_kernel(const Graph& graph, const Node& first, const Node& second) {
  return product_axes(graph, first).n == product_axes(graph, second).n &&
         (reads_all_rows(graph, first) || reads_all_rows(graph, second));
}

}  // namespace

std::map<NodeId, NodeId> find_addends(const Graph& graph,
                                      const std::vector<std::vector<NodeId>>& users,
                                      const std::vector<bool>& is_output) {
  std::vector<NodeId> sum_of(graph.size());
  std::map<NodeId, NodeId> addends, unmatched;
  for (NodeId id = graph.size(); id-- > 0;) {
    sum_of[id] = id;
    if (users[id].size() != 1 || is_output[id]) continue;
    const Node& user = graph[users[id][0]];
    if (!is_map(user, ScalarOp::Add) || user.inputs[0] == user.inputs[1]) continue;
    sum_of[id] = sum_of[users[id][0]];
    if (!is_plain_layer(graph, graph[id])) continue;
    const auto later = unmatched.extract(sum_of[id]);
    if (later && can_share_kernel(graph, graph[id], graph[later.mapped()])) {
      addends.emplace(later.mapped(), id);
    } else {
      unmatched.emplace(sum_of[id], id);
    }
  }
  return addends;
}

}  // namespace ingot
