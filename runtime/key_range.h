// The keys that each query of an attention sees. See "Attention" in docs/kernels.md.
#pragma once

#include "runtime/functor.h"

namespace ingot::rt {

/// What is known of the sizes while compiling. A shared kernel has no band.
template <class F, bool Shared = shared_v<F>>
struct FixedKeys {
  static constexpr int Count = F::Keys, Grain = F::Keys;
  static constexpr bool CutsLow = F::BandLow > 1 - F::Queries, CutsHigh = F::BandHigh < F::Keys;
  template <int RoundKeys>
  static constexpr bool Fit = F::Keys <= RoundKeys;
};

template <class F>
struct FixedKeys<F, true> {
  static constexpr int Count = 0, Grain = F::KeyGrain;
  static constexpr bool CutsLow = false, CutsHigh = false;
  template <int RoundKeys>
  static constexpr bool Fit = F::OneRound;
};

template <class F>
class KeyRange {
 public:
  /// Whether the number of keys is known only at run time. The band moves with it.
  static constexpr bool Limited = requires { &F::key_limit; };
  static constexpr bool CutsLow = FixedKeys<F>::CutsLow, CutsHigh = FixedKeys<F>::CutsHigh;

  /// `limit` is the functor's key_limit() or, if it has none, its Keys.
  INGOT_FN explicit KeyRange(int limit = FixedKeys<F>::Count) : limit_(limit) {}

  INGOT_FN int limit() const { return Limited || shared_v<F> ? limit_ : FixedKeys<F>::Count; }
  /// Query q sees the keys [first(q), end(q)).
  INGOT_FN int first(int q) const { return CutsLow ? op_max(q + F::BandLow + shift(), 0) : 0; }
  INGOT_FN int end(int q) const {
    return CutsHigh ? op_min(q + F::BandHigh + shift(), limit()) : limit();
  }

 private:
  INGOT_FN int shift() const { return limit() - FixedKeys<F>::Count; }

  int limit_;
};

/// Whether the softmax's results are quantised before they meet the values. That takes two passes
/// over the keys, since each row's total must be known first.
template <class F>
constexpr bool rounds_weights_v = requires { &F::rounded_weight; };

/// It reads memory, so on a GPU it usually comes after await_previous(). The limit differs with `b`
/// only in kernels that compute their operands.
template <class F>
INGOT_METHOD KeyRange<F> key_range(const F& functor, [[maybe_unused]] int b = 0) {
  if constexpr (KeyRange<F>::Limited) {
    return KeyRange<F>(functor.key_limit(b));
  } else {
    return KeyRange<F>(functor.Keys);
  }
}

}  // namespace ingot::rt
