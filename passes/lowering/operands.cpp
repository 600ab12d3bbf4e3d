#include "passes/lowering/operands.h"

#include <algorithm>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"

namespace ingot {
namespace {

/// Fewer elements that follow one another along k are copied together with their neighbours.
constexpr int64_t kShortestRun = 8;

int packet_of(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

int packet_in(const ProductSpace& space, DType dtype) {
  return space.any_depth ? 1 : packet_of(dtype);
}

bool uses_any(const Index& index, const AxisOrder& axes) {
  return std::ranges::any_of(axes, [&](int axis) { return index.uses(axis); });
}

/// The axes of `axes` that really vary.
AxisOrder varying(const ProductSpace& space, AxisOrder axes) {
  std::erase_if(axes, [&](int axis) { return space.extents[axis] == 1; });
  return axes;
}

/// Recognises windows over a channels-last image, which the copy engine can walk by itself.
std::optional<rt::ImageOperand> as_image(const Access& access, const ProductSpace& space,
                                         DType dtype) {
  constexpr int kLargestStride = 8, kLargestCorner = 127;
  if (access.shape.size() == 3) {  // A signal is an image with one row.
    Access image = access;
    image.shape.insert(image.shape.begin() + 1, 1);
    image.map.coords.insert(image.map.coords.begin() + 1, Index());
    return as_image(image, space, dtype);
  }
  const AxisOrder groups = varying(space, space.batch);
  if (access.shape.size() != 4 || groups.size() > 1) return {};
  const Coords axes = variables(space.extents);
  const Coords& at = access.map.coords;
  AxisOrder depth = space.k_outer;
  depth.insert(depth.end(), space.k_inner.begin(), space.k_inner.end());
  depth = varying(space, depth);
  if (depth.empty() || space.depth() != space.size(depth)) return {};
  const int64_t channels = space.extents[depth.back()];
  const bool copied = at[3].uses(static_cast<int>(axes.size()));
  // The channels may be a slice of the image's, which only moves the base.
  Index channel = at[3] - at[3].constant();
  if (!groups.empty()) {
    if (copied) return {};
    channel = channel - axes[groups[0]] * channels;
  }
  // The engine fills half a stage at a time, or a whole one of floats.
  const int64_t panel = std::max(32, 4 * packet_of(dtype));
  if (channels % panel != 0 ||
      (copied ? space.inner_extent != channels : channel != axes[depth.back()]))
    return {};

  struct Side {
    int output = 1, window = 1, stride = 1, dilation = 1, pad = 0;
  };
  Side sides[2];
  AxisOrder rows = varying(space, space.m);
  depth.pop_back();
  for (int side = 1; side >= 0; --side) {
    Index rest = at[1 + side];
    const auto take = [&](AxisOrder& from, int& extent, int& step) {
      if (from.empty() || rest.coefficient(from.back()) <= 0) return;
      extent = static_cast<int>(space.extents[from.back()]);
      step = static_cast<int>(rest.coefficient(from.back()));
      rest = rest - axes[from.back()] * step;
      from.pop_back();
    };
    Side& s = sides[side];
    take(rows, s.output, s.stride);
    take(depth, s.window, s.dilation);
    s.pad = static_cast<int>(-rest.constant());
    const int64_t overhang =
        int64_t{s.output - 1} * s.stride - s.pad - (access.shape[1 + side] - 1);
    if (!rest.is_constant() || s.stride > kLargestStride || s.pad < 0 ||
        std::max<int64_t>({s.pad, s.window * s.dilation, std::abs(overhang)}) > kLargestCorner) {
      return {};
    }
  }
  if (!depth.empty() || rows.size() > 1 || at[0] != (rows.empty() ? Index() : axes[rows[0]]))
    return {};

  // The engine gives zeros exactly outside the image, so the guards must say just that.
  const auto clamped = [](const Guard& g) {
    const Index index = g.index - g.index.constant();
    return Guard{index, std::max(g.low - g.index.constant(), index.min()),
                 std::min(g.high - g.index.constant(), index.max() + 1)};
  };
  const Guard borders[]{clamped({at[1], 0, access.shape[1]}), clamped({at[2], 0, access.shape[2]})};
  for (const Guard& guard : access.map.guards) {
    if (!guard.always() && std::ranges::count(borders, clamped(guard)) == 0) return {};
  }
  const auto& [y, x] = sides;
  const auto size = [&](int axis) { return static_cast<int>(access.shape[axis]); };
  return rt::ImageOperand{static_cast<int>(space.size(rows)),
                          size(1),
                          size(2),
                          static_cast<int>(channels),
                          access.shape[3],
                          y.output,
                          x.output,
                          y.window,
                          x.window,
                          y.stride,
                          x.stride,
                          y.dilation,
                          x.dilation,
                          y.pad,
                          x.pad};
}

/// Copies the operand so that `space.k_inner` is dense and padded. Source axes that do not involve
/// those variables stay as they are, so a convolution's windows are not multiplied out.
Access pack_inner(Lowering& lowering, NodeId id, const IndexMap& map, const ProductSpace& space) {
  const Node& source = lowering.graph[id];
  const int count = static_cast<int>(space.extents.size());
  std::vector<Guard> moved;
  Access access;
  for (const Guard& guard : map.guards) {
    (uses_any(guard.index, space.k_inner) ? moved : access.map.guards).push_back(guard);
  }
  IndexMap from{Coords(source.rank()), {}};
  const auto add_axis = [&](const Index& read_at, int64_t extent) {
    access.shape.push_back(extent);
    access.map.coords.push_back(read_at);
    return Index::variable(static_cast<int>(access.shape.size()) - 1, extent);
  };
  AxisOrder touched;
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (uses_any(map.coords[axis], space.k_inner)) {
      touched.push_back(axis);
      moved.push_back({map.coords[axis], 0, source.shape[axis]});
    } else if (map.coords[axis].is_constant() && source.shape[axis] > 1) {
      from.coords[axis] = map.coords[axis];
      from.guards.push_back({map.coords[axis], 0, source.shape[axis]});
    } else {
      from.coords[axis] = add_axis(map.coords[axis], source.shape[axis]);
    }
  }
  IndexMap point{Coords(count), {}};
  for (int variable = 0; variable < count; ++variable) {
    if (std::ranges::count(space.k_inner, variable) == 0 &&
        std::ranges::any_of(moved, [&](const Guard& g) { return g.index.uses(variable); })) {
      const int64_t extent = space.extents[variable];
      point.coords[variable] = add_axis(Index::variable(variable, extent), extent);
    }
  }
  const Index inner = add_axis(Index::variable(count, space.inner_extent), space.inner_extent);
  spread(inner, space.extents, space.k_inner, point.coords);
  point.guards = from.guards;
  point.guards.push_back({inner, 0, space.size(space.k_inner)});
  const IndexMap placed = guarded({select(map.coords, touched), moved}, point);
  for (size_t i = 0; i < touched.size(); ++i) from.coords[touched[i]] = placed.coords[i];
  from.guards = placed.guards;
  access.buffer = lower_copy(lowering, id, access.shape, from);
  return access;
}

void order_by_memory(const Access& access, ProductSpace& space, bool depth_too) {
  const auto strides = steps_of(flatten(access.map.coords, access.shape), 0,
                                static_cast<int>(space.extents.size()) + 1);
  space.m = by_stride(space.m, strides);
  if (depth_too) space.k_outer = by_stride(space.k_outer, strides);
}

}  // namespace

IndexMap ProductSpace::point(const Index& b, const AxisOrder& rows, const Index& row,
                             const Index& k) const {
  IndexMap result{Coords(extents.size()), {}};
  spread(b, extents, batch, result.coords);
  spread(row, extents, rows, result.coords);
  spread(k / inner_extent, extents, k_outer, result.coords);
  spread(k % inner_extent, extents, k_inner, result.coords);
  result.coords.push_back(k % inner_extent);
  if (inner_extent > size(k_inner)) result.guards.push_back({k % inner_extent, 0, size(k_inner)});
  return result;
}

IndexMap guarded(const IndexMap& map, const IndexMap& point) {
  IndexMap result = map.at(point.coords);
  result.guards.insert(result.guards.end(), point.guards.begin(), point.guards.end());
  return result;
}

Access access_to(const Storage& storage, const IndexMap& map) {
  return {storage.buffer,
          select(storage.shape, storage.order),
          {select(map.coords, storage.order), map.guards}};
}

std::optional<Operand> as_operand(Lowering& lowering, const Access& access,
                                  const ProductSpace& space, const AxisOrder& rows) {
  const DType dtype = lowering.program.buffers[access.buffer].dtype;
  const int packet = packet_in(space, dtype);
  if (space.depth() % packet != 0) return {};
  BodyBuilder builder(lowering, packet);
  const Index k = builder.element(kColumn, space.depth());
  const IndexMap at = access.map.at(space
                                        .point(Index::variable(kBatch, space.size(space.batch)),
                                               rows, Index::variable(kRow, space.size(rows)), k)
                                        .coords);
  const Place place{access.buffer, flatten(at.coords, access.shape)};
  const ValueId inside = builder.all_of(at.guards);
  Operand operand{builder.finish(builder.load(place, inside))};
  if (!operand.body.is_packet(place) || (inside >= 0 && operand.body.varying(false)[inside]))
    return {};

  const Index start = place.offset - k;
  const int64_t row_stride = space.size(rows) > 1 ? start.coefficient(kRow) : space.depth();
  if (inside < 0 && start.is_affine() && !start.uses(kColumn) && row_stride >= space.depth() &&
      start.coefficient(kBatch) >= 0) {
    operand.layout = rt::MatrixOperand{row_stride, start.coefficient(kBatch)};
    operand.base = start.constant();
  } else if (const auto image = as_image(access, space, dtype); image && rows == space.m) {
    operand.layout = *image;
    operand.base = access.map.coords.back().constant();
  }
  return operand;
}

Access prepare_activations(Lowering& lowering, NodeId id, const IndexMap& map,
                           ProductSpace& space) {
  const Node& source = lowering.graph[id];
  const int packet = packet_of(source.dtype);
  // The channel is the longest reduced variable that is a source axis's fastest part.
  int channel = -1, channel_axis = -1;
  for (const int variable : space.k_outer) {
    for (int axis = 0; axis < source.rank(); ++axis) {
      const Index& index = map.coords[axis];
      const bool is_window = index.max() + 1 > source.shape[axis] || index.min() < 0 ||
                             std::ranges::any_of(space.m, [&](int row) { return index.uses(row); });
      if (index.coefficient(variable) == 1 && !is_window &&
          (channel < 0 || space.extents[variable] > space.extents[channel])) {
        channel = variable;
        channel_axis = axis;
      }
    }
  }
  const int64_t channels = channel >= 0 ? space.extents[channel] : 1;
  const bool is_ragged = space.any_depth && channels >= kShortestRun && channels % packet != 0;
  if (lowering.find(id) || source.op == Op::Constant || channels % packet == 0 || is_ragged) {
    IndexMap at = map;
    const Storage storage = lowering.to_read(id, at.coords, channel_axis);
    const Access access = access_to(storage, at);
    ProductSpace direct = space;
    direct.any_depth = is_ragged && storage.strides()[channel_axis] == 1;
    order_by_memory(access, direct, true);
    if (as_operand(lowering, access, direct, direct.m)) {
      space = direct;
      return access;
    }
  }
  if (channel >= 0) space.k_inner = {channel};
  std::erase(space.k_outer, channel);
  // A short channel takes in the window's last axes, so that little of each packet is padding.
  while (space.size(space.k_inner) < kShortestRun && !space.k_outer.empty()) {
    space.k_inner.insert(space.k_inner.begin(), space.k_outer.back());
    space.k_outer.pop_back();
  }
  space.any_depth &= space.size(space.k_inner) % packet != 0;
  space.inner_extent = round_up(space.size(space.k_inner), packet_in(space, source.dtype));
  Access access = pack_inner(lowering, id, map, space);
  order_by_memory(access, space, false);
  return access;
}

int64_t contiguous_run(const Operand& operand, const ProductKernel& kernel) {
  const Body& body = operand.body;
  const int64_t packets = kernel.k / body.lanes;
  for (int64_t runs = 1; runs < packets; ++runs) {
    if (packets % runs != 0) continue;
    const Index within = Index::variable(kBodyVariables, packets / runs);
    const Coords point{Index::variable(kBatch, kernel.batch), Index::variable(kRow, kernel.m),
                       Index::variable(kColumn, runs) * (packets / runs) + within,
                       Index::variable(kLane, body.lanes)};
    const Index offset = body.code[body.result].place.offset.substitute(point);
    const auto cuts = [&](const Instruction& code) {
      return code.guard.index.substitute(point).uses(kBodyVariables);
    };
    if (!(offset - within * body.lanes).uses(kBodyVariables) &&
        std::ranges::none_of(body.code, cuts))
      return kernel.k / runs;
  }
  return body.lanes;
}

}  // namespace ingot
