// Fourier transforms, as products with a table of the roots of unity.
#include <array>
#include <cmath>
#include <numbers>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

/// The table grows with the square of the length.
constexpr int64_t kMaxTransformLength = 4096;

struct Transform {
  int64_t length;
  int64_t inputs;
  int64_t outputs;
  bool is_inverse;
  /// The input is half of a spectrum, and the output is real.
  bool is_half_spectrum;
};

/// x is [..., inputs, 1 or 2 components]; the result is [..., outputs, components].
Value fourier(Value x, const Transform& transform) {
  const int64_t n = transform.length, given = x.dim(-1);
  require(given == 1 || given == 2, "the last axis must have 1 or 2 components");
  require(n > 0 && n <= kMaxTransformLength, "its length must be from 1 to ", kMaxTransformLength);
  const int64_t produced = transform.is_half_spectrum ? 1 : 2;
  const double turn = (transform.is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
  const DType dtype = compute_type(x.dtype());
  Tensor table = Tensor::zeros(dtype, {transform.inputs * given, transform.outputs * produced});
  for (int64_t i = 0; i < transform.inputs; ++i) {
    // Each inner bin of half a spectrum also stands for its conjugate.
    const double copies = transform.is_half_spectrum && i > 0 && 2 * i != n ? 2 : 1;
    const double scale = transform.is_inverse ? copies / static_cast<double>(n) : 1;
    for (int64_t k = 0; k < transform.outputs; ++k) {
      const double angle = turn * static_cast<double>(i * k % n);
      const double cos = std::cos(angle) * scale, sin = std::sin(angle) * scale;
      const std::array<double, 4> rotation{cos, sin, -sin, cos};
      for (int64_t from = 0; from < given; ++from) {
        for (int64_t to = 0; to < produced; ++to) {
          table.set((i * given + from) * table.shape[1] + k * produced + to,
                    Scalar::of(dtype, rotation[from * 2 + to]));
        }
      }
    }
  }
  const Shape outer = part(x.shape(), 0, x.rank() - 2);
  const Value rows =
      reshape(widen(slice(x, -2, 0, transform.inputs)), joined(outer, {table.shape[0]}));
  const Value y = matmul(rows, x.builder->constant(table));
  return cast(reshape(y, joined(outer, {transform.outputs, produced})), x.dtype());
}

Outputs dft(const Call& call) {
  const Value x = call.input(0);
  const int64_t usual = call.opset() < 20 ? call.integer("axis", 1) : -2;
  const int axis =
      normalize_axis(call.has_input(2) ? call.known_integer(2, "its axis") : usual, x.rank());
  require(axis < x.rank() - 1, "the last axis holds the components and cannot be transformed");
  const bool is_inverse = call.flag("inverse"), is_onesided = call.flag("onesided");
  const bool is_half = is_inverse && is_onesided;
  const int64_t size = x.dim(axis);
  const int64_t length =
      call.has_input(1) ? call.known_integer(1, "its length") : (is_half ? 2 * (size - 1) : size);
  const Transform transform{.length = length,
                            .inputs = std::min(size, is_half ? length / 2 + 1 : length),
                            .outputs = is_onesided && !is_inverse ? length / 2 + 1 : length,
                            .is_inverse = is_inverse,
                            .is_half_spectrum = is_half};
  Builder& builder = call.builder();
  // A direct sum loses more digits than the fast transform that other runtimes use.
  const Value y = fourier(builder.move_axis(cast(x, DType::F64), axis, -2), transform);
  return cast(builder.move_axis(y, -2, axis), x.dtype());
}

Outputs stft(const Call& call) {
  // PyTorch leaves out the axis of components.
  const Value x = call.input(0).rank() == 2 ? unsqueeze(call.input(0), 2) : call.input(0, 3);
  const int64_t step = call.known_integer(1, "its frame step");
  const int64_t length =
      call.has_input(3) ? call.known_integer(3, "its frame length") : call.input(2, 1).dim(0);
  require(step > 0 && length > 0 && length <= x.dim(1), "the frames do not fit the signal");
  const Shape shape{x.dim(0), (x.dim(1) - length) / step + 1, length, x.dim(2)};
  const Coords at = variables(shape);
  Value frames = call.builder().view(x, shape, {{at[0], at[1] * step + at[2], at[3]}, {}});
  if (call.has_input(2)) frames = frames * along(call.input(2), 2, 4);
  return fourier(frames, {.length = length,
                          .inputs = length,
                          .outputs = call.flag("onesided", true) ? length / 2 + 1 : length,
                          .is_inverse = false,
                          .is_half_spectrum = false});
}

Outputs mel_weight_matrix(const Call& call) {
  const int64_t bands = call.known_integer(0, "its number of bands");
  const int64_t length = call.known_integer(1, "its DFT length");
  const double rate = call.known_real(2, "its sample rate");
  const double low = call.known_real(3, "its lower edge"),
               high = call.known_real(4, "its upper edge");
  require(length > 0 && low >= 0 && low <= high && high <= rate / 2 && rate > 0,
          "the edges must lie between 0 and half the sample rate");
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const auto bin = [&](int64_t edge) {
    const double step = (mel(high) - mel(low)) / static_cast<double>(bands + 2);
    const double hertz =
        700 * (std::pow(10, (mel(low) + step * static_cast<double>(edge)) / 2595) - 1);
    return std::floor(static_cast<double>(length + 1) * hertz / rate);
  };
  Tensor weights =
      Tensor::zeros(call.dtype("output_datatype", DType::F32), {length / 2 + 1, bands});
  for (int64_t band = 0; band < bands; ++band) {
    const double left = bin(band), peak = bin(band + 1), right = bin(band + 2);
    for (int64_t row = 0; row < weights.shape[0]; ++row) {
      const auto at = static_cast<double>(row);
      double weight = at == peak ? 1 : 0;
      if (at > left && at < peak) weight = (at - left) / (peak - left);
      if (at > peak && at < right) weight = (right - at) / (right - peak);
      weights.set(row * bands + band, Scalar::of(weights.dtype, weight));
    }
  }
  return call.builder().constant(weights);
}

}  // namespace

Operators signal_operators() {
  return {
      {"DFT", dft, "A float64 matrix product, for lengths up to 4096."},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft, "A matrix product, for frames up to 4096."},
  };
}

}  // namespace ingot::frontend
