// A first layer has so few channels that its windows would have to be copied out one by one. If it
// has strides, each block of pixels that a stride spans becomes one pixel that fills a packet. The
// window gains zero weights, which only integers can multiply without spreading a NaN.
#include <algorithm>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/fusion/plan.h"
#include "passes/quantization/quantized.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kPacket = 16;

/// A window's variable, and the output axis that moves the window `stride` of its steps.
struct Slide {
  int tap, axis;
  int64_t stride;
};

std::optional<Slide> slide_of(const Node& product, int tap) {
  const IndexMap& map = product.maps[0];
  Coords indices = map.coords;
  for (const Guard& guard : map.guards) indices.push_back(guard.index);
  const auto moved =
      std::ranges::find_if(indices, [&](const Index& i) { return i.coefficient(tap) == 1; });
  if (moved == indices.end() || !std::ranges::all_of(indices, &Index::is_affine)) return {};
  for (int axis = 0; axis < product.rank(); ++axis) {
    const int64_t stride = moved->coefficient(axis);
    const auto in_step = [&](const Index& i) {
      return i.coefficient(axis) == stride * i.coefficient(tap);
    };
    if (stride > 1 && !map_uses(product.maps[1], axis) && std::ranges::all_of(indices, in_step))
      return Slide{tap, axis, stride};
  }
  return {};
}

/// Reads nothing outside `source`.
Value bounded_view(Value source, const Shape& shape, IndexMap map) {
  for (int axis = 0; axis < source.rank(); ++axis)
    map.guards.push_back({map.coords[axis], 0, source.dim(axis)});
  return source.builder->view(source, shape, std::move(map));
}

/// `block` is the channels, then each slide's stride.
Value folded(Builder& builder, Node node, const std::vector<Slide>& slides, const Shape& block) {
  const int rank = node.rank();
  const int64_t depth = element_count(block);
  // The image has the product's axes and then the new channels.
  Shape image = node.shape;
  for (int axis = 0; axis < rank; ++axis)
    image[axis] = map_uses(node.maps[0], axis) ? image[axis] : 1;
  const Shape window = node.reduced;
  node.reduced[0] = kPacket;
  for (const Slide& slide : slides) {
    node.reduced[slide.tap - rank] = (window[slide.tap - rank] + slide.stride - 1) / slide.stride;
    image[slide.axis] += node.reduced[slide.tap - rank] - 1;
  }
  image.push_back(depth);
  Coords point = variables(image);
  const Coords within = unflatten(point.back(), block);
  point.pop_back();
  point.insert(point.end(), within.begin(), within.end());
  const Value pixels = bounded_view({&builder, node.inputs[0]}, image, node.maps[0].at(point));
  // A Concat, unlike padding, does not merge into the product's map.
  image.back() = kPacket - depth;
  node.inputs[0] =
      builder.concat({pixels, builder.full(image, Scalar::of(pixels.dtype(), 0))}, rank).id;

  Coords at = variables(node.shape), read(rank);
  const Coords sum = variables(node.reduced, rank), parts = unflatten(sum[0] % depth, block);
  for (int axis = 0; axis < rank; ++axis) read[axis] = image[axis] > 1 ? at[axis] : 0;
  std::vector<Guard> real{{sum[0], 0, depth}};
  at.push_back(parts[0]);
  for (const Slide& slide : slides) {
    const int i = slide.tap - rank;
    read[slide.axis] = read[slide.axis] + sum[i];
    at.push_back(sum[i] * slide.stride + parts[i]);
    real.push_back({at.back(), 0, window[i]});
  }
  read.push_back(sum[0]);
  node.maps[0] = {read, {}};
  node.maps[1] = node.maps[1].at(at);
  node.maps[1].guards.insert(node.maps[1].guards.end(), real.begin(), real.end());
  return builder.add(std::move(node));
}

}  // namespace

Graph fold_strides(Graph graph) {
  return rewrite(std::move(graph),
                 [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
                   if (!is_byte_product(graph, graph[id]) || node.dtype != DType::I32 ||
                       node.reduced.size() < 2 || weight_side(graph, graph[id]) != 1 ||
                       !product_axes(graph, graph[id]).batch.empty()) {
                     return {};
                   }
                   std::vector<Slide> slides;
                   Shape block{node.reduced[0]};
                   for (int i = 1; i < std::ssize(node.reduced); ++i) {
                     const std::optional<Slide> slide = slide_of(node, node.rank() + i);
                     if (!slide) return {};
                     slides.push_back(*slide);
                     block.push_back(slide->stride);
                   }
                   const int64_t depth = element_count(block);
                   if (depth >= kPacket || 2 * depth <= kPacket) return {};
                   return folded(builder, node, slides, block);
                 });
}

}  // namespace ingot
