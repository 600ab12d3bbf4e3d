// Operators that read an image at positions computed at run time.
#include "frontend/ops/sampling.h"

#include <cmath>

#include "frontend/ops/window.h"
#include "ir/graph/loop.h"

namespace ingot::frontend {
namespace {

/// One pixel along one axis, and how much it counts.
struct Tap {
  Value position;
  Value weight;
  /// If set, the tap counts only where this is true. A weight of zero would let a NaN through.
  std::optional<Value> counts = {};
};

using Taps = std::vector<Tap>;

Taps linear_taps(Value position) {
  const Value low = floor(position);
  const Value fraction = position - low;
  return {{low, 1.0 - fraction}, {low + 1.0, fraction}};
}

Taps cubic_taps(Value position) {
  constexpr double a = -0.75;
  const auto near = [](Value d) { return (d * (a + 2) - (a + 3)) * d * d + 1.0; };
  const auto far = [](Value d) { return ((d - 5.0) * d + 8.0) * d * a - 4 * a; };
  const Value low = floor(position);
  const Value t = position - low;
  return {{low - 1.0, far(t + 1.0)},
          {low, near(t)},
          {low + 1.0, near(1.0 - t)},
          {low + 2.0, far(2.0 - t)}};
}

/// slope * size + offset, in the type of `other`.
Value scaled(Value size, double slope, double offset, Value other) {
  const std::optional<int64_t> known = constant_integer(size);
  return known ? like(other, slope * static_cast<double>(*known) + offset)
               : cast(size, other.dtype()) * slope + offset;
}

/// The true sizes of input 0's spatial axes.
std::vector<Value> image_sizes(const Call& call) {
  std::vector<Value> sizes;
  for (size_t i = 0; i < spatial_shape(call.input(0)).size(); ++i)
    sizes.push_back(true_size(call, 0, static_cast<int64_t>(2 + i)));
  return sizes;
}

Taps zero_outside(Taps taps, Value size) {
  for (Tap& tap : taps)
    tap.counts = (tap.position >= 0.0) & (tap.position < scaled(size, 1, 0, tap.position));
  return taps;
}

/// Clamps as an integer, so that not even NaN can leave the image.
Value pixel_index(Value position, Value size) {
  const Value index = max(cast(position, DType::I32), 0.0);
  return min(index, scaled(integer_scalar(max(size, 1.0)), 1, -1, index));
}

using Reader = std::function<Value(const std::vector<Value>& indices)>;

/// The weighted sum over every combination of one tap from each axis.
Value interpolate(const std::vector<Taps>& axes, const std::vector<Value>& sizes,
                  const Reader& read, const std::vector<Value>& chosen = {}) {
  const size_t axis = chosen.size();
  if (axis == axes.size()) return read(chosen);
  const auto term = [&](const Tap& tap) {
    const Value index = pixel_index(tap.position, sizes[axis]);
    const Value share = interpolate(axes, sizes, read, joined(chosen, {index})) * tap.weight;
    return tap.counts ? select(*tap.counts, share, 0.0) : share;
  };
  Value total = term(axes[axis][0]);
  for (size_t i = 1; i < axes[axis].size(); ++i) total = total + term(axes[axis][i]);
  return total;
}

/// Reads x[batch, channel, indices...] for each element of `shape`.
Reader spatial_reader(Value x, const Shape& shape, const Index& batch, const Index& channel) {
  return [=](const std::vector<Value>& indices) {
    const Integers axes = range(2, x.rank());
    const Coords coords = joined({batch, channel}, Coords(axes.size()));
    return widen(x.builder->gather(x, shape, coords, {axes.begin(), axes.end()}, indices));
  };
}

/// Between the mirrors that lie `margin` outside the first and the last pixel.
Value reflect(Value position, Value size, double margin) {
  const Value span = scaled(size, 1, 2 * margin - 1, position);
  const Value phase =
      map(ScalarOp::Rem, abs(position + margin), scaled(size, 2, 4 * margin - 2, position));
  const Value mirrored = scaled(size, 1, margin - 1, position) - abs(phase - span);
  return margin > 0 || is_proved(size > 1.0) ? mirrored : select(span > 0.0, mirrored, 0.0);
}

Taps grid_taps(const Call& call, Value normalized, Value size) {
  const std::string mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = call.flag("align_corners") ? 0 : 0.5;
  const Value position = (normalized + 1.0) * scaled(size, 0.5, margin - 0.5, normalized) + -margin;
  Taps taps = mode == "nearest"         ? Taps{{round(position), like(position, 1)}}
              : mode.ends_with("cubic") ? cubic_taps(position)
                                        : linear_taps(position);
  if (padding == "reflection") {
    for (Tap& tap : taps) tap.position = reflect(tap.position, size, margin);
  }
  return padding == "zeros" ? zero_outside(taps, size) : taps;
}

Outputs grid_sample(const Call& call) {
  const Value x = call.input(0);
  const std::vector<Value> sizes = image_sizes(call);
  const Value grid = cast(call.input(1, x.rank()), compute_type(x.dtype()));
  const int64_t rank = std::ssize(sizes);
  require(is_float(x.dtype()) && rank <= 4, "it needs floats with at most 4 spatial axes");
  require(grid.dim(0) == x.dim(0) && grid.dim(-1) == rank, "the grid does not fit the input");
  std::vector<Taps> axes;
  for (int64_t i = 0; i < rank; ++i) {
    // The grid lists the innermost coordinate first.
    axes.push_back(grid_taps(call, unsqueeze(pick(grid, -1, rank - 1 - i), 1), sizes[i]));
  }
  const Shape shape = joined(part(x.shape(), 0, 2), part(grid.shape(), 1, rank + 1));
  const Coords at = variables(shape);
  return cast(interpolate(axes, sizes, spatial_reader(x, shape, at[0], at[1])), x.dtype());
}

Outputs deform_conv(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0);
  const Value weight = call.input(1, x.rank());
  const Window window = Window::sliding(call, spatial_shape(x), kernel_of(call, weight));
  const int64_t groups = call.integer("group", 1), offset_groups = call.integer("offset_group", 1);
  require(groups > 0 && offset_groups > 0 && x.dim(1) % offset_groups == 0 &&
              weight.dim(0) % groups == 0 && x.dim(1) == weight.dim(1) * groups,
          "the channels do not divide into the groups");
  require(window.rank() <= 4, "it has more than 4 spatial axes");
  const int64_t batch = x.dim(0), taps = element_count(window.kernel);
  const int64_t points = element_count(window.output), rank = std::ssize(window.input);

  const Shape shape{batch, offset_groups, x.dim(1) / offset_groups, taps, points};
  const Value offsets =
      reshape(widen(call.input(2)), {batch, offset_groups, 1, taps, rank, points});
  const Coords grid = variables({taps, points});
  const Coords regular =
      window.read({}, unflatten(grid[1], window.output), unflatten(grid[0], window.kernel)).coords;
  std::vector<Taps> axes;
  for (int64_t i = 0; i < rank; ++i) {
    const Value base = cast(builder.iota(DType::I64, {taps, points}, regular[i]), offsets.dtype());
    axes.push_back(
        zero_outside(linear_taps(base + pick(offsets, 4, i)), true_size(call, 0, 2 + i)));
  }
  const Coords at = variables(shape);
  Value columns = interpolate(axes, image_sizes(call),
                              spatial_reader(x, shape, at[0], at[1] * shape[2] + at[2]));
  if (call.has_input(4)) {
    columns = columns * reshape(widen(call.input(4)), {batch, offset_groups, 1, taps, points});
  }

  const int64_t depth = weight.dim(1) * taps;
  const Value product =
      matmul(swap_last_axes(reshape(cast(columns, x.dtype()), {batch, groups, depth, points})),
             swap_last_axes(reshape(weight, {groups, weight.dim(0) / groups, depth})));
  const Value y = reshape(swap_last_axes(product), joined({batch, weight.dim(0)}, window.output));
  return call.has_input(3) ? y + along(call.input(3), 1, y.rank()) : y;
}

/// The samples of RoiAlign along one axis, shaped to broadcast over
/// [boxes, channels, rows, columns, row samples, column samples].
struct RoiAxis {
  RoiAxis(const Call& call, int axis) : axis(axis) {
    Builder& builder = call.builder();
    size = true_size(call, 0, 2 + axis);
    bins = call.integer(axis == 0 ? "output_height" : "output_width", 1);
    require(bins > 0, "the output size must be positive");
    const char* const mode = "coordinate_transformation_mode";
    const bool is_centred = (call.opset() >= 16 || call.has(mode)) &&
                            call.choice(mode, {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const auto corner = [&](int64_t column) {
      const Value given = along(pick(widen(call.input(1)), 1, column), 0, 6);
      return given * call.real("spatial_scale", 1) - (is_centred ? 0.5 : 0.0);
    };
    start = corner(1 - axis);
    const Value length = corner(3 - axis) - start;
    bin = (is_centred ? length : max(length, 1.0)) / static_cast<double>(bins);

    samples = call.integer("sampling_ratio", 0);
    count = like(bin, static_cast<double>(samples));
    if (samples > 0) return;
    count = max(map(ScalarOp::Ceil, bin), 0.0);
    Value most = builder.reduce(ScalarOp::Max, count, range(0, 6), false);
    const Value zero =
        builder.check(most <= kMostSamples, "was given a box that is NaN or far too large");
    most = max(cast(min(most, kMostSamples), DType::I64) + zero, 1.0);
    const std::optional<Tensor> known = builder.evaluate(most);
    samples = known ? known->at(0).integer : kSamplesPerRound;
    if (!known) rounds = (most + (kSamplesPerRound - 1.0)) / kSamplesPerRound;
  }

  /// The taps of one round's samples, and which of those each box uses.
  std::pair<Taps, Value> taps_of(Value round) const {
    Builder& builder = *bin.builder;
    const Value sample = along(arange(builder, bin.dtype(), samples), 4 + axis, 6) +
                         cast(round, bin.dtype()) * static_cast<double>(samples);
    const Value position = start + along(arange(builder, bin.dtype(), bins), 2 + axis, 6) * bin +
                           (sample + 0.5) * bin / max(count, 1.0);
    const Value used = sample < count;
    const Value counts = used & (position >= -1.0) & (position <= scaled(size, 1, 0, position));
    Taps taps = linear_taps(min(max(position, 0.0), scaled(size, 1, -1, position)));
    for (Tap& tap : taps) tap.counts = counts;
    return {taps, used};
  }

  static constexpr int kSamplesPerRound = 2, kMostSamples = 2000;

  int axis;
  int64_t bins, samples;
  Value size, start, bin;
  Value count;  ///< Of each box's samples in a bin.
  /// Set if run-time boxes decide the number of samples, which are then taken a few at a time.
  std::optional<Value> rounds;
};

Outputs roi_align(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0, 4);
  require(call.input(1, 2).dim(1) == 4, "each box needs 4 coordinates");
  const RoiAxis rows(call, 0), columns(call, 1);
  const Shape shape{call.input(1).dim(0), x.dim(1),     rows.bins,
                    columns.bins,         rows.samples, columns.samples};
  const Reader read = [&](const std::vector<Value>& indices) {
    const Value image = along(call.input(2), 0, 6);
    return widen(builder.gather(x, shape, {0, variables(shape)[1], 0, 0}, {0, 2, 3},
                                joined({image}, indices)));
  };
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  const Value none = like(rows.count, averages ? 0 : -HUGE_VAL);
  const auto pool = [&](Value row_round, Value column_round) {
    const auto [row_taps, rows_used] = rows.taps_of(row_round);
    const auto [column_taps, columns_used] = columns.taps_of(column_round);
    if (averages)
      return sum(interpolate({row_taps, column_taps}, image_sizes(call), read), {4, 5}, true);
    // The standard takes the largest weighted corner, not the largest interpolated value.
    Value best = none;
    for (const Tap& row : row_taps) {
      for (const Tap& column : column_taps)
        best = max(best, interpolate({{row}, {column}}, image_sizes(call), read));
    }
    return builder.reduce(ScalarOp::Max, select(rows_used & columns_used, best, none), {4, 5},
                          true);
  };

  const Value first = builder.full({}, Scalar::of(DType::I64, 0));
  Value pooled = pool(first, first);
  if (rows.rounds || columns.rounds) {
    const Value across = columns.rounds.value_or(first + 1.0);
    const Value rounds = rows.rounds.value_or(first + 1.0) * across;
    pooled = repeat_while({rounds > 1.0, first + 1.0, pooled}, [&](const Values& now) {
      const Value more = pool(now[1] / across, map(ScalarOp::Rem, now[1], across));
      return Values{now[1] + 1.0 < rounds, now[1] + 1.0,
                    averages ? now[2] + more : max(now[2], more)};
    })[2];
  }
  const Value count = rows.count * columns.count;
  pooled = averages ? pooled / max(count, 1.0) : select(count > 0.0, pooled, 0.0);
  return cast(reshape(pooled, part(shape, 0, 4)), x.dtype());
}

Outputs fixed_affine_grid(const Call& call) {
  const Shape shape = call.known_integers(1, "its size");
  Extents axes;
  for (const int64_t size : shape) axes.push_back({size});
  return {affine_grid(call, axes)};
}

}  // namespace

Sized affine_grid(const Call& call, const Extents& image) {
  Builder& builder = call.builder();
  const int rank = static_cast<int>(image.size()) - 2;
  require(rank == 2 || rank == 3, "its size needs 4 or 5 values");
  const Sized given = call.operand(0);
  require(
      is_float(given.value.dtype()) && part(given.value.shape(), 1) == Shape{rank, rank + 1} &&
          (given.axes[0].count || image[0].count || given.axes[0].capacity == image[0].capacity),
      "'theta' does not fit its size");
  const Extent batch = agreed(given.axes[0], image[0]).packed();
  const Value theta = widen(conformed(given, {batch, {rank}, {rank + 1}}).value);
  const auto factors = [&](int column) {
    return reshape(pick(theta, 2, column),
                   joined(joined({batch.capacity}, Shape(rank, 1)), {rank}));
  };
  const bool is_aligned = call.flag("align_corners");
  Extents axes{batch};
  Value grid = factors(rank);
  for (int i = 0; i < rank; ++i) {
    const Extent& extent = axes.emplace_back(image[2 + i].packed());
    const Value pixels = along(arange(builder, theta.dtype(), extent.capacity), 1 + i, rank + 2);
    const Value last = cast(extent.size(builder), theta.dtype()) - 1.0;
    const Value span = is_aligned ? max(last, 1.0) : last + 1.0;
    // The innermost coordinate comes first.
    grid = grid + (pixels * 2.0 - last) / span * factors(rank - 1 - i);
  }
  axes.push_back({rank});
  return {cast(grid, given.value.dtype()), axes};
}

Operators sampling_operators() {
  return {
      {"AffineGrid", fixed_affine_grid},
      {"DeformConv", deform_conv},
      {"GridSample", grid_sample},
      {"RoiAlign", roi_align},
  };
}

}  // namespace ingot::frontend
