// A convolution with many narrow groups leaves a tensor core's tiles almost empty. Neighbouring
// groups become one, with zeros between their weights: more arithmetic, in much less time.
#include "passes/analysis/patterns.h"
#include "passes/fusion/plan.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kWideGroup = 32, kWidestGroup = 128;

/// How many groups to join, or 1.
int64_t joined_count(int64_t groups, int64_t channels, int64_t filters) {
  if (channels >= kWideGroup) return 1;
  for (int64_t count = 2; count <= groups && count * channels <= kWidestGroup; ++count) {
    if (groups % count != 0) continue;
    const bool fills_packets = count * channels % 8 == 0 && count * filters % 8 == 0;
    if (count == groups || (fills_packets && count * channels >= kWideGroup)) return count;
  }
  return 1;
}

Value widened(Builder& builder, Node node, int group_axis, int64_t count) {
  const Shape shape = node.shape;
  const int filter_axis = group_axis + 1, channel_variable = node.rank();
  const int64_t filters = shape[filter_axis], channels = node.reduced[0];
  node.shape[group_axis] /= count;
  node.shape[filter_axis] *= count;
  node.reduced[0] *= count;
  Coords point = variables(node.shape);
  node.add_reduced_axes(point);
  const Index first = point[group_axis] * count;
  const Index filter = point[filter_axis], channel = point[channel_variable];
  point[filter_axis] = filter % filters;
  point[channel_variable] = channel % channels;
  point[group_axis] = first + channel / channels;
  node.maps[0] = node.maps[0].at(point);
  point[group_axis] = first + filter / filters;
  node.maps[1] = node.maps[1].at(point);
  node.maps[1].guards.push_back({channel / channels - filter / filters, 0, 1});
  return builder.reshape(builder.add(std::move(node)), shape);
}

}  // namespace

Graph widen_groups(Graph graph) {
  return rewrite(
      std::move(graph), [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
        if (weight_side(graph, graph[id]) != 1 || node.reduced.size() < 2 || !is_half(node.dtype))
          return {};
        const ProductAxes axes = product_axes(graph, graph[id]);
        if (axes.batch.size() != 1 || axes.n != std::vector{axes.batch[0] + 1}) return {};
        const int64_t count =
            joined_count(node.shape[axes.batch[0]], node.reduced[0], node.shape[axes.n[0]]);
        return count > 1 ? std::optional(widened(builder, node, axes.batch[0], count))
                         : std::nullopt;
      });
}

}  // namespace ingot
