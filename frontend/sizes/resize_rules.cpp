// Resize, where the size of its input or of its result varies.
#include "frontend/ops/resampling.h"
#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

Value real(Value size) { return cast(integer_scalar(max(size, 1.0)), DType::F64); }

/// A constant wherever one size is a fixed multiple of the other.
Value ratio(Value output, Value input) {
  if (const auto times = exact_quotient(output, input); times && constant_integer(*times))
    return cast(*times, DType::F64);
  return real(output) / real(input);
}

Outputs resize(const Call& call) {
  Builder& builder = call.builder();
  Sized x = Sized::in_place(call.operand(0));
  const Integers numbers = resized_axes(call, x.value.rank());
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Value> given = given_scales(call);
  std::vector<Value> scales, sizes;
  (given ? scales : sizes) = given ? elements_of(*given) : size_list(call, "", 3);
  require(scales.size() + sizes.size() == numbers.size(), given ? "'scales'" : "'sizes'", " needs ",
          numbers.size(), " values");
  const auto input = [&](size_t i) { return x.axes[numbers[i]].size(builder); };
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (given) {
      const bool stays = uniform_value(scales[i]) == Scalar::of(DType::F32, 1);
      sizes.push_back(stays ? input(i) : integer_scalar(cast(input(i), DType::F32) * scales[i]));
      scales[i] = cast(scales[i], DType::F64);
    } else {
      scales.push_back(ratio(sizes[i], input(i)));
    }
  }
  if (!given && policy != "stretch") {
    Value common = scales[0];
    for (const Value scale : scales)
      common = policy == "not_larger" ? min(common, scale) : max(common, scale);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Value rounded = integer_scalar(common * real(input(i)) + 0.5);
      sizes[i] = policy == "not_larger" ? min(rounded, sizes[i]) : rounded;
      scales[i] = common;
    }
  }

  Extents extents = x.axes;
  std::vector<ResizedAxis> axes;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const auto axis = static_cast<int>(numbers[i]);
    const std::optional<Tensor> fixed = builder.evaluate(scales[i]);
    const bool stays = fixed && fixed->at(0).real == 1 &&
                       call.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
    if (!stays) {
      x = x.packed(axis);
      extents[axis] = extent_for(call, sizes[i], INT64_MAX, fixed.has_value());
    }
    const Value output = real(extents[axis].size(builder));
    axes.push_back({axis, x.value.dim(axis), extents[axis].capacity, real(input(i)), output,
                    scales[i], given || policy != "stretch" ? scales[i] * real(input(i)) : output});
  }
  return {Sized(resample(call, x.value, axes), extents)};
}

}  // namespace

SizeRules resize_size_rules() { return {{{"Resize", "Upsample"}, resize, {1, 2, 3}, true, true}}; }

}  // namespace ingot::frontend
