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

/// What a mask leaves of a row of keys. Those from `plain_first` up to `plain` have the score
/// dot * Scale. Those before `first`, and from `end` on, are hidden.
struct KeySpan {
  int plain, end;
  int plain_first = 0, first = 0;  ///< Zero, unless the mask varies with the query.

  /// Whether the mask's largest term is near zero. If not, only score() gives the right scores.
  INGOT_FN bool is_ordinary() const { return plain >= 0; }
  INGOT_FN bool is_plain(int key, int count) const {
    return key >= plain_first && key + count <= plain;
  }
};

/// A mask that varies with the query has a span for each so many.
inline constexpr int SpanQueries = 64;

template <class F>
constexpr bool has_spans_v = requires { &F::key_span; };
template <class F>
constexpr bool spans_vary_v = requires(const F& functor) { functor.key_span(0, 0); };

/// Whether the dot products of plain keys, and of those with a mask's terms, take add_bias().
template <class F>
constexpr bool has_bias_v =
    requires(const F& functor, float (&dots)[2]) { functor.add_bias(0, 0, 0, dots); };

/// What holds for all of a tile's queries. It reads memory.
template <int TileQueries, class F>
INGOT_METHOD KeySpan span_of_tile(const F& functor, int b, [[maybe_unused]] int query) {
  if constexpr (spans_vary_v<F>) {
    static_assert(TileQueries % SpanQueries == 0 || SpanQueries % TileQueries == 0);
    KeySpan all = functor.key_span(b, query / SpanQueries);
    INGOT_UNROLL
    for (int below = SpanQueries; below < TileQueries; below += SpanQueries) {
      const KeySpan span =
          functor.key_span(b, op_min(query + below, functor.Queries - 1) / SpanQueries);
      all = {op_min(all.plain, span.plain), op_max(all.end, span.end),
             op_max(all.plain_first, span.plain_first), op_min(all.first, span.first)};
    }
    return all;
  } else {
    return functor.key_span(b);
  }
}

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
