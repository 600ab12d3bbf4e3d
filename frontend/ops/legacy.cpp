// Operators that ONNX dropped in opset 10, and that old models still use.
#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Outputs affine(const Call& call) {
  return call.input(0) * call.real("alpha", 1) + call.real("beta", 0);
}

Outputs crop(const Call& call) {
  const Value x = call.input(0, 4);
  const Integers border = call.integers("border", 4, 0);  // Left, top, right, bottom.
  for (const int64_t width : border)
    require(width >= 0 && width < kMaxExtent, "a border is ", width);
  const Integers size = call.has("scale") ? call.integers("scale", 2, 0)
                                          : Integers{x.dim(2) - border[1] - border[3],
                                                     x.dim(3) - border[0] - border[2]};
  return slice(slice(x, 2, border[1], size[0]), 3, border[0], size[1]);
}

Outputs image_scaler(const Call& call) {
  const Value x = call.input(0, 4), scaled = x * call.real("scale", 1);
  const std::vector<double> bias = call.reals("bias");
  if (bias.empty()) return scaled;
  require(std::ssize(bias) == x.dim(1), "'bias' needs a value for each channel");
  return scaled +
         along(call.builder().constant(Tensor::of_doubles(x.dtype(), {x.dim(1)}, bias)), 1, 4);
}

Outputs parametric_softplus(const Call& call) {
  return softplus(call.input(0) * call.real("beta", 1)) * call.real("alpha", 1);
}

Outputs scale(const Call& call) { return call.input(0) * call.real("scale", 1); }

Outputs scaled_tanh(const Call& call) {
  return tanh(call.input(0) * call.real("beta", 1)) * call.real("alpha", 1);
}

}  // namespace

Operators legacy_operators() {
  return {
      {"Affine", affine},
      {"Crop", crop},
      {"ImageScaler", image_scaler},
      {"ParametricSoftplus", parametric_softplus},
      {"Scale", scale},
      {"ScaledTanh", scaled_tanh},
  };
}

}  // namespace ingot::frontend
