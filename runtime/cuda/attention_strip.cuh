// The softmax of 16 queries, as a warp's mma.sync fragments hold it.
#pragma once

#include "runtime/cuda/online_softmax.cuh"

namespace ingot::rt::portable {

/// Index h stands for row lane / 4 + 8h. `OneRound` says that there is only one tile of keys.
template <class F, int TileKeys, int DepthSteps, int ValueGroups, bool OneRound>
struct AttentionStrip {
  using Element = typename F::Element;
  using Softmax = OnlineSoftmax<F>;
  using Range = KeyRange<F>;
  using Scores = float[TileKeys / 8][4];
  /// The first operand of the second product.
  using Weights = uint32_t[TileKeys / 16][4];
  /// A tile that the mask leaves alone stays *bare*: its scale joins the change of base.
  static constexpr bool MayBeBare = has_spans_v<F> && !rounds_weights_v<F>;

  uint32_t queries[DepthSteps][4] = {};
  float peaks[2] = {Softmax::Hidden, Softmax::Hidden};
  float totals[2] = {};  ///< Of this lane's columns alone.
  float shifts[2] = {};  ///< Where tiles may be bare, what weigh() adds to this tile's exponents.
  float sums[ValueGroups][4] = {};

  /// For the strip that starts at `query`, and the tile that starts at `key`. A `Plain` one gets
  /// only its bias.
  template <bool Plain>
  static INGOT_DEVICE void apply_score(const F& functor, int b, int query, int key,
                                       Scores& scores) {
    const int lane = thread_index() % 32, q = query + lane / 4, lane_key = key + lane % 4 * 2;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 4; ++i) {
      const int j = i / 2, h = i % 2;
      float dots[2] = {scores[j][2 * h], scores[j][2 * h + 1]};
      Softmax::template score<Plain>(functor, b, q + 8 * h, lane_key + 8 * j, dots);
      scores[j][2 * h] = dots[0];
      scores[j][2 * h + 1] = dots[1];
    }
  }

  static INGOT_DEVICE void hide_outside_band(const Range& range, int query, int key,
                                             Scores& scores) {
    const int lane = thread_index() % 32, q = query + lane / 4, lane_key = key + lane % 4 * 2;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 2; ++i) {
      const int row = q + i / 2 % 2 * 8, offset = i / 4 * 8 + i % 2;
      if ((Range::CutsLow && offset < range.first(row) - lane_key) ||
          offset >= range.end(row) - lane_key) {
        scores[i / 4][i % 4] = Softmax::Hidden;
      }
    }
  }

  /// Takes in a tile's scores, and shrinks what the rows have summed so far.
  INGOT_DEVICE void raise_peaks(const Scores& scores, bool bare) {
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      float highest = fmaxf(scores[0][2 * h], scores[0][2 * h + 1]);
      INGOT_UNROLL
      for (int j = 1; j < TileKeys / 8; ++j)
        highest = fmaxf(highest, fmaxf(scores[j][2 * h], scores[j][2 * h + 1]));
      if constexpr (MayBeBare) highest *= bare ? F::Scale : 1.0F;
      highest = lanes_max<1, 4>(fmaxf(highest, peaks[h]));
      const float factor = Softmax::weight(peaks[h], Softmax::origin(highest));
      peaks[h] = highest;
      if constexpr (MayBeBare) shifts[h] = -Softmax::origin(highest) * Softmax::Log2E;
      if constexpr (!OneRound) totals[h] *= factor;
      if constexpr (!OneRound && !rounds_weights_v<F>) {
        INGOT_UNROLL
        for (auto& four : sums) {
          four[2 * h] *= factor;
          four[2 * h + 1] *= factor;
        }
      }
    }
  }

  /// Where tiles may be bare, the others take this step before weigh().
  INGOT_DEVICE void subtract_peaks(Scores& scores) {
    shifts[0] = shifts[1] = 0;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 2; ++i)
      scores[i / 4][i % 4] -= Softmax::origin(peaks[i / 2 % 2]);
  }

  /// If the weights are rounded, the `First` pass only finds each row's total.
  template <bool First>
  INGOT_DEVICE void weigh(const F& functor, const Scores& scores, bool bare, Weights& weights) {
    const float rate = bare ? F::Scale * Softmax::Log2E : Softmax::Log2E;
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      const auto weight = [&](float score) {
        return MayBeBare ? fast_exp2(fmaf(score, rate, shifts[h]))
                         : Softmax::quick_weight(score, Softmax::origin(peaks[h]));
      };
      INGOT_UNROLL
      for (int j = 0; j < TileKeys / 8; ++j) {
        float even = weight(scores[j][2 * h]), odd = weight(scores[j][2 * h + 1]);
        if constexpr (First) {
          totals[h] += even + odd;
        } else {
          even = functor.rounded_weight(even * Softmax::normaliser(totals[h]));
          odd = functor.rounded_weight(odd * Softmax::normaliser(totals[h]));
        }
        weights[j / 2][j % 2 * 2 + h] = pack_pair<Element>(even, odd);
      }
    }
  }

  /// What the sums of one of the rows are multiplied by at last.
  INGOT_DEVICE float normaliser(int h) const {
    return rounds_weights_v<F> ? 1 : Softmax::normaliser(totals[h]);
  }
};

}  // namespace ingot::rt::portable
