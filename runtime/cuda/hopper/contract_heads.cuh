// The epilogue of a tile that holds whole heads of one sequence. See "Whole heads" in
// docs/kernels.md.
#pragma once

#include "runtime/cuda/hopper/attention_softmax.cuh"
#include "runtime/cuda/hopper/attention_weights.cuh"
#include "runtime/cuda/hopper/contract_epilogue.cuh"

namespace ingot::rt::hopper {

/// A product's functor, as the softmax sees it.
template <class F>
struct HeadsFunctor : F::Heads {
  const F& product;

  INGOT_METHOD void score(int b, int q, int key, float (&dots)[2]) const {
    product.score(b, q, key, dots);
  }
  INGOT_METHOD void add_bias(int b, int q, int key, float (&dots)[2]) const
    requires has_bias_v<F>
  {
    product.add_bias(b, q, key, dots);
  }
  INGOT_METHOD void finish(int b, int q, int d, const float (&values)[8]) const {
    product.finish_head(b, q, d, values);
  }
};

/// What RunningSoftmax needs of a plan, for one tile of keys.
template <class F>
struct HeadsPlan {
  using Functor = HeadsFunctor<F>;
  static constexpr int TileKeys = divide_up(Functor::Keys, 16) * 16, ValueWidth = Functor::Depth;
  static constexpr bool WholeQueries = Functor::Queries % 64 == 0;
  static constexpr bool Surveys = false, Keeps = false, ShufflesValues = true;
  static constexpr bool CutsLow = KeyRange<Functor>::CutsLow,
                        CutsHigh = KeyRange<Functor>::CutsHigh;
  static constexpr bool Spans = has_spans_v<F>, Terms = Spans && !spans_vary_v<F>;

  struct Job {
    int batch, query;
    KeySpan span;
  };
};

/// Rounds the tile's results. The queries stay in registers, and the keys and values go to shared
/// memory. Then it attends with one unit after another: a slab of one head's queries.
template <class Plan>
class WholeHeadsEpilogue {
 public:
  using F = typename Plan::Functor;

  /// `warp` counts among all the consumers'.
  INGOT_DEVICE WholeHeadsEpilogue(const F& functor, typename Plan::Tile tile, int warp)
      : functor_(functor), tile_(tile), consumer_(warp / 4), warp_(warp % 4) {}

  INGOT_DEVICE void settle_rows() const {}

  INGOT_DEVICE void finish(const float (&sums)[Plan::Slabs][Plan::TileN / 2],
                           Boxes<Plan>& /*none*/) const {
    const KeySpan span = span_of(0);
    Queries queries[Units];
    sync_consumer();
    stage(sums, queries);
    fence_async_proxy();
    sync_consumer();
    // The second block of a cluster may lie beyond the last sequence.
    if (Plan::ClusterM == 1 || sequence() * Heads::Queries < functor_.M) attend(queries, span);
  }

 private:
  using Heads = typename F::Heads;
  using Element = typename F::Element;
  using Strip = typename Plan::Epilogue;
  using Attention = HeadsPlan<F>;
  using Softmax = RunningSoftmax<Attention>;
  using Scores = typename Softmax::Scores;
  using Queries = uint32_t[Heads::Depth / 4];

  static constexpr int LineBytes = 2 * Heads::Depth, HeadBytes = Plan::TileM * LineBytes;
  static constexpr int TileHeads = Plan::TileN / 3 / Heads::Depth, HeadBlocks = Heads::Depth / 32;
  static constexpr int Units = TileHeads * Plan::Slabs;
  static constexpr int TileKeys = Attention::TileKeys;
  using Lines = SwizzledRows<LineBytes>;

  static_assert(Heads::Depth == 32 || Heads::Depth == 64);
  static_assert(Heads::Count % TileHeads == 0 && TileKeys <= Plan::TileM && F::Lanes == 8);

  INGOT_DEVICE int sequence() const { return unsigned(tile_.row) / Plan::TileM; }
  INGOT_DEVICE int batch_of(int unit) const {
    return sequence() * Heads::Count + unsigned(tile_.column) / (3 * Heads::Depth) +
           unsigned(unit) / Plan::Slabs;
  }
  static INGOT_DEVICE int query_of(int unit) { return unsigned(unit) % Plan::Slabs * 64; }

  /// Its values follow them.
  INGOT_DEVICE uint32_t keys_of(int unit) const {
    return Plan::heads_of(consumer_) + unsigned(unit) / Plan::Slabs * 2 * HeadBytes;
  }

  INGOT_DEVICE void sync_consumer() const {
    asm volatile("bar.sync %0, 128;" ::"r"(1 + consumer_) : "memory");
  }

  INGOT_DEVICE KeySpan span_of([[maybe_unused]] int unit) const {
    if constexpr (Attention::Spans) {
      const int last = unsigned(functor_.M) / Heads::Queries * Heads::Count - 1;
      const int batch = Plan::ClusterM == 1 ? batch_of(unit) : least(batch_of(unit), last);
      if constexpr (Attention::Terms) {
        return functor_.key_span(batch);
      } else {
        return functor_.key_span(batch, query_of(unit) / SpanQueries);
      }
    } else {
      return {};
    }
  }

  /// Q, K and V all keep the order of the sums. A dot product does not mind, and each thread gets
  /// eight neighbours of the results. Values beyond the sequence become zeros, as they may be NaN.
  INGOT_DEVICE void stage(const float (&sums)[Plan::Slabs][Plan::TileN / 2],
                          Queries (&queries)[Units]) const {
    const auto strip = [&](int slab, int block) {
      const int first = sequence() * Heads::Queries;
      Strip own(functor_, 0, first + slab * 64 + warp_ * 16, Plan::column_of(tile_, 32 * block));
      own.rows = least(first + Heads::Queries, functor_.M);
      return own;
    };
    typename Strip::Fetched fetched[Plan::Slabs];
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) fetched[slab] = strip(slab, 0).fetch(0);
    INGOT_UNROLL
    for (int block = 0; block < Strip::Blocks; ++block) {
      const int part = block / (TileHeads * HeadBlocks), head = block / HeadBlocks % TileHeads;
      INGOT_UNROLL
      for (int slab = 0; slab < Plan::Slabs; ++slab) {
        const auto own = fetched[slab];
        if (block + 1 < Strip::Blocks) fetched[slab] = strip(slab, block + 1).fetch(0);
        Packet<Element, 8> results[2];
        strip(slab, block)
            .template finish<true>(0, sums[slab] + block * 16, own, {},
                                   [&](int half) { return &results[half][0]; });
        INGOT_UNROLL
        for (int half = 0; half < 2; ++half) {
          auto pairs = bit_cast<Packet<uint32_t, 4>>(results[half]);
          const int row = slab * 64 + warp_ * 16 + half * 8;
          if (part == 0) {
            uint32_t* const to = queries[head * Plan::Slabs + slab] + block % HeadBlocks * 8;
            INGOT_LANES(4) to[2 * lane + half] = pairs[lane];
            continue;
          }
          if (part == 2 && slab * 64 + 64 > Heads::Keys && row + lane_in_warp() / 4 >= Heads::Keys)
            pairs = {};
          store_rows(keys_of(head * Plan::Slabs) + (part - 1) * HeadBytes, row, block % HeadBlocks,
                     pairs);
        }
      }
    }
  }

  /// Eight rows of a block of 32 columns.
  static INGOT_DEVICE void store_rows(uint32_t tile, int row, int block,
                                      Packet<uint32_t, 4> pairs) {
    const unsigned plain = lane_in_warp() % 8 * LineBytes + block * 64 + lane_in_warp() / 8 * 16;
    const unsigned swizzled = plain ^ (plain / 128 % (LineBytes / 16) * 16);
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     tile + row * LineBytes + swizzled),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }

  /// Each wait may be behind another consumer's products, so a unit's results and the next one's
  /// scores share one. None is left for the next round: ptxas would let the loop's copies overwrite
  /// queries that the tensor cores have yet to read.
  INGOT_DEVICE void attend(Queries (&queries)[Units], KeySpan next) const {
    const HeadsFunctor<F> attention{{}, functor_};
    Scores scores;
    typename Attention::Job job = start_unit(0, next, scores, queries[0]);
    await_scores(scores, queries[0]);
    INGOT_NO_UNROLL
    for (int unit = 0; unit < Units; ++unit) {
      Softmax softmax(attention, KeyRange<HeadsFunctor<F>>(), job, warp_);
      softmax.template weigh<true>(scores, 0);
      uint32_t weights[TileKeys / 4];
      round_weights<Element>(scores, weights);
      INGOT_UNROLL
      for (int later = 1; later < Units; ++later) {
        INGOT_LANES(Heads::Depth / 4) queries[later - 1][lane] = queries[later][lane];
      }
      typename Softmax::Results results = {};
      const auto weigh_values = [&] {
        start_weighted_sums<Element>(results, weights,
                                     Lines::at(keys_of(unit) + HeadBytes, HeadBytes));
        await_scores(scores, queries[0]);
        pin(results);
        pin(weights);
        softmax.finish(results);
        sync_warp();
      };
      if (unit + 1 == Units) return weigh_values();
      job = start_unit(unit + 1, next, scores, queries[0]);
      weigh_values();
    }
  }

  /// Starts its scores, and the load of the `next` unit's span.
  INGOT_DEVICE auto start_unit(int unit, KeySpan& next, Scores& scores, Queries& queries) const {
    const typename Attention::Job job{batch_of(unit), query_of(unit), agreed(next)};
    next = span_of(least(unit + 1, Units - 1));
    // The tensor cores add the dot products to a mask's terms. Each branch has its own products, so
    // that no zeros are written.
    if constexpr (Attention::Terms) {
      if (job.span.is_ordinary() && job.span.end > job.span.plain) {
        INGOT_UNROLL
        for (int group = 0; group < TileKeys / 8; ++group) {
          const int key = least(8 * group + lane_in_warp() % 4 * 2, (Heads::Keys - 1) / 2 * 2);
          const auto pair = load_packet<2>(functor_.key_terms(job.batch) + key);
          INGOT_LANES(4) scores[4 * group + lane] = pair[lane % 2];
        }
        start_scores(scores, queries, unit);
        return job;
      }
    }
    INGOT_UNROLL
    for (float& score : scores) score = 0;
    start_scores(scores, queries, unit);
    return job;
  }

  static INGOT_DEVICE void await_scores(Scores& scores, Queries& queries) {
    await_wgmma<0>();
    pin(scores);
    pin(queries);
  }

  static INGOT_DEVICE KeySpan agreed(KeySpan span) {
    if constexpr (Attention::Terms) return {uniform(span.plain), uniform(span.end)};
    if constexpr (Attention::Spans)
      return {uniform(span.plain), uniform(span.end), uniform(span.plain_first), 0};
    return {};
  }

  INGOT_DEVICE void start_scores(Scores& scores, Queries& queries, int unit) const {
    const Lines keys = Lines::at(keys_of(unit));
    pin(scores);
    pin(queries);
    begin_wgmma();
    INGOT_UNROLL
    for (int slice = 0; slice < Heads::Depth / 16; ++slice) {
      Wgmma<TileKeys>::template multiply_held<Element, false>(scores, queries + 4 * slice,
                                                              keys + slice * SliceBytes);
    }
    commit_wgmma();
  }

  const F& functor_;
  typename Plan::Tile tile_;
  int consumer_, warp_;
};

}  // namespace ingot::rt::hopper
