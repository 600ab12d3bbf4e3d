// Pointwise kernels and copies.
#include <algorithm>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/concat_parts.h"
#include "passes/lowering/layout.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

constexpr int64_t kLongestCopiedLine = 48, kShortestWrittenLine = 16, kSectorBytes = 32;
constexpr int kMostScatteredLoads = 2;

struct Walk {
  int lanes;
  AxisOrder order;
  /// A transposition goes in tiles: `width` elements of the last axis, then along `across`.
  int across = -1, width = 1;
};

MainRead probe(Lowering& lowering, NodeId id, const Shape& shape, const IndexMap& map) {
  BodyBuilder trial(lowering, 1);
  trial.value(id, map.at(variables(shape, kBodyVariables)),
              Scalar::of(lowering.graph[id].dtype, 0));
  return main_read(lowering.program, trial.finish(), static_cast<int>(shape.size()));
}

Walk plan_walk(const Target& target, const Shape& shape, DType dtype, const MainRead& read,
               AxisOrder order) {
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  const size_t bytes = std::min(size_of(dtype), read.element_bytes ? read.element_bytes : 8);
  Walk walk{
      lanes_for(element_count(shape), widest_packet(target, std::max(bytes, size_of(dtype) / 2))),
      order};
  const auto source =
      std::ranges::find_if(order, [&](int axis) { return read.strides[axis] == 1; });
  if (order.size() < 2 || read.strides[order.back()] <= 1 || source == order.end()) return walk;
  // Tiles are a few packets wide, so that reads and writes both fill sectors.
  const int fastest = order.back(), read_lanes = lanes_for(shape[*source], walk.lanes);
  const bool fills_lines = shape[fastest] % walk.lanes == 0;
  // Where packets would run over the ends of lines, or several loads would each go lane by lane,
  // threads read packets instead, and their neighbours write beside them.
  if (target.is_gpu() && read_lanes > 1 && shape[fastest] >= kShortestWrittenLine &&
      (!fills_lines || read.alike > kMostScatteredLoads)) {
    const auto sector = std::max<int64_t>(kSectorBytes / static_cast<int64_t>(bytes), read_lanes);
    return {read_lanes, with_last(order, *source), fastest, lanes_for(shape[*source], sector)};
  }
  if (!fills_lines) return walk;
  return {walk.lanes, order, *source, lanes_for(shape[fastest], int64_t{4} * walk.lanes)};
}

Coords coords_of(const Walk& walk, const Shape& shape, const Index& position) {
  Coords coords(shape.size());
  if (walk.across < 0) {
    spread(position, shape, walk.order, coords);
    return coords;
  }
  const int fastest = walk.order.back(), inner = static_cast<int>(shape.size());
  const int width = walk.width;
  Shape tiled = shape;
  tiled[fastest] /= width;
  tiled.push_back(width);
  AxisOrder order = with_last(walk.order, walk.across);
  order.push_back(inner);
  coords.emplace_back();
  spread(position, tiled, order, coords);
  coords[fastest] = coords[fastest] * width + coords[inner];
  coords.pop_back();
  return coords;
}

void add_kernel(Lowering& lowering, BodyBuilder& builder, int64_t count, const char* role,
                std::vector<NodeId> nodes) {
  for (const NodeId id : builder.nodes()) nodes.push_back(id);
  Body body = builder.finish();
  PointwiseKernel kernel{count / body.lanes, std::move(body)};
  TemplateChoice choice = choose_pointwise(lowering.options, kernel);
  lowering.add_step({std::move(kernel), std::move(choice), role}, nodes);
}

/// Windows of a few channels, for the CPU. With a whole line at each point, where an element comes
/// from is a constant distance, and needs no division.
BufferId copy_by_lines(Lowering& lowering, NodeId source, const Shape& shape, const IndexMap& map,
                       BufferId into) {
  const int64_t lines = element_count(shape) / shape.back();
  BodyBuilder builder(lowering, 1);
  Coords point = unflatten(Index::variable(kRow, lines), {shape.begin(), shape.end() - 1});
  point.emplace_back();
  for (int64_t i = 0; i < shape.back(); ++i) {
    point.back() = i;
    builder.store(
        {into, flatten(point, shape)},
        builder.value(source, map.at(point), Scalar::of(lowering.graph[source].dtype, 0)));
  }
  add_kernel(lowering, builder, lines, "copy", {source});
  return into;
}

}  // namespace

void lower_pointwise(Lowering& lowering, const std::vector<NodeId>& members, int group,
                     int fastest) {
  const Node& anchor = lowering.graph[members[0]];
  if (anchor.count() == 0) {
    lowering.allocate(members[0], natural_order(anchor.rank()));
    return;
  }
  const MainRead read = probe(lowering, members[0], anchor.shape, {variables(anchor.shape), {}});
  AxisOrder order = natural_order(anchor.rank());
  const auto& outputs = lowering.graph.outputs;
  if (std::ranges::find(outputs, members[0], &GraphOutput::node) == outputs.end()) {
    order = with_last(by_stride(order, read.strides),
                      joined_axis(lowering, members[0]).value_or(fastest));
  }
  const Walk walk = plan_walk(lowering.options.target, anchor.shape, anchor.dtype, read, order);
  BodyBuilder builder(lowering, walk.lanes, group);
  Coords point = coords_of(walk, anchor.shape, builder.element(kRow, anchor.count()));
  const ValueId value = builder.value(members[0], point);
  if (!lowering.find(members[0]))
    builder.store(lowering.allocate(members[0], order).at(point), value);
  point.emplace_back();
  if (group >= 0) store_members(lowering, builder, members, {point}, {0, walk.lanes, 0, 1});
  add_kernel(lowering, builder, anchor.count(), "pointwise", {});
}

BufferId lower_copy(Lowering& lowering, NodeId source, const Shape& shape, const IndexMap& map,
                    BufferId into) {
  const DType dtype = lowering.graph[source].dtype;
  const int64_t count = element_count(shape);
  if (into < 0) into = lowering.add_buffer({Buffer::Kind::Temporary, dtype, count});
  const bool repeats = count > lowering.graph[source].count();
  if (!lowering.options.target.is_gpu() && repeats && shape.back() <= kLongestCopiedLine &&
      lowering.options.optimize) {
    if (lowering.graph[source].op == Op::Map) lowering.require(source);
    const std::vector<int64_t> strides = probe(lowering, source, shape, map).strides;
    if (strides.back() > 1) return copy_by_lines(lowering, source, shape, map, into);
  }
  const Walk walk =
      plan_walk(lowering.options.target, shape, dtype, probe(lowering, source, shape, map),
                natural_order(static_cast<int>(shape.size())));
  BodyBuilder builder(lowering, walk.lanes);
  const Coords point = coords_of(walk, shape, builder.element(kRow, count));
  builder.store({into, flatten(point, shape)},
                builder.value(source, map.at(point), Scalar::of(dtype, 0)));
  add_kernel(lowering, builder, count, "copy", {source});
  return into;
}

}  // namespace ingot
