// Fourier transforms and windows. A short transform is one product with a table of the roots of
// unity; a long one is split into short ones.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

/// The longest transforms that are one product. In float32 that runs on the tensor cores.
constexpr int64_t kLongestFloatTable = 512, kLongestDoubleTable = 64;
/// The largest factor that is split off a length at once, unless it is a prime.
constexpr int64_t kLargestRadix = 32;

struct Transform {
  int64_t length;
  int64_t inputs;
  int64_t outputs;
  bool is_inverse;
  /// The input is half of a spectrum, and the output is real.
  bool is_half_spectrum;
};

Value by_table(Value x, const Transform& transform) {
  const int64_t n = transform.length, given = x.dim(-1);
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

// Below, x is [rows, length, 2 components], and no transform is inverse.

/// Complex factors, whose parts broadcast against one component of x.
Value times(Value x, Value real, Value imaginary) {
  const Value signs = x.builder->constant(Tensor::of_doubles(x.dtype(), {2}, {-1, 1}));
  return x * unsqueeze(real, -1) + flip(x, -1) * signs * unsqueeze(imaginary, -1);
}

/// x times exp(-2 pi i steps / period), for int64 steps.
Value turned(Value x, Value steps, int64_t period) {
  const auto whole = static_cast<double>(period);
  const Value angle = cast(map(ScalarOp::Rem, steps, like(steps, whole)), DType::F64) *
                      (-2 * std::numbers::pi / whole);
  return times(x, cast(map(ScalarOp::Cos, angle), x.dtype()),
               cast(map(ScalarOp::Sin, angle), x.dtype()));
}

Value conjugate(Value x) {
  return x * x.builder->constant(Tensor::of_doubles(x.dtype(), {2}, {1, -1}));
}

Value fast_transform(Value x);

/// Bluestein's method for a length with no small factor: a convolution with a chirp, which
/// transforms of a power of two compute.
Value by_chirp(Value x) {
  Builder& builder = *x.builder;
  const int64_t n = x.dim(1);
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  const Value place = arange(builder, DType::I64, n), around = arange(builder, DType::I64, padded);
  const Value distance = min(around, static_cast<double>(padded) - around);
  const Value one = builder.constant(Tensor::of_doubles(x.dtype(), {1, 1, 2}, {1, 0}));
  const Value chirp = fast_transform(conjugate(turned(one, distance * distance, 2 * n)));
  const Value spectrum =
      fast_transform(pad_axis(turned(x, place * place, 2 * n), 1, 0, padded - n, 0));
  const Value product = times(spectrum, pick(chirp, 2, 0), pick(chirp, 2, 1));
  const Value convolved =
      conjugate(fast_transform(conjugate(product))) / static_cast<double>(padded);
  return turned(slice(convolved, 1, 0, n), place * place, 2 * n);
}

/// Cooley and Tukey's method: short transforms across the blocks of a row, then one along each.
Value fast_transform(Value x) {
  Builder& builder = *x.builder;
  const int64_t rows = x.dim(0), n = x.dim(1);
  const auto whole = [](Value part) {
    const int64_t length = part.dim(-2);
    return by_table(part, {length, length, length, false, false});
  };
  if (n <= kLongestDoubleTable) return whole(x);
  int64_t radix = kLargestRadix;
  while (n % radix != 0) --radix;
  for (int64_t prime = kLongestDoubleTable; radix == 1 && prime > kLargestRadix; --prime) {
    if (n % prime == 0) radix = prime;
  }
  if (radix == 1) return by_chirp(x);
  const int64_t rest = n / radix;
  const Value across = whole(transpose(reshape(x, {rows, radix, rest, 2}), {0, 2, 1, 3}));
  const Value steps =
      unsqueeze(arange(builder, DType::I64, rest), 1) * arange(builder, DType::I64, radix);
  const Value blocks =
      reshape(transpose(turned(across, steps, n), {0, 2, 1, 3}), {rows * radix, rest, 2});
  return reshape(transpose(reshape(fast_transform(blocks), {rows, radix, rest, 2}), {0, 2, 1, 3}),
                 {rows, n, 2});
}

/// x is [..., inputs, 1 or 2 components]; the result is [..., outputs, components].
Value fourier(Value x, const Transform& transform) {
  const int64_t n = transform.length, given = x.dim(-1);
  require(given == 1 || given == 2, "the last axis must have 1 or 2 components");
  require(n > 0 && n < kMaxExtent, "its length is ", n);
  if (n <= (x.dtype() == DType::F64 ? kLongestDoubleTable : kLongestFloatTable))
    return by_table(x, transform);

  const Shape outer = part(x.shape(), 0, x.rank() - 2);
  Value y = reshape(widen(slice(x, -2, 0, transform.inputs)),
                    {element_count(outer), transform.inputs, given});
  y = x.builder->pad(y, {0, 0, 0}, {0, n - transform.inputs, 2 - given}, Scalar::of(y.dtype(), 0));
  if (transform.is_half_spectrum) {
    const Value bin = along(arange(*x.builder, DType::I64, n), 1, 3);
    y = select(equal(bin, 0.0) | equal(bin * 2.0, static_cast<double>(n)), y, y * 2.0);
  }
  y = transform.is_inverse ? conjugate(fast_transform(conjugate(y))) / static_cast<double>(n)
                           : fast_transform(y);
  y = slice(slice(y, 1, 0, transform.outputs), 2, 0, transform.is_half_spectrum ? 1 : 2);
  return cast(reshape(y, joined(outer, part(y.shape(), 1))), x.dtype());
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

Outputs hamming_window(const Call& call) {
  const int64_t size = call.known_integer(0, "its size");
  require(size >= 0 && size < kMaxExtent, "its size is ", size);
  const bool is_rounded = call.opset() >= 29;
  const double alpha = call.real("alpha", is_rounded ? 0.54 : 25.0 / 46);
  const double beta = call.real("beta", is_rounded ? 0.46 : 21.0 / 46);
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const Value angle = arange(call.builder(), DType::F64, size) * (2 * std::numbers::pi) / period;
  return cast(alpha - map(ScalarOp::Cos, angle) * beta, call.dtype("output_datatype", DType::F32));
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
      {"DFT", dft, "Computed in float64."},
      {"HammingWindow", hamming_window},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace ingot::frontend
