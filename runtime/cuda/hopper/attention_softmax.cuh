// The running softmax of the sm_90 attention, over a thread's share of two rows.
#pragma once

#include <cmath>

#include "runtime/cuda/hopper/attention_plan.cuh"

namespace ingot::rt::hopper {

/// Element 4j + 2h + e of a fragment is in row lane / 4 + 8h and column 8j + 2 (lane % 4) + e.
template <class Plan>
class RunningSoftmax {
 public:
  using F = typename Plan::Functor;
  using Scores = float[Plan::TileKeys / 2];
  using Results = float[Plan::ValueWidth / 2];

  /// `first_query` is the first of the warp's 16.
  INGOT_DEVICE RunningSoftmax(const F& functor, KeyRange<F> range, int batch, int first_query)
      : functor_(functor), range_(range), batch_(batch), first_query_(first_query) {}

  /// Turns the dot products of a tile of keys into weights.
  template <bool First>
  INGOT_DEVICE void weigh(Scores& scores, int first_key) {
    if constexpr (Plan::Surveys) {
      score(scores, first_key);
      if (touches_edge(first_key)) hide(scores, first_key);
    } else {
      survey<First>(scores, first_key);
    }
    if constexpr (rounds_weights_v<F>) round<First>(scores);
  }

  /// Adds a tile to the rows' totals. Leaves weights relative to the largest score so far.
  template <bool First>
  INGOT_DEVICE void survey(Scores& scores, int first_key) {
    score(scores, first_key);
    if (touches_edge(first_key)) hide(scores, first_key);
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      float largest = fmaxf(scores[2 * half], scores[2 * half + 1]);
      INGOT_UNROLL
      for (int i = 4 + 2 * half; i < Plan::TileKeys / 2; i += 4)
        largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      if constexpr (!First) largest = fmaxf(largest, largest_[half]);
      largest = fmaxf(largest, shuffle_xor(largest, 1));
      largest = fmaxf(largest, shuffle_xor(largest, 2));
      const float origin = origin_for(largest);
      if constexpr (!First) decay_[half] = weight(largest_[half], origin);
      largest_[half] = largest;

      float totals[2];
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileKeys / 4; ++i) {
        float& value = scores[i / 2 * 4 + 2 * half + i % 2];
        value = scaled_weight(value, origin);
        totals[i % 2] = i < 2 ? value : totals[i % 2] + value;
      }
      total_[half] = totals[0] + (First ? totals[1] : fmaf(total_[half], decay_[half], totals[1]));
    }
  }

  /// Brings the results of earlier tiles to the scale of the last weigh().
  INGOT_DEVICE void rescale(Results& results) const {
    if constexpr (rounds_weights_v<F>) return;
    INGOT_UNROLL
    for (int i = 0; i < Plan::ValueWidth / 2; ++i) results[i] *= decay_[i / 2 % 2];
  }

  INGOT_DEVICE void finish(const Results& results) const {
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float factor = rounds_weights_v<F> ? 1 : normaliser(half);
      if (F::Queries % Plan::TileQueries != 0 && query(half) >= F::Queries) continue;
      INGOT_UNROLL
      for (int j = 0; j < F::ValueDepth / 8; ++j) {
        const float values[2]{results[4 * j + 2 * half] * factor,
                              results[4 * j + 2 * half + 1] * factor};
        functor_.finish(batch_, query(half), 8 * j + first_column(), values);
      }
    }
  }

 private:
  static constexpr bool Limited = KeyRange<F>::Limited;
  static constexpr float Exponent = 1.44269504F * (F::ScaleOnly ? F::Scale : 1);
  static constexpr int LastTileKeys = F::Keys - (Plan::KeyTiles - 1) * Plan::TileKeys;

  /// Subtracts first: a mask of the lowest finite float would overflow in the product.
  static INGOT_DEVICE float weight(float score, float origin) {
    return fast_exp2((score - origin) * Exponent);
  }

  static INGOT_DEVICE float origin_for(float largest) { return largest == -INFINITY ? 0 : largest; }

  static INGOT_DEVICE float scaled_weight(float score, float origin) {
    return F::ScaleOnly ? fast_exp2(fmaf(score, Exponent, -origin * Exponent))
                        : weight(score, origin);
  }

  INGOT_DEVICE float normaliser(int half) const {
    float total = total_[half] + shuffle_xor(total_[half], 1);
    total += shuffle_xor(total, 2);
    return F::ZeroHiddenRows && total == 0 ? 0 : fast_reciprocal(total);
  }

  /// The totals are complete. From the first tile on, their reciprocals take their place.
  template <bool First>
  INGOT_DEVICE void round(Scores& scores) {
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (First) total_[half] = normaliser(half);
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileKeys / 4; ++i) {
        float& value = scores[i / 2 * 4 + 2 * half + i % 2];
        if constexpr (Plan::Surveys) value = scaled_weight(value, origin_for(largest_[half]));
        value = functor_.rounded_weight(value * total_[half]);
      }
    }
  }

  static INGOT_DEVICE int first_column() { return lane_in_warp() % 4 * 2; }
  INGOT_DEVICE int query(int half) const { return first_query_ + lane_in_warp() / 4 + 8 * half; }

  INGOT_DEVICE void score(Scores& scores, int first_key) const {
    if constexpr (!F::ScaleOnly) {
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileKeys / 2; i += 2) {
        const int group = i / 4 * 8;
        int key = first_key + first_column() + group, q = query(i / 2 % 2);
        if (!Limited && group + 8 > LastTileKeys) key = least(key, (F::Keys - 1) / 2 * 2);
        if (F::Queries % Plan::TileQueries != 0) q = least(q, F::Queries - 1);
        float dots[2]{scores[i], scores[i + 1]};
        functor_.score(batch_, q, key, dots);
        scores[i] = dots[0];
        scores[i + 1] = dots[1];
      }
    }
  }

  INGOT_DEVICE bool touches_edge(int first_key) const {
    const int end = first_key + Plan::TileKeys;
    if constexpr (Limited)
      return first_key < range_.first(first_query_ + 15) || end > range_.end(first_query_);
    return (LastTileKeys < Plan::TileKeys && end > F::Keys) ||
           (Plan::CutsLow && first_key - (first_query_ + 15) < F::BandLow) ||
           (Plan::CutsHigh && end - first_query_ > F::BandHigh);
  }

  INGOT_DEVICE void hide(Scores& scores, int first_key) const {
    const int key = first_key + first_column();
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int low = (Limited ? range_.first(query(half)) : query(half) + F::BandLow) - key;
      const int high = range_.end(query(half)) - key;
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileKeys / 4; ++i) {
        const int group = i / 2 * 8, column = group + i % 2;
        const bool may_end = Limited || Plan::CutsHigh || group + 8 > LastTileKeys;
        if (((Limited || Plan::CutsLow) && column < low) || (may_end && column >= high)) {
          scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
        }
      }
    }
  }

  const F& functor_;
  KeyRange<F> range_;
  int batch_, first_query_;
  float largest_[2], total_[2], decay_[2];
};

}  // namespace ingot::rt::hopper
