// Hand-written product functors, and their check against a plain kernel.
#pragma once

#include "runtime/cuda/hopper/contract_wgmma.cuh"
#include "tests/gpu/harness.cuh"

namespace ingot::rt::test {

/// What follows the bias.
enum class Tail { None, Gelu, Residual, Gate };

struct ProductShape {
  int m, n, k;
  int batch = 1;
  int lanes = 8;
  Tail tail = Tail::None;
  bool gathered = false;
  bool constant_b = true;  ///< If not, each batch has its own B.
};

template <class T, ProductShape Shape>
struct Product {
  using Element = T;
  static constexpr int Batch = Shape.batch, M = Shape.m, N = Shape.n, K = Shape.k;
  static constexpr Tail Then = Shape.tail;
  static constexpr int Parts = Then == Tail::Gate ? 2 : 1, Lanes = Shape.lanes;
  static constexpr int Run = Lanes < 2 ? 2 : Lanes;
  static constexpr int Columns =
      Run == 2 && Parts == 1 ? N : hopper::divide_up(N, 4 * Run) * 4 * Run * Parts;
  static constexpr bool ConstantB = Shape.constant_b;
  static constexpr int64_t SizeA = int64_t{Batch} * M * K, StrideB = ConstantB ? 0 : Columns * K;
  static constexpr auto LayoutA = [] {
    if constexpr (Shape.gathered) {
      return GatheredOperand{};
    } else {
      return MatrixOperand{K, M * K};
    }
  }();
  static constexpr MatrixOperand LayoutB{K, StrideB};

  const T *a, *weights, *bias, *residual;
  T* out;

  const T* base_a() const { return a; }
  const T* base_b() const { return weights; }
  INGOT_DEVICE const T* address_a(int b, int m, int k) const { return a + (b * M + m) * K + k; }
  INGOT_DEVICE bool has_a(int, int, int) const { return true; }
  INGOT_DEVICE const T* address_b(int b, int column, int k) const {
    return weights + b * StrideB + column * K + k;
  }

  struct Fetched {
    Packet<T, Lanes> packets[Then == Tail::Residual ? 2 : 1];
  };

  INGOT_DEVICE Fetched fetch(int b, int m, int n) const {
    Fetched fetched;
    fetched.packets[0] = load_packet<Lanes>(bias + n);
    if constexpr (Then == Tail::Residual)
      fetched.packets[1] = load_packet<Lanes>(residual + (b * M + m) * N + n);
    return fetched;
  }

  static INGOT_DEVICE float combine(float sum, float other) {
    if constexpr (Then == Tail::Gelu) return 0.5F * sum * (1 + fast_erf(sum * 0.70710678F));
    if constexpr (Then == Tail::Residual) return fmaxf(sum + other, 0);
    if constexpr (Then == Tail::Gate) return sum * fast_sigmoid(sum) * other;
    return sum;
  }

  INGOT_DEVICE void finish(int b, int m, int n, const float (&sums)[Parts][Lanes],
                           const Fetched& fetched) const {
    float values[Lanes];
    INGOT_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      float other = sums[Parts - 1][i];
      if constexpr (Then == Tail::Residual) other = convert<float>(fetched.packets[1][i]);
      values[i] = combine(sums[0][i] + convert<float>(fetched.packets[0][i]), other);
    }
    store_packet(out + (b * M + m) * N + n, narrow<T>(values));
  }
};

/// The same on both axes, but for the image's size and what `_x` overrides.
struct ConvolutionShape {
  int images, height, width, channels, filters, window;
  int stride = 1, pad = window / 2, dilation = 1;
  int stride_x = stride, pad_x = pad, spare_channels = 0;
  Tail tail = Tail::None;
  bool gathered = false;

  constexpr ImageOperand image() const {
    const int reach = (window - 1) * dilation + 1;
    const int rows = (height + 2 * pad - reach) / stride + 1,
              columns = (width + 2 * pad_x - reach) / stride_x + 1;
    return {images,   height,   width,    channels, channels + spare_channels,
            rows,     columns,  window,   window,   stride,
            stride_x, dilation, dilation, pad,      pad_x};
  }

  constexpr ProductShape product() const {
    return {.m = images * image().output_height * image().output_width,
            .n = filters,
            .k = window * window * channels,
            .tail = tail};
  }
};

template <class T, ConvolutionShape Shape>
struct Convolution : Product<T, Shape.product()> {
  static constexpr ImageOperand Image = Shape.image();
  static constexpr int64_t SizeA = Image.pixel_stride * Image.images * Image.height * Image.width;
  static constexpr auto LayoutA = [] {
    if constexpr (Shape.gathered) {
      return GatheredOperand{};
    } else {
      return Shape.image();
    }
  }();

  /// Negative in the padding.
  static INGOT_DEVICE int offset(unsigned m, unsigned k) {
    constexpr ImageOperand I = Image;
    const int tap = k / I.channels, image = m / (I.output_width * I.output_height);
    const int x =
        m % I.output_width * I.stride_x - I.pad_left + tap % I.window_width * I.dilation_x;
    const int y = m / I.output_width % I.output_height * I.stride_y - I.pad_top +
                  tap / I.window_width * I.dilation_y;
    if (x < 0 || x >= I.width || y < 0 || y >= I.height) return -1;
    return ((image * I.height + y) * I.width + x) * int(I.pixel_stride) + k % I.channels;
  }

  INGOT_DEVICE bool has_a(int, int m, int k) const { return offset(m, k) >= 0; }
  INGOT_DEVICE const T* address_a(int, int m, int k) const {
    return this->a + hopper::greatest(offset(m, k), 0);
  }
};

template <class F>
__global__ void plain_product(F functor, float* want) {
  constexpr int Step = 16 / sizeof(typename F::Element), Block = 4 * F::Run;
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= F::Batch * F::M * F::N) return;
  const int n = i % F::N, m = i / F::N % F::M, b = i / F::N / F::M;
  const int shuffled = n % F::Run / 2 * 8 + n % Block / F::Run * 2 + n % 2;
  float sums[F::Parts] = {};
  for (int part = 0; part < F::Parts; ++part) {
    const int column = (n / Block * F::Parts + part) * Block + shuffled;
    INGOT_NO_UNROLL
    for (int k = 0; k < F::K; k += Step) {
      const auto* a = functor.address_a(b, m, k);
      if (!functor.has_a(b, m, k)) continue;
      const auto x = load_packet<Step>(a), y = load_packet<Step>(functor.address_b(b, column, k));
      for (int j = 0; j < Step; ++j) sums[part] += convert<float>(x[j]) * convert<float>(y[j]);
    }
  }
  want[i] = F::combine(sums[0] + convert<float>(functor.bias[n]),
                       F::Parts == 2 ? sums[F::Parts - 1] : convert<float>(functor.residual[i]));
}

template <class F, WgmmaConfig C>
void check_product_config(const char* name, const F& functor,
                          const Buffer<typename F::Element>& out, const Buffer<float>& want) {
  char config[80];
  std::snprintf(config, sizeof(config), "%dx%d c%d s%d split%d cluster%d blocks%d%s", C.tile_m,
                C.tile_n, C.consumers, C.stages, C.split_k, C.cluster_m, C.blocks,
                C.ping_pong ? " pp" : "");
  check(name, config, out, want, 2.0 * out.count * F::Parts * F::K,
        [&](const Context& context) { launch_contract_wgmma<F, C>(functor, context); });
}

template <class F, WgmmaConfig... Configs>
void check_product(const char* name) {
  constexpr int Results = F::Batch * F::M * F::N;
  const Buffer<typename F::Element> a(F::SizeA),
      weights(F::Batch * F::Columns * F::K, 1 / std::sqrt(float(F::K))), bias(F::N),
      residual(Results), out(Results);
  const Buffer<float> want(Results);
  F functor{};
  functor.a = a.data;
  functor.weights = weights.data;
  functor.bias = bias.data;
  functor.residual = residual.data;
  functor.out = out.data;
  plain_product<<<Results / 256 + 1, 256>>>(functor, want.data);
  (check_product_config<F, Configs>(name, functor, out, want), ...);
}

}  // namespace ingot::rt::test
