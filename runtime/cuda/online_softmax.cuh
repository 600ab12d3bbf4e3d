// The arithmetic of a softmax that sees its keys a few at a time.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/key_range.h"

namespace ingot::rt::portable {

/// Scores of a ScaleOnly functor stay unscaled: the scale joins the change of base.
template <class F>
struct OnlineSoftmax {
  static constexpr float Hidden = -__builtin_huge_valf(), Log2E = 1.4426950408889634F;

  /// Accepts any q and any even key: clamping spares the functor's loads a branch.
  template <bool Plain = false>
  static INGOT_DEVICE void score(const F& functor, int b, int q, int key, float (&dots)[2]) {
    if constexpr (!F::ScaleOnly) {
      if constexpr (!KeyRange<F>::Limited) key = op_min(key, (functor.Keys - 1) / 2 * 2);
      q = op_min(q, functor.Queries - 1);
      if constexpr (!Plain) functor.score(b, q, key, dots);
      if constexpr (Plain && has_bias_v<F>) functor.add_bias(b, q, key, dots);
    }
  }

  /// What to subtract from scores whose maximum is `peak`, so that hidden rows give no NaN.
  static INGOT_DEVICE float origin(float peak) { return peak == Hidden ? 0.0F : peak; }

  /// Subtracts first: scaling a mask of the lowest float would overflow.
  static INGOT_DEVICE float weight(float score, float origin) {
    if constexpr (F::ScaleOnly) {
      return fast_exp2((score - origin) * (F::Scale * Log2E));
    } else {
      return fast_exp2((score - origin) * Log2E);
    }
  }

  /// An instruction shorter where there is no mask, for many scores with one origin.
  static INGOT_DEVICE float quick_weight(float score, float origin) {
    if constexpr (F::ScaleOnly) {
      return fast_exp2(fmaf(score, F::Scale * Log2E, -origin * (F::Scale * Log2E)));
    } else {
      return weight(score, origin);
    }
  }

  /// The factor for a row's weighted sum. For a hidden row that sum is 0, and 0 * (1 / 0) is NaN.
  static INGOT_DEVICE float normaliser(float total) {
    return F::ZeroHiddenRows && total == 0.0F ? 0.0F : fast_reciprocal(total);
  }
};

/// Over the lanes that differ only in the bits from `Low` up to, but without, `High`.
template <int Low, int High>
INGOT_DEVICE float lanes_sum(float value) {
  INGOT_UNROLL
  for (int mask = Low; mask < High; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

/// Skips NaN, which reaches the result through its weight instead.
template <int Low, int High>
INGOT_DEVICE float lanes_max(float value) {
  INGOT_UNROLL
  for (int mask = Low; mask < High; mask *= 2) value = fmaxf(value, shuffle_xor(value, mask));
  return value;
}

}  // namespace ingot::rt::portable
