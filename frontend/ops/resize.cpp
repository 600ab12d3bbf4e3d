// Resize and Upsample. Each axis is resampled in turn, with taps worked out while importing.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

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

  /// Where output i lies in the input. Nearest uses float32, as ONNX Runtime does, since the last
  /// bit decides ties.
  template <typename Real>
  Real source(const Axis& axis, int64_t i) const {
    const auto x = static_cast<Real>(i);
    const auto scale = static_cast<Real>(axis.scale);
    const auto length = static_cast<Real>(axis.length);
    const auto last = static_cast<Real>(axis.input - 1);
    const Real half = 0.5;
    if (transform == "asymmetric") return x / scale;
    if (transform == "tf_half_pixel_for_nn") return (x + half) / scale;
    if (transform == "align_corners") return axis.output == 1 ? 0 : x * last / (length - 1);
    if (transform == "tf_crop_and_resize") {
      const auto start = static_cast<Real>(axis.roi_start), end = static_cast<Real>(axis.roi_end);
      if (axis.output == 1) return half * (start + end) * last;
      return start * last + x * (end - start) * last / (length - 1);
    }
    if (transform == "pytorch_half_pixel" && axis.output == 1) return 0;
    const Real offset = transform == "half_pixel_symmetric"
                            ? (last + 1) / 2 * (1 - static_cast<Real>(axis.output) / length)
                            : 0;
    return offset + (x + half) / scale - half;
  }

  int64_t nearest(const Axis& axis, int64_t i) const {
    double x = source<float>(axis, i);
    if (rounding == "round_prefer_floor") x = std::ceil(x - 0.5);
    if (rounding == "round_prefer_ceil") x += 0.5;
    if (rounding == "ceil" || (rounding == "legacy" && axis.scale < 1)) x = std::ceil(x);
    return static_cast<int64_t>(
        std::clamp(std::floor(x), 0.0, static_cast<double>(axis.input - 1)));
  }

  double weight(double distance) const {
    const double d = std::abs(distance);
    if (mode != "cubic") return std::max(1 - d, 0.0);
    if (d <= 1) return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
    return d < 2 ? ((d - 5) * d + 8) * d * cubic_a - 4 * cubic_a : 0;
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
  bool repeats = axis.output % axis.input == 0;
  Integers sources;
  for (int64_t i = 0; i < axis.output; ++i) {
    sources.push_back(method.nearest(axis, i));
    repeats = repeats && sources.back() == i / factor;
  }
  if (!repeats) return x.builder->take(x, integer_constant(*x.builder, sources), axis.number);
  Shape shape = x.shape();
  shape[axis.number] = axis.output;
  Coords coords = variables(shape);
  coords[axis.number] = coords[axis.number] / factor;
  return x.builder->view(x, shape, {coords, {}});
}

/// Each output's first tap as a formula, if one of the usual transforms gives exactly `firsts`.
std::optional<Index> first_tap_formula(const Axis& axis, const Integers& firsts, int64_t reach) {
  const int64_t in = axis.input, out = axis.output;
  if (std::max(in, out) > 1 << 14) return {};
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
  const Shape table{2 * reach, axis.output};
  Integers sources(element_count(table)), firsts;
  std::vector<double> weights(sources.size());
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto centre = method.source<double>(axis, i);
    const int64_t first = static_cast<int64_t>(std::floor(centre)) - reach + 1;
    firsts.push_back(first);
    double total = 0;
    for (int64_t tap = 0; tap < table[0]; ++tap) {
      const int64_t source = first + tap, entry = tap * axis.output + i;
      sources[entry] = std::clamp<int64_t>(source, 0, axis.input - 1);
      if (method.exclude_outside && sources[entry] != source) continue;
      weights[entry] = method.weight((static_cast<double>(source) - centre) * squeeze);
      total += weights[entry];
    }
    for (int64_t tap = 0; tap < table[0] && total != 0; ++tap)
      weights[tap * axis.output + i] /= total;
  }
  if (table[0] == 2) {
    if (const auto viewed = resample_by_views(x, axis, firsts, sources, weights)) return *viewed;
  }
  const Value source_table = builder.constant(Tensor::of_integers(DType::I32, table, sources));
  const Value weight_table = builder.constant(Tensor::of_doubles(x.dtype(), table, weights));
  if (table[0] > 4) {
    const Value spread = reshape(weight_table, joined(table, Shape(x.rank() - axis.number - 1, 1)));
    return sum(builder.take(x, source_table, axis.number) * spread, {axis.number}, false);
  }
  // A few taps stay pointwise, which fuses better than a reduction.
  const auto term = [&](int64_t tap) {
    return builder.take(x, pick(source_table, 0, tap), axis.number) *
           along(pick(weight_table, 0, tap), axis.number, x.rank());
  };
  Value y = term(0);
  for (int64_t tap = 1; tap < table[0]; ++tap) y = y + term(tap);
  return y;
}

/// Replaces the outputs whose source lies outside the input.
Value extrapolate(Value y, const Axis& axis, const Method& method, double fill) {
  Integers inside;
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto source = method.source<float>(axis, i);
    inside.push_back(source >= 0 && source <= static_cast<float>(axis.input - 1) ? 1 : 0);
  }
  const Value kept = y.builder->constant(Tensor::of_integers(DType::Bool, {axis.output}, inside));
  return select(along(kept, axis.number, y.rank()), y, fill);
}

void set_scale(Axis& axis, double scale, bool rounds_to_nearest) {
  axis.scale = scale;
  axis.length = scale * static_cast<double>(axis.input);
  require(scale > 0 && axis.length < kMaxExtent, "a scale is not positive, or is too large");
  axis.output = rounds_to_nearest ? std::llround(axis.length)
                                  : static_cast<int64_t>(static_cast<float>(axis.length));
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
    const std::vector<double> scales = call.has("scales")
                                           ? call.reals("scales")
                                           : optional_list(call, is_legacy ? 1 : 2, "its 'scales'");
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
    if (method.transform == "align_corners" &&
        std::abs(axis.length - static_cast<double>(axis.output)) > 1e-3) {
      call.notice(
          "its scale gives a fractional size, where align_corners follows the ONNX "
          "standard and differs from ONNX Runtime; export it with sizes to avoid this");
    }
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
