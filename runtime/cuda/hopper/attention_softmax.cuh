// The running softmax of the sm_90 attention, over a thread's share of two rows.
#pragma once

#include <cmath>
#include <numeric>

#include "runtime/cuda/hopper/attention_plan.cuh"

namespace ingot::rt::hopper {

/// Element 4j + 2h + e of a fragment is in row lane / 4 + 8h and column 8j + 2 (lane % 4) + e.
template <class Plan>
class RunningSoftmax {
 public:
  using F = typename Plan::Functor;
  using Scores = float[Plan::TileKeys / 2];
  using Results = float[Plan::ValueWidth / 2];

  INGOT_DEVICE RunningSoftmax(const F& functor, KeyRange<F> range, typename Plan::Job job, int warp)
      : functor_(functor), range_(range) {
    begin(job, warp);
  }

  INGOT_DEVICE void begin(typename Plan::Job job, int warp) {
    batch_ = job.batch;
    first_query_ = job.query + 16 * warp;
    span_ = job.span;
  }

  /// Turns the dot products of a tile of keys into weights.
  template <bool First>
  INGOT_DEVICE void weigh(Scores& scores, int first_key) {
    if constexpr (Plan::Surveys) {
      INGOT_UNROLL
      for (int half = 0; half < (First ? 2 : 0); ++half) {
        const float factor = normaliser(half);
        shift_[half] = factor == 0 ? 0 : fast_log2(factor);
      }
      exponentiate<true>(scores, score(scores, first_key));
    } else {
      survey<First>(scores, first_key);
    }
    if constexpr (rounds_weights_v<F>) round(scores);
  }

  /// Adds a tile to the rows' totals. Leaves weights relative to each row's level.
  template <bool First>
  INGOT_DEVICE void survey(Scores& scores, int first_key) {
    const bool plain = score(scores, first_key);
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float largest = largest_in_row(scores, half) * (plain ? F::Scale : 1);
      const bool rises = First || largest - level_[half] > Slack;
      if constexpr (!First) decay_[half] = rises ? fast_exp2((level_[half] - largest) * Log2E) : 1;
      if (rises) level_[half] = largest;
    }
    exponentiate<false>(scores, plain);
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      float totals[2]{scores[2 * half], scores[2 * half + 1]};
      INGOT_UNROLL
      for (int i = 2; i < RowScores; ++i) totals[i % 2] += scores[place(half, i)];
      total_[half] = totals[0] + (First ? totals[1] : fmaf(total_[half], decay_[half], totals[1]));
    }
  }

  /// Leaves the weights of a survey() in this thread's own part of shared memory.
  INGOT_DEVICE void keep(const Scores& scores, int tile) const {
    INGOT_UNROLL
    for (int packet = 0; packet < KeptPackets; ++packet) {
      Packet<uint32_t, 4> pairs;
      const auto steps = [&](int i) {
        return bit_cast<uint32_t>(scores[8 * packet + i] + KeptBase);
      };
      INGOT_LANES(4) pairs[lane] = __byte_perm(steps(2 * lane), steps(2 * lane + 1), 0x5410);
      store_packet(kept_weights(tile, packet), pairs);
    }
    if (lane_in_warp() % 4 == 0)
      store_packet(kept_levels(tile), Packet<float, 2>{{level_[0], level_[1]}});
  }

  /// Gives a kept tile's rounded weights. The totals are complete.
  INGOT_DEVICE void recall(Scores& scores, int tile) const {
    const auto levels = load_packet<2>(kept_levels(tile));
    float factors[2];
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half)
      factors[half] = fast_exp2((levels[half] - origin(half)) * Log2E) * normaliser(half);
    INGOT_UNROLL
    for (int packet = 0; packet < KeptPackets; ++packet) {
      const auto pairs = load_packet<4>(kept_weights(tile, packet));
      INGOT_LANES(8) {
        const uint32_t pair = pairs[lane / 2], base = bit_cast<uint32_t>(+KeptBase);
        const uint32_t raised = lane % 2 == 0 ? (pair & 0xFFFF) | base : (pair >> 16) + base;
        const float factor = factors[lane / 2 % 2];
        scores[8 * packet + lane] =
            functor_.rounded_weight(fmaf(bit_cast<float>(raised), factor, -KeptBase * factor));
      }
    }
  }

  /// Brings the results of earlier tiles to the scale of the last weigh().
  INGOT_DEVICE void rescale(Results& results) const {
    if constexpr (rounds_weights_v<F>) return;
    if (__all_sync(~0U, decay_[0] == 1 && decay_[1] == 1)) return;
    INGOT_UNROLL
    for (int i = 0; i < Plan::ValueWidth / 2; ++i) results[i] *= decay_[i / 2 % 2];
  }

  /// Always 0, which the compiler cannot know before the whole tile has been weighed.
  INGOT_DEVICE int zero_when_weighed() const {
    return bit_cast<uint32_t>(total_[0] + total_[1]) >> 31;
  }

  /// Leaves the results for the thread that has the same rows and the other keys.
  INGOT_DEVICE void hand_over(const Results& results) const {
    store_packet(handed(0), Packet<float, 4>{{level_[0], level_[1], total_[0], total_[1]}});
    INGOT_UNROLL
    for (int i = 0; i < Plan::ValueWidth / 2; i += 4)
      store_packet(handed(1 + i / 4),
                   Packet<float, 4>{{results[i], results[i + 1], results[i + 2], results[i + 3]}});
  }

  INGOT_DEVICE void take_over(Results& results) {
    const auto state = load_packet<4>(handed(0));
    float own[2], other[2];
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float before = level_[half];
      level_[half] = fmaxf(before, state[half]);
      own[half] = fast_exp2((before - origin(half)) * Log2E);
      other[half] = fast_exp2((state[half] - origin(half)) * Log2E);
      total_[half] = fmaf(total_[half], own[half], state[2 + half] * other[half]);
    }
    INGOT_UNROLL
    for (int first = 0; first < Plan::ValueWidth / 2; first += 4) {
      const auto four = load_packet<4>(handed(1 + first / 4));
      INGOT_UNROLL
      for (int i = 0; i < 4; ++i)
        results[first + i] = fmaf(results[first + i], own[i / 2], four[i] * other[i / 2]);
    }
  }

  INGOT_DEVICE void finish(const Results& results) const {
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float factor = rounds_weights_v<F> ? 1 : normaliser(half);
      const bool exists = Plan::WholeQueries || query(half) < functor_.Queries;
      constexpr int Groups = F::ValueDepth / 8, Together = F::Lanes / 2;
      INGOT_UNROLL
      for (int first = 0; first < Groups; first += Together) {
        float values[F::Lanes];
        INGOT_UNROLL
        for (int i = 0; i < F::Lanes; ++i)
          values[i] = results[place(half, least(first + i / 2, Groups - 1) * 2 + i % 2)] * factor;
        if constexpr (Together > 1 && !Plan::ShufflesValues) transpose_in_quad(values);
        const int d = 8 * first + first_column() * Together;
        if (exists && (first + Together <= Groups || d < F::ValueDepth))
          functor_.finish(batch_, query(half), d, values);
      }
    }
  }

 private:
  static constexpr bool Limited = KeyRange<F>::Limited;
  static constexpr int RowScores = Plan::TileKeys / 4, KeptPackets = Plan::TileKeys / 16;
  /// The last tile has at least this many.
  static constexpr int LastTileKeys = shared_v<F> ? std::gcd(FixedKeys<F>::Grain, Plan::TileKeys)
                                                  : (FixedKeys<F>::Count - 1) % Plan::TileKeys + 1;
  static constexpr float Log2E = 1.44269504F;
  /// A row's level follows its largest score only once that is this far above, so that results are
  /// seldom rescaled. Weights stay below 256. Kept ones must stay below 2.
  static constexpr float Slack = Plan::Keeps ? 0 : 5.5F;
  /// Added to this, a weight is a count of 2^-15 in the low 16 bits. A quantiser's steps are even,
  /// so that moves fewer weights to another step than float16 would.
  static constexpr float KeptBase = 256;

  static INGOT_FN constexpr int place(int half, int i) { return i / 2 * 4 + 2 * half + i % 2; }

  static INGOT_DEVICE float* handed(int packet) {
    return reinterpret_cast<float*>(shared_memory() + Plan::HandOffset) +
           4 * (packet * WarpgroupThreads + thread_index() % WarpgroupThreads);
  }

  static INGOT_DEVICE uint32_t* kept_weights(int tile, int packet) {
    char* const start = shared_memory() + Plan::KeptOffset + tile * Plan::KeptTileBytes;
    return reinterpret_cast<uint32_t*>(start) +
           4 * (packet * 2 * Plan::TileQueries + thread_index());
  }

  /// The four threads of a pair of rows agree on them.
  static INGOT_DEVICE float* kept_levels(int tile) {
    char* const end = shared_memory() + Plan::KeptOffset + (tile + 1) * Plan::KeptTileBytes;
    return reinterpret_cast<float*>(end) - Plan::TileQueries + thread_index() / 4 * 2;
  }

  static INGOT_DEVICE float largest_in_row(const Scores& scores, int half) {
    float largest = fmaxf(scores[2 * half], scores[2 * half + 1]);
    INGOT_UNROLL
    for (int i = 2; i < RowScores; i += 2)
      largest = fmaxf(largest, fmaxf(scores[place(half, i)], scores[place(half, i + 1)]));
    largest = fmaxf(largest, shuffle_xor(largest, 1));
    return fmaxf(largest, shuffle_xor(largest, 2));
  }

  /// Other than plain scores lose their level first: a mask of the lowest finite float would
  /// overflow in the product.
  template <bool Shifts>
  INGOT_DEVICE void exponentiate(Scores& scores, bool plain) const {
    const float origins[2]{origin(0), origin(1)};
    if (!plain) {
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileKeys / 2; ++i) scores[i] -= origins[i / 2 % 2];
    }
    const float factor = plain ? F::Scale * Log2E : Log2E;
    INGOT_UNROLL
    for (int i = 0; i < Plan::TileKeys / 2; ++i) {
      float offset = plain ? origins[i / 2 % 2] * -Log2E : 0;
      if constexpr (Shifts) offset += shift_[i / 2 % 2];
      scores[i] = fast_exp2(fmaf(scores[i], factor, offset));
    }
  }

  INGOT_DEVICE float origin(int half) const { return level_[half] == -INFINITY ? 0 : level_[half]; }

  /// Thread t of four gets each one's pair number t, and so eight neighbours to store.
  static INGOT_DEVICE void transpose_in_quad(float (&values)[8]) {
    INGOT_UNROLL
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool upper = (lane_in_warp() & bit) != 0;
      INGOT_UNROLL
      for (int i = 0; i < 8; ++i) {
        if ((i / 2 & bit) != 0) continue;
        float &low = values[i], &high = values[i + 2 * bit];
        const float other = shuffle_xor(upper ? low : high, bit);
        low = upper ? other : low;
        high = upper ? high : other;
      }
    }
  }

  INGOT_DEVICE float normaliser(int half) const {
    float total = total_[half] + shuffle_xor(total_[half], 1);
    total += shuffle_xor(total, 2);
    return F::ZeroHiddenRows && total == 0 ? 0 : fast_reciprocal(total);
  }

  /// The totals are complete.
  INGOT_DEVICE void round(Scores& scores) const {
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float factor = Plan::Surveys ? 1 : normaliser(half);
      INGOT_UNROLL
      for (int i = 0; i < RowScores; ++i)
        scores[place(half, i)] = functor_.rounded_weight(scores[place(half, i)] * factor);
    }
  }

  static INGOT_DEVICE int first_column() { return lane_in_warp() % 4 * 2; }
  INGOT_DEVICE int query(int half) const { return first_query_ + lane_in_warp() / 4 + 8 * half; }

  template <class Change>
  INGOT_DEVICE void change_pairs(Scores& scores, int first_key, Change change) const {
    INGOT_UNROLL
    for (int i = 0; i < Plan::TileKeys / 2; i += 2) {
      const int group = i / 4 * 8;
      int key = first_key + first_column() + group, q = query(i / 2 % 2);
      if (!Limited && group + 8 > LastTileKeys) key = least(key, (functor_.Keys - 1) / 2 * 2);
      if (!Plan::WholeQueries) q = least(q, functor_.Queries - 1);
      float dots[2]{scores[i], scores[i + 1]};
      change(q, key, dots);
      scores[i] = dots[0];
      scores[i + 1] = dots[1];
    }
  }

  /// Says whether the tile is plain: it then keeps its dot products, which still lack the Scale.
  INGOT_DEVICE bool score(Scores& scores, int first_key) const {
    const bool plain =
        F::ScaleOnly || (Plan::Terms ? span_.is_ordinary()
                                     : Plan::Spans && span_.is_plain(first_key, Plan::TileKeys));
    if (!plain) {
      change_pairs(scores, first_key,
                   [&](int q, int key, auto& dots) { functor_.score(batch_, q, key, dots); });
    } else if constexpr (has_bias_v<F>) {
      change_pairs(scores, first_key,
                   [&](int q, int key, auto& dots) { functor_.add_bias(batch_, q, key, dots); });
    }
    if (touches_edge(first_key)) hide(scores, first_key);
    return plain;
  }

  INGOT_DEVICE bool touches_edge(int first_key) const {
    const int end = first_key + Plan::TileKeys;
    if constexpr (Plan::Spans) return end > span_.end;
    if constexpr (Limited)
      return first_key < range_.first(first_query_ + 15) || end > range_.end(first_query_);
    return (LastTileKeys < Plan::TileKeys && end > functor_.Keys) ||
           (Plan::CutsLow && first_key - (first_query_ + 15) < F::BandLow) ||
           (Plan::CutsHigh && end - first_query_ > F::BandHigh);
  }

  INGOT_DEVICE void hide(Scores& scores, int first_key) const {
    const int key = first_key + first_column();
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int low = (Limited ? range_.first(query(half)) : query(half) + F::BandLow) - key;
      const int high = (Plan::Spans ? span_.end : range_.end(query(half))) - key;
      INGOT_UNROLL
      for (int i = 0; i < RowScores; ++i) {
        const int group = i / 2 * 8, column = group + i % 2;
        const bool may_end = Limited || Plan::Spans || Plan::CutsHigh || group + 8 > LastTileKeys;
        if (((Limited || Plan::CutsLow) && column < low) || (may_end && column >= high)) {
          scores[place(half, i)] = -INFINITY;
        }
      }
    }
  }

  const F& functor_;
  KeyRange<F> range_;
  int batch_, first_query_;
  KeySpan span_;
  float level_[2], total_[2], decay_[2];
  float shift_[2];  ///< After a survey: what divides by the total, in the exponent.
};

}  // namespace ingot::rt::hopper
