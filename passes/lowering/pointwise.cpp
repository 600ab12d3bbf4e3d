// Pointwise kernels and copies.
#include <algorithm>

#include "passes/analysis/patterns.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/concat_parts.h"
#include "passes/lowering/enlarged_image.h"
#include "passes/lowering/layout.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

constexpr int64_t kLongestCopiedLine = 96, kShortestWrittenLine = 16, kSectorBytes = 32;
constexpr int kMostScatteredLoads = 2;
/// A line that is picked from several parts takes code for each element, so it must recur. Few long
/// parts would gain too little for that.
constexpr int64_t kLongestPickedLine = 1024, kLongestPickedPart = 256, kFewestPickedLines = 16;
/// A slab of a table's rows, and as much of the result, stay in a GPU's cache. Thinner slabs would
/// waste the memory's pages.
constexpr int64_t kSlabBytes = 16 << 20, kThinnestSlabBytes = 512;
/// With more of a table's rows for each lookup, few are looked up twice.
constexpr int64_t kMostRowsForLookup = 4;

struct Walk {
  int lanes;
  AxisOrder order;
  /// A transposition goes in tiles: `width` elements of the last axis, then along `across`.
  /// With no `across`, a `width` makes slabs: so much of every line, before any more of the first.
  int across = -1, width = 1;
  /// For the CPU: each point is a whole line of the last axis. Where an element comes from is then
  /// a constant distance, and needs no division and no choice.
  bool by_lines = false;
};

/// What computing an element takes. The axes are the variables from kBodyVariables on.
struct Probe {
  Body body;
  MainRead read;
};

Probe probe(Lowering& lowering, NodeId id, const Shape& shape, const IndexMap& map) {
  BodyBuilder trial(lowering, 1);
  Body body = trial.finish(trial.value(id, map.at(variables(shape, kBodyVariables)),
                                       Scalar::of(lowering.graph[id].dtype, 0)));
  MainRead read = main_read(lowering.program, body, static_cast<int>(shape.size()));
  return {std::move(body), std::move(read)};
}

bool only_moves(const Instruction& code) {
  using enum Instruction::Kind;
  return code.kind == Load || code.kind == Test || code.kind == Literal ||
         (code.kind == Apply && (code.op == ScalarOp::Select || code.op == ScalarOp::And));
}

/// Whether the lanes of a CPU's packet along `axis` would come from different parts of a Concat,
/// as they do in a shuffle of channels. They would each load from every part.
bool picks_lanes(const Lowering& lowering, const Probe& probed, const Shape& shape, int axis) {
  const std::vector<Instruction>& code = probed.body.code;
  if (lowering.options.target.is_gpu() || !lowering.options.optimize) return false;
  const int64_t parts = std::ranges::count(code, Instruction::Kind::Load, &Instruction::kind);
  if (parts < 2 || !std::ranges::all_of(code, only_moves) ||
      shape[axis] > std::min(kLongestPickedLine, parts * kLongestPickedPart) ||
      element_count(shape) < kFewestPickedLines * shape[axis])
    return false;
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (other != axis && probed.read.strides[other] == 1) return false;
  }
  const int lanes = widest_packet(lowering.options.target, probed.read.element_bytes);
  return std::ranges::any_of(code, [&](const Instruction& test) {
    const auto& [index, low, high] = test.guard;
    return test.kind == Instruction::Kind::Test && index.uses(kBodyVariables + axis) &&
           (!index.is_affine() || low % lanes != 0 || high % lanes != 0);
  });
}

Walk in_lines(AxisOrder order) { return {.lanes = 1, .order = std::move(order), .by_lines = true}; }

/// Many lookups in a table repeat some rows, which then come from the cache if the walk goes in
/// slabs. Gives their width, or 1. A rung must go row by row, to skip the spare ones.
int slab_width(const Lowering& lowering, const Shape& shape, const Probe& probed, int axis) {
  if (!lowering.options.target.is_gpu() || lowering.options.is_rung) return 1;
  const int64_t length = shape[axis], lookups = element_count(shape) / length;
  const auto bytes = static_cast<int64_t>(probed.read.element_bytes);
  const auto is_repeated = [&](const Instruction& load) {
    if (load.kind != Instruction::Kind::Load || load.place.strides != std::vector{length})
      return false;
    const int64_t count = lowering.program.buffers[load.place.buffer].count;
    return count * bytes > 2 * kSlabBytes && count / length <= kMostRowsForLookup * lookups;
  };
  if (probed.read.strides[axis] != 1 || element_count(shape) * bytes <= 2 * kSlabBytes ||
      std::ranges::none_of(probed.body.code, is_repeated))
    return 1;
  const int width = lanes_for(length, kSlabBytes / bytes / lookups);
  return width * bytes >= kThinnestSlabBytes ? width : 1;
}

/// With `may_pick`, the kernel computes nothing but the probed element.
Walk plan_walk(const Lowering& lowering, const Shape& shape, DType dtype, const Probe& probed,
               AxisOrder order, bool may_pick) {
  if (may_pick && !order.empty() && picks_lanes(lowering, probed, shape, order.back()))
    return in_lines(std::move(order));
  const Target& target = lowering.options.target;
  const MainRead& read = probed.read;
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  const size_t bytes = std::min(size_of(dtype), read.element_bytes ? read.element_bytes : 8);
  Walk walk{
      lanes_for(element_count(shape), widest_packet(target, std::max(bytes, size_of(dtype) / 2))),
      order};
  if (order.size() >= 2) walk.width = slab_width(lowering, shape, probed, order.back());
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
  if (walk.across < 0 && walk.width == 1) {
    spread(position, shape, walk.order, coords);
    return coords;
  }
  const int fastest = walk.order.back(), inner = static_cast<int>(shape.size());
  const int width = walk.width;
  Shape tiled = shape;
  tiled[fastest] /= width;
  tiled.push_back(width);
  AxisOrder order = with_last(walk.order, walk.across);
  if (walk.across < 0) std::ranges::rotate(order, order.end() - 1);
  order.push_back(inner);
  coords.emplace_back();
  spread(position, tiled, order, coords);
  coords[fastest] = coords[fastest] * width + coords[inner];
  coords.pop_back();
  return coords;
}

std::vector<Coords> points_of(const Walk& walk, const Shape& shape, const BodyBuilder& builder) {
  if (!walk.by_lines) return {coords_of(walk, shape, builder.element(kRow, element_count(shape)))};
  const int axis = walk.order.back();
  Shape lines = shape;
  lines[axis] = 1;
  std::vector points(shape[axis],
                     coords_of(walk, lines, Index::variable(kRow, element_count(lines))));
  for (int64_t i = 0; i < shape[axis]; ++i) points[i][axis] = i;
  return points;
}

void add_kernel(Lowering& lowering, BodyBuilder& builder, const Walk& walk, const Shape& shape,
                const char* role, std::vector<NodeId> nodes) {
  for (const NodeId id : builder.nodes()) nodes.push_back(id);
  const int64_t at_point = walk.by_lines ? shape[walk.order.back()] : walk.lanes;
  PointwiseKernel kernel{element_count(shape) / at_point, builder.finish(), walk.by_lines};
  TemplateChoice choice = choose_pointwise(lowering.options, kernel);
  lowering.add_step({std::move(kernel), std::move(choice), role}, nodes);
}

}  // namespace

void lower_pointwise(Lowering& lowering, const std::vector<NodeId>& members, int group,
                     int fastest) {
  const Node& anchor = lowering.graph[members[0]];
  if (anchor.count() == 0) {
    lowering.allocate(members[0], natural_order(anchor.rank()));
    return;
  }
  if (group >= 0) store_widened_lines(lowering, members[0]);
  const Probe probed = probe(lowering, members[0], anchor.shape, {variables(anchor.shape), {}});
  AxisOrder order = natural_order(anchor.rank());
  const auto& outputs = lowering.graph.outputs;
  if (std::ranges::find(outputs, members[0], &GraphOutput::node) == outputs.end()) {
    fastest = joined_axis(lowering, members[0]).value_or(fastest);
    for (int axis = 0; axis < anchor.rank() && fastest < 0; ++axis) {
      if (picks_lanes(lowering, probed, anchor.shape, axis)) fastest = axis;
    }
    order = with_last(by_stride(order, probed.read.strides), fastest);
  }
  const Walk walk =
      plan_walk(lowering, anchor.shape, anchor.dtype, probed, order, members.size() == 1);
  BodyBuilder builder(lowering, walk.lanes, group);
  std::vector<Coords> points = points_of(walk, anchor.shape, builder);
  // All before the anchor has a buffer, or they would be loaded from that.
  std::vector<ValueId> values;
  values.reserve(points.size());
  for (const Coords& point : points) values.push_back(builder.value(members[0], point));
  if (!lowering.find(members[0])) {
    const Storage& storage = lowering.allocate(members[0], order);
    for (size_t i = 0; i < points.size(); ++i) builder.store(storage.at(points[i]), values[i]);
  }
  for (Coords& point : points) point.emplace_back();
  if (group >= 0) store_members(lowering, builder, members, points, {0, walk.lanes, 0, 1});
  add_kernel(lowering, builder, walk, anchor.shape, "pointwise", {});
}

BufferId lower_copy(Lowering& lowering, NodeId source, const Shape& shape, const IndexMap& map,
                    BufferId into) {
  const DType dtype = lowering.graph[source].dtype;
  const int64_t count = element_count(shape);
  if (into < 0) into = lowering.add_buffer({Buffer::Kind::Temporary, dtype, count});
  const bool has_short_windows = !lowering.options.target.is_gpu() && lowering.options.optimize &&
                                 count > lowering.graph[source].count() &&
                                 shape.back() <= kLongestCopiedLine;
  // Or each element of a line would have code to compute it.
  const NodeId origin = behind_views(lowering.graph, source);
  if (has_short_windows && !lowering.find(origin) && lowering.graph[origin].op != Op::Constant)
    lowering.require(source);
  const Probe probed = probe(lowering, source, shape, map);
  const AxisOrder order = natural_order(static_cast<int>(shape.size()));
  const Walk walk = has_short_windows && probed.read.strides.back() > 0
                        ? in_lines(order)
                        : plan_walk(lowering, shape, dtype, probed, order, true);
  BodyBuilder builder(lowering, walk.lanes);
  const std::vector<Coords> points = points_of(walk, shape, builder);
  for (const Coords& point : points) {
    builder.store({into, flatten(point, shape)},
                  builder.value(source, map.at(point), Scalar::of(dtype, 0)));
  }
  add_kernel(lowering, builder, walk, shape, "copy", {source});
  return into;
}

}  // namespace ingot
