#include "passes/quantization/block_levels.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "ir/graph/bit_packing.h"
#include "ir/multiples.h"

namespace ingot {
namespace {

constexpr int64_t kBlock = 32;
constexpr float kHighest = 15;
/// Of a block's whole range.
constexpr float kSpans[] = {1.06F, 1.04F, 1.02F, 1.0F, 0.98F, 0.96F, 0.94F, 0.92F};

struct Grid {
  float scale = 0, zero = 0;

  float level(float weight) const {
    // Truncating a positive number costs far less than a call to round().
    const float shifted = scale > 0 ? weight / scale + zero + 0.5F : zero;
    return static_cast<float>(static_cast<int>(std::clamp(shifted, 0.0F, kHighest)));
  }

  /// Large weights count for more: clipping them for the sake of the rest harms a language model.
  float error(std::span<const float> weights, float mean_square) const {
    float sum = 0;
    for (const float weight : weights) {
      const float off = (level(weight) - zero) * scale - weight;
      sum += off * off * (weight * weight + mean_square);
    }
    return sum;
  }
};

Grid best_grid(std::span<const float> weights, DType scale_type) {
  const float low = std::min(std::ranges::min(weights), 0.0F);
  const float high = std::max(std::ranges::max(weights), 0.0F);
  float mean_square = 0;
  for (const float weight : weights) mean_square += weight * weight / kBlock;
  Grid best;
  float least = INFINITY;
  for (const float span : kSpans) {
    if (low == high) break;
    const Grid grid{static_cast<float>(Scalar::of(scale_type, (high - low) * span / kHighest).real),
                    std::round(-low / (high - low) * kHighest)};
    const float error = grid.error(weights, mean_square);
    if (error >= least && span != kSpans[0]) continue;
    least = error;
    best = grid;
  }
  return best;
}

}  // namespace

QuantizedMatrix round_to_four_bits(const Tensor& weights, DType scale_type) {
  const int64_t rows = weights.shape[0], depth = weights.shape[1];
  const Shape blocks{rows, ceil_div(depth, kBlock)};
  Tensor levels = Tensor::zeros(DType::U4, weights.shape), zeros = Tensor::zeros(DType::U8, blocks);
  Tensor scales = Tensor::zeros(scale_type, blocks);
  const auto* all = reinterpret_cast<const float*>(weights.data());
  std::byte* level = levels.mutable_data();
  for (int64_t block = 0; block < rows * blocks[1]; ++block) {
    const int64_t start = block % blocks[1] * kBlock;
    const std::span part(all + block / blocks[1] * depth + start, std::min(kBlock, depth - start));
    const Grid grid = best_grid(part, scale_type);
    scales.set(block, Scalar::of(scale_type, grid.scale));
    zeros.mutable_data()[block] = static_cast<std::byte>(static_cast<int>(grid.zero));
    for (const float weight : part)
      *level++ = static_cast<std::byte>(static_cast<int>(grid.level(weight)));
  }
  return {4, depth, kBlock, pack_rows(levels), scales, zeros};
}

}  // namespace ingot
