// Resize and Upsample. Each axis is resampled in turn, with taps that are formulas of the
// output's position. Those of an ordinary axis become tables while importing.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

/// A longer table is left as its formula, which takes no room in the program.
constexpr int64_t kLongestTable = 1 << 20;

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

struct Axis {
  int number = 0;
  int64_t input = 0;
  int64_t output = 0;
  double scale = 1;
  /// The output's length before rounding.
  double length = 0;
  double roi_start = 0;
  double roi_end = 1;
};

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
    const auto last = static_cast<double>(axis.input - 1),
               steps = static_cast<double>(axis.output - 1);
    if (transform == "asymmetric") return x / axis.scale;
    if (transform == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
    if (transform == "align_corners") return steps == 0 ? x : x * last / steps;
    if (transform == "tf_crop_and_resize") {
      const Value start = like(x, axis.roi_start), end = like(x, axis.roi_end);
      if (steps == 0) return x + (start + end) * 0.5 * last;
      return start * last + x * (end - start) * last / steps;
    }
    if (transform == "pytorch_half_pixel" && steps == 0) return x;
    const double offset =
        transform == "half_pixel_symmetric" ? (last + 1) / 2 * (1 - (steps + 1) / axis.length) : 0;
    return offset + (x + 0.5) / axis.scale - 0.5;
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
    if (rounding == "ceil" || (rounding == "legacy" && axis.scale < 1))
      x = map(ScalarOp::Ceil, x - slack);
    return cast(clamp(floor(x + slack), 0, static_cast<double>(axis.input - 1)), DType::I64);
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
  const Value sources = tabulated(method.nearest(*x.builder, axis));
  bool repeats = axis.output % axis.input == 0 && sources.node().op == Op::Constant;
  for (int64_t i = 0; repeats && i < axis.output; ++i)
    repeats = sources.node().value.at(i).integer == i / factor;
  if (!repeats) return take(x, sources, axis.number);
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
  const double squeeze = method.antialias ? std::min(axis.scale, 1.0) : 1.0;
  const auto reach = static_cast<int64_t>(std::ceil((method.mode == "cubic" ? 2 : 1) / squeeze));
  const int64_t taps = 2 * reach;
  const Value centres = method.sources(builder, axis, DType::F64);
  const Value firsts = floor(centres) - static_cast<double>(reach - 1);
  const Value places = firsts + unsqueeze(arange(builder, DType::F64, taps), 1);
  const Value inside = clamp(places, 0, static_cast<double>(axis.input - 1));
  Value weights = method.weight((places - centres) * squeeze);
  if (method.exclude_outside) weights = select(equal(inside, places), weights, 0.0);
  if (method.exclude_outside || squeeze < 1) {
    const Value total = sum(weights, {0}, true);
    weights = weights / select(equal(total, 0.0), like(total, 1), total);
  }
  const Value sources = tabulated(cast(inside, DType::I32));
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
  if (taps > 4) {
    const Value spread =
        reshape(weights, joined(weights.shape(), Shape(x.rank() - axis.number - 1, 1)));
    return sum(take(x, sources, axis.number) * spread, {axis.number}, false);
  }
  // A few taps stay pointwise, which fuses better than a reduction.
  const auto term = [&](int64_t tap) {
    return take(x, tabulated(pick(sources, 0, tap)), axis.number) *
           along(pick(weights, 0, tap), axis.number, x.rank());
  };
  Value y = term(0);
  for (int64_t tap = 1; tap < taps; ++tap) y = y + term(tap);
  return y;
}

/// Replaces the outputs whose source lies outside the input.
Value extrapolate(Value y, const Axis& axis, const Method& method, double fill) {
  const Value sources = method.deciding_sources(*y.builder, axis);
  const Value inside =
      tabulated((sources >= 0.0) & (sources <= static_cast<double>(axis.input - 1)));
  return select(along(inside, axis.number, y.rank()), y, fill);
}

void set_scale(Axis& axis, double scale, bool rounds_to_nearest) {
  axis.scale = scale;
  axis.length = scale * static_cast<double>(axis.input);
  require(scale > 0 && axis.length < kMaxExtent, "a scale is not positive, or is too large");
  // ONNX Runtime's float32 product makes 10 times 0.7 a whole 7, but cannot hold a long size.
  const double length = axis.length < 0x1p24 ? static_cast<float>(axis.length) : axis.length;
  axis.output = rounds_to_nearest ? std::llround(axis.length) : static_cast<int64_t>(length);
}

void set_sizes(std::vector<Axis>& axes, const Integers& sizes, const std::string& policy) {
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    require(sizes[i] >= 0 && sizes[i] < kMaxExtent, "a size is ", sizes[i]);
    axes[i].output = sizes[i];
    axes[i].length = static_cast<double>(sizes[i]);
    axes[i].scale = axes[i].length / static_cast<double>(axes[i].input);
    scales.push_back(axes[i].scale);
  }
  if (policy == "stretch") return;
  for (Axis& axis : axes) {
    set_scale(axis, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales),
              true);
  }
}

/// An empty tensor stands for an omitted input.
std::vector<double> optional_list(const Call& call, size_t i, std::string_view what) {
  if (!call.has_input(i) || call.input(i).node().count() == 0) return {};
  return call.known(call.input(i), what).doubles();
}

std::vector<double> given_scales(const Call& call, bool is_legacy) {
  if (call.has("scales")) return call.reals("scales");
  if (call.has("height_scale"))
    return {1, 1, call.real("height_scale", 1), call.real("width_scale", 1)};
  return optional_list(call, is_legacy ? 1 : 2, "its 'scales'");
}

std::vector<Axis> plan_axes(const Call& call, const Method& method, bool is_legacy) {
  const Value x = call.input(0);
  std::vector<Axis> axes;
  for (const int64_t number :
       normalize_axes(call.has("axes") ? call.integers("axes") : range(0, x.rank()), x.rank())) {
    axes.push_back({.number = static_cast<int>(number), .input = x.dim(number)});
  }
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (call.has_input(3) && call.input(3).node().count() > 0) {
    require(!call.has_input(2) || call.input(2).node().count() == 0,
            "it has both 'scales' and 'sizes'");
    const Integers sizes = call.known_integers(3, "its 'sizes'");
    require(sizes.size() == axes.size(), "'sizes' needs ", axes.size(), " values");
    set_sizes(axes, sizes, policy);
  } else {
    const std::vector<double> scales = given_scales(call, is_legacy);
    require(scales.size() == axes.size(), "'scales' needs ", axes.size(), " values");
    for (size_t i = 0; i < axes.size(); ++i) set_scale(axes[i], scales[i], false);
  }
  if (method.transform == "tf_crop_and_resize") {
    const std::vector<double> roi = optional_list(call, 1, "its 'roi'");
    require(roi.size() == 2 * axes.size(), "'roi' needs ", 2 * axes.size(), " values");
    for (const double bound : roi) require(std::abs(bound) < 1e6, "'roi' is out of range");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[axes.size() + i];
    }
  } else if (!is_legacy) {
    call.ignore_inputs({1});
  }
  return axes;
}

Outputs resize(const Call& call) {
  const Value x = call.input(0);
  const bool is_legacy = call.opset() < 11;
  const Method method(call, is_legacy);
  std::vector<Axis> axes = plan_axes(call, method, is_legacy);
  std::erase_if(axes, [](const Axis& axis) {
    return axis.output == axis.input && (axis.scale == 1 || axis.input == 0) &&
           axis.roi_start == 0 && axis.roi_end == 1;
  });

  const bool is_nearest = method.mode == "nearest";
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

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", resize}}; }

}  // namespace ingot::frontend
