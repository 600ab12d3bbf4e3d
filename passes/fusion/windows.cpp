#include "passes/fusion/windows.h"

#include <algorithm>

namespace ingot {
namespace {

constexpr int64_t kLargestWindow = 7, kLargestStride = 4;
constexpr int64_t kMostFirstChannels = 4, kLongestThinPixel = 48;
/// A layer with more results for each pixel, or smaller images, does better as a product.
constexpr int64_t kMostThinResults = 96, kFewestThinPixels = 64;

/// stride * output + dilation * tap - pad, along one axis of the image.
struct Side {
  int output_axis = -1, tap = -1;
  int outputs = 1, window = 1, stride = 1, dilation = 1, pad = 0;
};

std::optional<Side> as_side(const Index& index, const Shape& extents, int rank) {
  if (!index.is_affine() || index.constant() > 0) return {};
  Side side{.pad = static_cast<int>(-index.constant())};
  for (int variable = 0; variable < std::ssize(extents); ++variable) {
    const int64_t step = index.coefficient(variable);
    if (step == 0) continue;
    const bool is_tap = variable >= rank;
    int& axis = is_tap ? side.tap : side.output_axis;
    if (axis >= 0 || step < 0 || step > kLargestStride ||
        (is_tap && extents[variable] > kLargestWindow))
      return {};
    axis = variable;
    (is_tap ? side.window : side.outputs) = static_cast<int>(extents[variable]);
    (is_tap ? side.dilation : side.stride) = static_cast<int>(step);
  }
  return side.output_axis >= 0 ? std::optional(side) : std::nullopt;
}

/// The variable that `index` is, if it takes all `extent` values.
std::optional<int> as_axis(const Index& index, int64_t extent, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (index == Index::variable(axis, extent)) return extent == 1 ? -1 : axis;
  }
  return {};
}

/// Whether the guards hold exactly inside the image.
bool guards_borders(const IndexMap& map, const Shape& image, int y_axis, int x_axis) {
  std::vector<Guard> borders;
  for (const int axis : {y_axis, x_axis}) borders.push_back({map.coords[axis], 0, image[axis]});
  const auto within = [](const std::vector<Guard>& some, const std::vector<Guard>& all) {
    return std::ranges::all_of(some, [&](const Guard& guard) {
      return guard.always() || std::ranges::count(all, guard) > 0;
    });
  };
  return within(map.guards, borders) && within(borders, map.guards);
}

bool is_convolution(const Graph& graph, const Group& group) {
  const Node& node = graph[group.anchor()];
  if (group.kind != Group::Kind::Product || group.twin >= 0 || group.addend >= 0 ||
      node.rank() != 4)
    return false;
  const ProductAxes axes = product_axes(graph, node);
  return (is_half(node.dtype) || node.dtype == DType::I32) && axes.weights == 1 &&
         graph[node.inputs[1]].op == Op::Constant && extent_of(node.shape, axes.batch) == 1 &&
         node.maps[1].guards.empty() && std::ranges::count(axes.n, 1) == 1 &&
         extent_of(node.shape, axes.n) == node.shape[1] && node.shape[1] % 8 == 0;
}

bool is_thin(const Graph& graph, const Node& node) {
  if (node.reduced.size() != 3) return false;
  const int64_t channels = node.reduced[0];
  const int64_t bytes = channels * static_cast<int64_t>(size_of(graph[node.inputs[0]].dtype));
  return channels <= kMostFirstChannels ||
         (bytes % 16 == 0 && bytes <= kLongestThinPixel && node.shape[1] <= kMostThinResults &&
          node.shape[2] * node.shape[3] >= kFewestThinPixels);
}

rt::ImageOperand windows_over(const Shape& image, const Side& y, const Side& x) {
  const auto size = [&](int axis) { return static_cast<int>(image[axis]); };
  return {size(0),  size(2),  size(3),  size(1),    size(1),    y.outputs, x.outputs, y.window,
          x.window, y.stride, x.stride, y.dilation, x.dilation, y.pad,     x.pad};
}

}  // namespace

std::optional<ThinLayer> match_thin_layer(const Graph& graph, const Group& group) {
  const Node& node = graph[group.anchor()];
  if (!is_convolution(graph, group) || !is_thin(graph, node)) return {};
  constexpr int kY = 2, kX = 3, kYTap = 5, kXTap = 6;
  const IndexMap& map = node.maps[0];
  const Shape extents = node.space();
  const auto side_along = [&](int output, int tap, int& axis) -> std::optional<Side> {
    const auto moves = [&](const Index& index) { return index.uses(output) || index.uses(tap); };
    if (std::ranges::count_if(map.coords, moves) != 1) return {};
    axis = static_cast<int>(std::ranges::find_if(map.coords, moves) - map.coords.begin());
    const std::optional<Side> side = as_side(map.coords[axis], extents, node.rank());
    return side && side->output_axis == output && side->tap == tap ? side : std::nullopt;
  };
  ThinLayer layer;
  const auto y = side_along(kY, kYTap, layer.y_axis), x = side_along(kX, kXTap, layer.x_axis);
  const Shape& input = graph[node.inputs[0]].shape;
  if (!y || !x || !guards_borders(map, input, layer.y_axis, layer.x_axis)) return {};
  layer.shape = windows_over(
      {node.shape[0], node.reduced[0], input[layer.y_axis], input[layer.x_axis]}, *y, *x);
  return layer;
}

std::optional<WindowsMatch> match_windows(const Graph& graph, const FusionPlan& plan,
                                          const std::vector<std::vector<NodeId>>& users,
                                          int product) {
  if (product + 1 == std::ssize(plan.groups) || !is_convolution(graph, plan.groups[product]))
    return {};
  const Group &first = plan.groups[product], &second = plan.groups[product + 1];
  const Node& anchor = graph[second.anchor()];
  if (second.kind != Group::Kind::Rows || anchor.op == Op::ArgReduce) return {};
  const NodeId reader = anchor.op == Op::Contract ? second.anchor() : anchor.inputs[0];
  if (graph[reader].op != Op::Contract &&
      (graph[reader].op != Op::View || users[reader].size() > 1))
    return {};
  const NodeId image = graph[reader].inputs[0];
  const Shape& shape = graph[image].shape;
  if (plan.group_of[image] != product || shape != graph[first.anchor()].shape ||
      plan.coords[image] != variables(shape) || size_of(graph[image].dtype) > 2 ||
      (graph[reader].op == Op::Contract && plan.latest[graph[reader].inputs[1]] >= product))
    return {};

  // Nothing else may need the first group, and the second must end with its one reduction.
  const auto is_read_elsewhere = [&](NodeId id) {
    return std::ranges::count(graph.outputs, id, &GraphOutput::node) > 0 ||
           std::ranges::any_of(users[id], [&](NodeId user) {
             return plan.group_of[user] != product && (user != reader || id != image);
           });
  };
  const auto is_epilogue = [&](NodeId id) {
    return graph[id].op != Op::Reduce && graph[id].count() == anchor.count();
  };
  if (std::ranges::any_of(first.members, is_read_elsewhere) ||
      !std::all_of(second.members.begin() + 1, second.members.end(), is_epilogue))
    return {};

  const IndexMap& map = graph[reader].maps[0];
  const Shape extents = anchor.space();
  const auto images = as_axis(map.coords[0], shape[0], anchor.rank());
  const auto channels = as_axis(map.coords[1], shape[1], anchor.rank());
  const auto y = as_side(map.coords[2], extents, anchor.rank());
  const auto x = as_side(map.coords[3], extents, anchor.rank());
  if (!images || !channels || !y || !x || !guards_borders(map, shape, 2, 3) ||
      anchor.count() != shape[0] * shape[1] * y->outputs * x->outputs ||
      second.columns != int64_t{y->window} * x->window || second.columns == 1)
    return {};
  std::vector<int> roles{*images, *channels, y->output_axis, x->output_axis, y->tap, x->tap};
  std::erase(roles, -1);
  std::ranges::sort(roles);
  if (std::ranges::adjacent_find(roles) != roles.end()) return {};

  return WindowsMatch{image,
                      windows_over(shape, *y, *x),
                      anchor.op == Op::Contract || map.guards.empty()
                          ? Scalar::of(graph[image].dtype, 0)
                          : graph[reader].fill,
                      *images,
                      *channels,
                      y->output_axis,
                      x->output_axis,
                      y->tap,
                      x->tap};
}

}  // namespace ingot
