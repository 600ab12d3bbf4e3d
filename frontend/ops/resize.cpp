// Resize and Upsample, at fixed sizes.
#include <algorithm>
#include <cmath>

#include "frontend/ops/resampling.h"

namespace ingot::frontend {
namespace {

class Plan {
 public:
  explicit Plan(const Call& call) : builder_(call.builder()) {
    const Value x = call.input(0);
    for (const int64_t number : resized_axes(call, x.rank()))
      axes.push_back({.number = static_cast<int>(number), .input = x.dim(number)});
    const std::string policy =
        call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (const std::optional<Value> given = given_scales(call)) {
      const std::vector<double> scales = call.known(*given, "its 'scales'").doubles();
      require(scales.size() == axes.size(), "'scales' needs ", axes.size(), " values");
      for (size_t i = 0; i < axes.size(); ++i) set_scale(axes[i], scales[i], false);
    } else {
      set_sizes(call.known_integers(3, "its 'sizes'"), policy);
    }
  }

  std::vector<ResizedAxis> axes;

 private:
  void set(ResizedAxis& axis, int64_t output, double scale, double length) const {
    const auto real = [&](auto x) {
      return builder_.full({}, Scalar::of(DType::F64, static_cast<double>(x)));
    };
    axis = {axis.number,  axis.input,  output,      real(axis.input),
            real(output), real(scale), real(length)};
  }

  void set_scale(ResizedAxis& axis, double scale, bool rounds_to_nearest) const {
    const double length = scale * static_cast<double>(axis.input);
    require(scale > 0 && length < kMaxExtent, "a scale is not positive, or is too large");
    // ONNX Runtime's float32 product makes 10 times 0.7 a whole 7, but cannot hold a long size.
    const double rounded = length < 0x1p24 ? static_cast<float>(length) : length;
    set(axis, rounds_to_nearest ? std::llround(length) : static_cast<int64_t>(rounded), scale,
        length);
  }

  void set_sizes(const Integers& sizes, const std::string& policy) {
    require(sizes.size() == axes.size(), "'sizes' needs ", axes.size(), " values");
    std::vector<double> scales;
    for (size_t i = 0; i < axes.size(); ++i) {
      require(sizes[i] >= 0 && sizes[i] < kMaxExtent, "a size is ", sizes[i]);
      const auto length = static_cast<double>(sizes[i]);
      set(axes[i], sizes[i], scales.emplace_back(length / static_cast<double>(axes[i].input)),
          length);
    }
    if (policy == "stretch") return;
    for (ResizedAxis& axis : axes)
      set_scale(axis, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales),
                true);
  }

  Builder& builder_;
};

Outputs resize(const Call& call) { return resample(call, call.input(0), Plan(call).axes); }

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", resize}}; }

}  // namespace ingot::frontend
