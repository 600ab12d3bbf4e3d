// Each axis is resampled in turn, with taps that are formulas of the
// output's position. Those of an ordinary axis become tables while importing.
#include "frontend/ops/resampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/sizes/scalars.h"

namespace ingot::frontend {
namespace {

/// A longer table is left as its formula, which takes no room in the program.
constexpr int64_t kLongestTable = 1 << 20;
constexpr int kMostVaryingReach = 256;

std::optional<Tensor> table_of(Value formula) {
  if (formula.node().count() > kLongestTable) return std::nullopt;
  return formula.builder->evaluate(formula);
}

Value tabulated(Value formula) {
  const std::optional<Tensor> table = table_of(formula);
  return table ? formula.builder->constant(*table) : formula;
}

/// Builder::take, which would work out positions of any length.
Value take(Value x, Value positions, int axis) {
  if (positions.node().op == Op::Constant) return x.builder->take(x, positions, axis);
  const Shape after = part(x.shape(), axis + 1);
  const Shape shape = joined(joined(part(x.shape(), 0, axis), positions.shape()), after);
  const Coords at = variables(shape);
  const Coords coords = joined(joined(part(at, 0, axis), {0}), part(at, axis + positions.rank()));
  return x.builder->gather(x, shape, coords, {axis},
                           {reshape(positions, joined(positions.shape(), Shape(after.size(), 1)))});
}

using Axis = ResizedAxis;

std::optional<double> known(Value scalar) {
  const std::optional<Tensor> value = scalar.builder->evaluate(scalar);
  return value ? std::optional(value->at(0).real) : std::nullopt;
}

/// A position that is kept within the input.
Value inside(Value position, const Axis& axis) {
  return min(max(position, 0.0), axis.true_input - 1.0);
}

struct Method {
  explicit Method(const Call& call, bool is_legacy)
      : mode(call.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        transform(is_legacy ? "asymmetric"
                            : call.choice("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric",
                                           "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(is_legacy ? "legacy"
                           : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                          "floor", "ceil"})),
        antialias(call.flag("antialias")),
        exclude_outside(call.flag("exclude_outside")),
        cubic_a(call.real("cubic_coeff_a", -0.75)) {}

  /// Where each output lies in the input.
  Value sources(Builder& builder, const Axis& axis, DType dtype) const {
    const Value x = arange(builder, dtype, axis.output);
    const Value scale = cast(axis.scale, dtype), last = cast(axis.true_input - 1.0, dtype);
    const Value steps = cast(axis.true_output - 1.0, dtype), is_single = equal(steps, 0.0);
    if (transform == "asymmetric") return x / scale;
    if (transform == "tf_half_pixel_for_nn") return (x + 0.5) / scale;
    if (transform == "align_corners") return x * last / max(steps, 1.0);
    if (transform == "tf_crop_and_resize") {
      const Value start = like(x, axis.roi_start), end = like(x, axis.roi_end);
      return select(is_single, x + (start + end) * 0.5 * last,
                    start * last + x * (end - start) * last / max(steps, 1.0));
    }
    const Value centres = (x + 0.5) / scale;
    if (transform == "half_pixel") return centres - 0.5;
    if (transform == "pytorch_half_pixel") return select(is_single, x, centres - 0.5);
    return cast(axis.true_input / 2.0 * (1.0 - axis.true_output / axis.length), dtype) + centres -
           0.5;
  }

  /// The last bit decides some choices, so these are in float32 as ONNX Runtime's are, unless that
  /// cannot tell the positions apart.
  Value deciding_sources(Builder& builder, const Axis& axis) const {
    const bool is_long = std::max(axis.input, axis.output) > kLongestTable;
    return cast(sources(builder, axis, is_long ? DType::F64 : DType::F32), DType::F64);
  }

  Value nearest(Builder& builder, const Axis& axis) const {
    constexpr double kTie = 0.5 + 1e-6;
    // What float64 leaves of a whole number.
    const double slack = std::max(axis.input, axis.output) > kLongestTable ? 1e-6 : 0;
    Value x = deciding_sources(builder, axis);
    if (rounding == "round_prefer_floor") x = map(ScalarOp::Ceil, x - kTie);
    if (rounding == "round_prefer_ceil") x = floor(x + kTie);
    if (rounding == "ceil") x = map(ScalarOp::Ceil, x - slack);
    if (rounding == "legacy") x = select(axis.scale < 1.0, map(ScalarOp::Ceil, x - slack), x);
    return cast(inside(floor(x + slack), axis), DType::I64);
  }

  Value weight(Value distance) const {
    const Value d = abs(distance);
    if (mode != "cubic") return max(1.0 - d, 0.0);
    const Value far = select(d < 2.0, ((d - 5.0) * d + 8.0) * d * cubic_a - 4 * cubic_a, 0.0);
    return select(d <= 1.0, (d * (cubic_a + 2) - (cubic_a + 3)) * d * d + 1.0, far);
  }

  std::string mode;
  std::string transform;
  std::string rounding;
  bool antialias;
  bool exclude_outside;
  double cubic_a;
};

Value resample_nearest(Value x, const Axis& axis, const Method& method) {
  const int64_t factor = axis.output / axis.input;
  // With a fixed scale, most transforms place an output alike at any size.
  Axis whole = axis;
  if (known(axis.scale) == factor && method.transform != "align_corners" &&
      method.transform != "tf_crop_and_resize") {
    whole.true_input = like(axis.scale, static_cast<double>(axis.input));
    whole.true_output = whole.length = like(axis.scale, static_cast<double>(axis.output));
  }
  const Value sources = tabulated(method.nearest(*x.builder, whole));
  bool repeats = axis.output % axis.input == 0 && sources.node().op == Op::Constant;
  for (int64_t i = 0; repeats && i < axis.output; ++i)
    repeats = sources.node().value.at(i).integer == i / factor;
  if (!repeats) return take(x, tabulated(method.nearest(*x.builder, axis)), axis.number);
  Shape shape = x.shape();
  shape[axis.number] = axis.output;
  Coords coords = variables(shape);
  coords[axis.number] = coords[axis.number] / factor;
  return x.builder->view(x, shape, {coords, {}});
}

/// Each output's first tap as a formula, if one of the usual transforms gives exactly `firsts`.
std::optional<Index> first_tap_formula(const Axis& axis, const Integers& firsts, int64_t reach) {
  const int64_t in = axis.input, out = axis.output;
  const auto floor_of = [&](int64_t slope, int64_t offset, int64_t divisor) {
    const int64_t common = std::gcd(std::gcd(slope, offset), divisor);
    return (Index::variable(axis.number, out) * (slope / common) + offset / common) /
           (divisor / common);
  };
  std::vector<int64_t> point(axis.number + 1);
  for (const Index& centre : {floor_of(2 * in, in - out, 2 * out), floor_of(in, 0, out),
                              floor_of(in - 1, 0, std::max<int64_t>(out - 1, 1))}) {
    const Index first = centre - reach + 1;
    for (point.back() = 0; point.back() < out; ++point.back()) {
      if (first.evaluate(point) != firsts[point.back()]) break;
    }
    if (point.back() == out) return first;
  }
  return {};
}

/// The taps as Views, so that all axes can be resampled in one kernel. A tap beyond the border
/// reads zero, and its weight goes to the tap that is on the border.
std::optional<Value> resample_by_views(Value x, const Axis& axis, const Integers& firsts,
                                       const Integers& sources,
                                       const std::vector<double>& weights) {
  const int64_t taps = std::ssize(sources) / axis.output;
  const std::optional<Index> first = first_tap_formula(axis, firsts, taps / 2);
  if (!first) return {};
  std::vector<std::vector<double>> moved(taps, std::vector<double>(axis.output));
  for (int64_t entry = 0; entry < std::ssize(sources); ++entry) {
    const int64_t i = entry % axis.output, tap = sources[entry] - firsts[i];
    if (tap < 0 || tap >= taps) return {};
    moved[tap][i] += weights[entry];
  }
  Shape shape = x.shape();
  shape[axis.number] = axis.output;
  const auto term = [&](int64_t tap) {
    Coords coords = variables(shape);
    coords[axis.number] = *first + tap;
    const Value factors =
        x.builder->constant(Tensor::of_doubles(x.dtype(), {axis.output}, moved[tap]));
    return x.builder->view(x, shape, {coords, {{*first + tap, 0, axis.input}}}) *
           along(factors, axis.number, x.rank());
  };
  Value y = term(0);
  for (int64_t tap = 1; tap < taps; ++tap) y = y + term(tap);
  return y;
}

Value resample_smoothly(Value x, const Axis& axis, const Method& method) {
  Builder& builder = *x.builder;
  // Antialiasing stretches the filter when shrinking.
  const Value squeeze = method.antialias ? min(axis.scale, 1.0) : like(axis.scale, 1);
  const double most_squeezed = known(squeeze).value_or(interval_of(squeeze).low);
  require(known(squeeze) || most_squeezed * kMostVaryingReach >= 1,
          "with 'antialias', a scale that varies must stay above 1/", kMostVaryingReach);
  const auto reach =
      static_cast<int64_t>(std::ceil((method.mode == "cubic" ? 2 : 1) / most_squeezed));
  const int64_t taps = 2 * reach;
  const Value centres = method.sources(builder, axis, DType::F64);
  const Value firsts = floor(centres) - static_cast<double>(reach - 1);
  const Value places = firsts + unsqueeze(arange(builder, DType::F64, taps), 1);
  const Value nearest = inside(places, axis);
  Value weights = method.weight((places - centres) * squeeze);
  if (method.exclude_outside) weights = select(equal(nearest, places), weights, 0.0);
  if (method.exclude_outside || most_squeezed < 1) {
    const Value total = sum(weights, {0}, true);
    weights = weights / select(equal(total, 0.0), like(total, 1), total);
  }
  const Value sources = tabulated(cast(nearest, DType::I32));
  if (taps == 2 && std::max(axis.input, axis.output) <= 1 << 14) {
    const auto first_table = table_of(cast(firsts, DType::I64)), source_table = table_of(sources),
               weight_table = table_of(weights);
    if (first_table && source_table && weight_table) {
      const auto viewed = resample_by_views(x, axis, first_table->integers(),
                                            source_table->integers(), weight_table->doubles());
      if (viewed) return *viewed;
    }
  }
  weights = tabulated(cast(weights, x.dtype()));
  // A stretched filter covers only some of its taps, and a NaN in the others must not count.
  const auto weighted = [&](Value values, Value factors) {
    return most_squeezed < 1 ? select(equal(factors, 0.0), factors, values * factors)
                             : values * factors;
  };
  if (taps > 4) {
    const Value spread =
        reshape(weights, joined(weights.shape(), Shape(x.rank() - axis.number - 1, 1)));
    return sum(weighted(take(x, sources, axis.number), spread), {axis.number}, false);
  }
  // A few taps stay pointwise, which fuses better than a reduction.
  const auto term = [&](int64_t tap) {
    return weighted(take(x, tabulated(pick(sources, 0, tap)), axis.number),
                    along(pick(weights, 0, tap), axis.number, x.rank()));
  };
  Value y = term(0);
  for (int64_t tap = 1; tap < taps; ++tap) y = y + term(tap);
  return y;
}

/// Replaces the outputs whose source lies outside the input.
Value extrapolate(Value y, const Axis& axis, const Method& method, double fill) {
  const Value sources = method.deciding_sources(*y.builder, axis);
  const Value kept = tabulated((sources >= 0.0) & (sources <= axis.true_input - 1.0));
  return select(along(kept, axis.number, y.rank()), y, fill);
}

void read_region(const Call& call, std::vector<Axis>& axes) {
  const bool is_given = call.has_input(1) && call.input(1).node().count() > 0;
  const std::vector<double> roi =
      is_given ? call.known(call.input(1), "its 'roi'").doubles() : std::vector<double>{};
  require(roi.size() == 2 * axes.size(), "'roi' needs ", 2 * axes.size(), " values");
  for (const double bound : roi) require(std::abs(bound) < 1e6, "'roi' is out of range");
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].roi_start = roi[i];
    axes[i].roi_end = roi[axes.size() + i];
  }
}

}  // namespace

Integers resized_axes(const Call& call, int rank) {
  return normalize_axes(call.has("axes") ? call.integers("axes") : range(0, rank), rank);
}

std::optional<Value> given_scales(const Call& call) {
  const auto listed = [&](const std::vector<double>& scales) {
    return call.builder().constant(Tensor::of_doubles(DType::F32, {std::ssize(scales)}, scales));
  };
  // An empty tensor stands for an omitted input.
  const auto is_given = [&](size_t i) {
    return call.has_input(i) && call.input(i).node().count() > 0;
  };
  if (is_given(3)) {
    require(!is_given(2), "it has both 'scales' and 'sizes'");
    return std::nullopt;
  }
  if (call.has("scales")) return listed(call.reals("scales"));
  if (call.has("height_scale"))
    return listed({1, 1, call.real("height_scale", 1), call.real("width_scale", 1)});
  const size_t i = call.opset() < 11 ? 1 : 2;
  return is_given(i) ? call.input(i) : listed({});
}

Value resample(const Call& call, Value x, std::vector<ResizedAxis> axes) {
  const bool is_legacy = call.opset() < 11;
  const Method method(call, is_legacy);
  if (method.transform == "tf_crop_and_resize") {
    read_region(call, axes);
  } else if (!is_legacy) {
    call.ignore_inputs({1});
  }
  std::erase_if(axes, [](const Axis& axis) {
    return axis.output == axis.input && (known(axis.scale) == 1 || axis.input == 0) &&
           axis.roi_start == 0 && axis.roi_end == 1;
  });

  const bool is_nearest = method.mode == "nearest";
  // Lines come first, so that whole packets of them can then be blended.
  if (!is_nearest) std::ranges::sort(axes, std::greater(), &Axis::number);
  Value y = is_nearest ? x : as_real(x);
  for (const Axis& axis : axes) {
    require(axis.input > 0, "cannot resize an empty axis");
    if (axis.output == 0) {
      y = slice(y, axis.number, 0, 0);
    } else {
      y = is_nearest ? resample_nearest(y, axis, method) : resample_smoothly(y, axis, method);
    }
  }
  const double outside = call.real("extrapolation_value", 0);
  if (method.transform == "tf_crop_and_resize") {
    for (const Axis& axis : axes) y = extrapolate(y, axis, method, outside);
  }
  if (!is_nearest && !is_float(x.dtype())) {
    y = clamp(round(y), Scalar::lowest(x.dtype()).as_double(),
              Scalar::highest(x.dtype()).as_double());
  }
  return cast(y, x.dtype());
}

}  // namespace ingot::frontend
