// A hand-written attention functor, and its check against a plain kernel.
#pragma once

#include <cfloat>

#include "runtime/cuda/hopper/attention_wgmma.cuh"
#include "tests/gpu/harness.cuh"

namespace ingot::rt::test {

struct AttentionShape {
  int images = 2;
  int heads, queries, keys, depth;
  int value_depth = depth, share = 1;
  int band_low = -queries, band_high = keys;
  bool masked = false;  ///< Adds a value for each key, some of them the lowest finite float.
  bool zero_hidden_rows = true;
  int shortest =
      0;  ///< If set, the mask hides only each image's end, and leaves this many or more.
};

/// Operands and result are laid out as (image, row, head, d).
template <class T, AttentionShape Shape>
struct Attention {
  using Element = T;
  static constexpr int Heads = Shape.heads, Share = Shape.share, KeyHeads = Heads / Share;
  static constexpr int Batch = Shape.images * Heads, Queries = Shape.queries, Keys = Shape.keys;
  static constexpr int Depth = Shape.depth, ValueDepth = Shape.value_depth;
  static constexpr int BandLow = Shape.band_low, BandHigh = Shape.band_high;
  static constexpr bool ZeroHiddenRows = Shape.zero_hidden_rows, ScaleOnly = !Shape.masked;
  static constexpr float Scale = 0.125F;
  static constexpr int Lanes = 8, Shortest = Shape.shortest;
  static constexpr int MaskStride = Keys + Keys % 2;
  static constexpr HeadsOperand LayoutQ{Heads, 1, Queries * Heads * Depth, Depth, Heads * Depth};
  static constexpr HeadsOperand LayoutK{Heads, Share, Keys * KeyHeads * Depth, Depth,
                                        KeyHeads * Depth};
  static constexpr HeadsOperand LayoutV{Heads, Share, Keys * KeyHeads * ValueDepth, ValueDepth,
                                        KeyHeads * ValueDepth};

  const T *queries, *keys, *values;
  const float* mask;
  T* out;

  const T* base_q() const { return queries; }
  const T* base_k() const { return keys; }
  const T* base_v() const { return values; }

  static INGOT_DEVICE int query_row(int b, int q) {
    return (b / Heads * Queries + q) * Heads + b % Heads;
  }
  static INGOT_DEVICE int key_row(int b, int key) {
    return (b / Heads * Keys + key) * KeyHeads + b % Heads / Share;
  }

  INGOT_DEVICE void score(int b, int, int key, float (&dots)[2]) const {
    Packet<float, 2> added{};
    if constexpr (!ScaleOnly) added = load_packet<2>(mask + b / Heads * MaskStride + key);
    dots[0] = dots[0] * Scale + added[0];
    dots[1] = dots[1] * Scale + added[1];
  }

  INGOT_DEVICE void finish(int b, int q, int d, const float (&results)[Lanes]) const {
    store_packet(out + query_row(b, q) * ValueDepth + d, narrow<T>(results));
  }
};

/// The same with the span of each mask.
template <class F>
struct Spanned : F {
  INGOT_DEVICE KeySpan key_span(int b) const {
    const int length = int(F::mask[F::Batch / F::Heads * F::MaskStride + b / F::Heads]);
    return {length, length};
  }
  INGOT_DEVICE const float* key_terms(int) const { return nullptr; }  // No mask has holes.
};

/// Gives each image its own length, and puts the lengths after the masks.
template <class F>
__global__ void hide_ends(float* mask) {
  constexpr int Images = F::Batch / F::Heads;
  for (int image = 0; image < Images; ++image) {
    const int length = F::Shortest + image * 197 % (F::Keys - F::Shortest + 1);
    for (int key = 0; key < F::Keys; ++key)
      mask[image * F::MaskStride + key] = key < length ? 0 : -FLT_MAX;
    mask[Images * F::MaskStride + image] = length;
  }
}

/// Hides a run of keys at the start of the first image, and every key of the second.
template <class F>
__global__ void hide_keys(float* mask) {
  for (int key = 0; key < F::Keys; ++key) {
    if (key < F::Keys / 2) mask[key] = key % 2 == 0 ? -FLT_MAX : -INFINITY;
    mask[F::MaskStride + key] = -FLT_MAX;
  }
}

/// A block for each query.
template <class F>
__global__ void plain_attention(F functor, float* want) {
  __shared__ float scores[F::Keys];
  const int q = blockIdx.x, b = blockIdx.y;
  for (int key = threadIdx.x; key < F::Keys; key += blockDim.x) {
    scores[key] = -INFINITY;
    if (key - q < F::BandLow || key - q >= F::BandHigh) continue;
    float dot = 0;
    INGOT_NO_UNROLL
    for (int d = 0; d < F::Depth; d += 8) {
      const auto x = load_packet<8>(functor.queries + F::query_row(b, q) * F::Depth + d);
      const auto y = load_packet<8>(functor.keys + F::key_row(b, key) * F::Depth + d);
      for (int i = 0; i < 8; ++i) dot += widen(x[i]) * widen(y[i]);
    }
    float dots[2]{dot, dot};
    functor.score(b, q, key - key % 2, dots);
    scores[key] = key % 2 == 0 ? dots[0] : dots[1];
  }
  __syncthreads();
  float largest = -INFINITY;
  INGOT_NO_UNROLL
  for (int key = 0; key < F::Keys; ++key) largest = fmaxf(largest, scores[key]);
  for (int d = threadIdx.x; d < F::ValueDepth; d += blockDim.x) {
    float total = 0, sum = 0;
    INGOT_NO_UNROLL
    for (int key = 0; key < F::Keys; ++key) {
      if (scores[key] == -INFINITY) continue;
      const float weight = expf(scores[key] - largest);
      total += weight;
      sum += weight * widen(functor.values[F::key_row(b, key) * F::ValueDepth + d]);
    }
    want[F::query_row(b, q) * F::ValueDepth + d] =
        total == 0 && F::ZeroHiddenRows ? 0 : sum / total;
  }
}

template <class F, AttentionWgmmaConfig C>
void check_attention_config(const char* name, const F& functor,
                            const Buffer<typename F::Element>& out, const Buffer<float>& want) {
  char config[80];
  std::snprintf(config, sizeof(config), "c%d keys%d s%d blocks%d%s", C.consumers, C.tile_keys,
                C.stages, C.blocks, C.chains ? " chained" : "");
  double pairs = 0;
  for (int q = 0; q < F::Queries; ++q) {
    pairs += std::max(0, std::min(+F::Keys, q + F::BandHigh) - std::max(0, q + F::BandLow));
  }
  check(name, config, out, want, 2 * pairs * F::Batch * (F::Depth + F::ValueDepth),
        [&](const Context& context) { launch_attention_wgmma<F, C>(functor, context); });
}

template <class F, AttentionWgmmaConfig... Configs>
void check_attention(const char* name) {
  constexpr int QueryRows = F::Batch * F::Queries, KeyRows = F::Batch / F::Share * F::Keys;
  const Buffer<typename F::Element> queries(QueryRows * F::Depth), keys(KeyRows * F::Depth),
      values(KeyRows * F::ValueDepth), out(QueryRows * F::ValueDepth);
  const Buffer<float> mask(F::Batch * F::MaskStride), want(out.count);
  const F functor{queries.data, keys.data, values.data, mask.data, out.data};
  (F::Shortest > 0 ? hide_ends<F> : hide_keys<F>)<<<1, 1>>>(mask.data);
  plain_attention<<<dim3(F::Queries, F::Batch), 128>>>(functor, want.data);
  (check_attention_config<F, Configs>(name, functor, out, want), ...);
}

}  // namespace ingot::rt::test
