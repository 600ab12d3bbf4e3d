// The configuration of the sm_90 attention, and the sizes and schedule that follow from it.
#pragma once

#include "runtime/cuda/banded_order.cuh"
#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/tensor_map.cuh"
#include "runtime/key_range.h"

namespace ingot::rt {

struct AttentionWgmmaConfig {
  int consumers = 2;    ///< Warpgroups of 64 queries each, 1 to 3.
  int tile_keys = 128;  ///< A multiple of 16, to 256.
  int stages = 2;       ///< Tiles of K in shared memory, and as many of V.
  int blocks = 0;       ///< The size of the persistent grid, or 0 for as many as the GPU holds.
  bool chains = false;  ///< A job's first scores are computed with the last results before them.
  /// Two consumers have the same queries, and every other tile of keys. A block has one job.
  bool deals_keys = false;
  /// Unless zero, all the tiles of a rounded softmax, whose weights then wait in shared memory for
  /// their totals and need not be computed twice.
  int kept_tiles = 0;
};

namespace hopper {

template <class F, AttentionWgmmaConfig Config>
struct AttentionPlan {
  using Functor = F;
  static constexpr int Consumers = Config.consumers, Stages = Config.stages;
  /// The consumers that have the same queries, and those that have the same keys.
  static constexpr int Hands = Config.deals_keys ? 2 : 1, Sharers = Consumers / Hands;
  static constexpr int TileQueries = 64 * Sharers, TileKeys = Config.tile_keys;
  static constexpr bool OneTile = FixedKeys<F>::template Fit<TileKeys>;
  static constexpr bool WholeQueries = comes_in_v<F, TileQueries>;
  static constexpr bool Surveys = rounds_weights_v<F> && !OneTile;
  static constexpr bool Keeps = Surveys && Config.kept_tiles > 0;
  using Range = KeyRange<F>;
  static constexpr bool CutsLow = Range::CutsLow, CutsHigh = Range::CutsHigh;
  static constexpr bool Spans = has_spans_v<F>, Terms = Spans && !spans_vary_v<F>;
  /// Whether later queries are likely to see more keys.
  static constexpr bool Tapers = CutsHigh || spans_vary_v<F>;
  static constexpr bool Chains = Config.chains;
  /// Whether V's columns come in an order that gives each thread eight neighbouring results.
  static constexpr bool ShufflesValues = false;
  static_assert(!Spans || !(Range::Limited || CutsLow || CutsHigh));
  static_assert(!Chains || !Surveys);
  static_assert(Hands == 1 ||
                (Consumers == 2 && Stages % 2 == 0 && !Chains && !OneTile && !rounds_weights_v<F>));

  /// A tile lies in shared memory as panels of 64 columns, one after the other. Narrow heads have
  /// one of 32.
  static constexpr int LineBytes =
      greatest(F::Depth, F::ValueDepth) <= 32 ? RowBytes / 2 : RowBytes;
  static constexpr int Panels = divide_up(F::Depth, 64), ValuePanels = divide_up(F::ValueDepth, 64);
  static constexpr int ValueWidth = divide_up(F::ValueDepth, 16) * 16;
  static constexpr int QueryPanelBytes = TileQueries * LineBytes,
                       KeyPanelBytes = TileKeys * LineBytes;
  static constexpr int BytesQ = Panels * QueryPanelBytes, BytesK = Panels * KeyPanelBytes,
                       BytesV = ValuePanels * KeyPanelBytes;

  // Shared memory: the stages of K, of V and of Q, a second hand's results, kept weights, the
  // mask's terms for each K, the barriers, and a span for each Q. A second Q, where there is room,
  // lets the next job load during this one.
  static constexpr int OffsetV = Stages * BytesK, OffsetQ = OffsetV + Stages * BytesV;
  static constexpr int BarrierBytes = 2 * Ring<Stages>::BarrierBytes + Ring<2>::BarrierBytes;
  static constexpr int TermBytes = Terms ? Stages * TileKeys * sizeof(float) : 0;
  static constexpr int TailBytes = TermBytes + BarrierBytes + 2 * sizeof(KeySpan);
  /// Each row of a kept tile has its weights in 16 bits, and the level that they are relative to.
  static constexpr int KeptTileBytes = TileQueries * (2 * TileKeys + 4);
  static constexpr int KeptBytes = Keeps ? Config.kept_tiles * KeptTileBytes : 0;
  static constexpr int QueryStages =
      Hands == 1 && OffsetQ + 2 * BytesQ + KeptBytes + TailBytes <= MaxSharedBytes ? 2 : 1;
  static constexpr int HandOffset = OffsetQ + QueryStages * BytesQ;
  static constexpr int KeptOffset =
      HandOffset + (Hands - 1) * WarpgroupThreads * (ValueWidth / 2 + 4) * 4;
  static constexpr int TermOffset = KeptOffset + KeptBytes, RingOffset = TermOffset + TermBytes;
  static constexpr int SharedBytes = TermOffset + TailBytes;

  /// Scores, weights and results. A job of one tile by itself never has scores and results
  /// together.
  static constexpr int TileRegisters = !OneTile || Chains
                                           ? TileKeys / 2 + TileKeys / 4 + ValueWidth / 2
                                           : greatest(TileKeys / 2, TileKeys / 4 + ValueWidth / 2);
  using Block = Roles<Consumers, false, TileRegisters + 40, SharedBytes>;

  static_assert(is_half_v<typename F::Element> && Panels <= 4 && ValuePanels <= 4);
  static_assert(TileKeys % 16 == 0 && TileKeys <= 256 && Stages >= 1);
  static_assert(TileRegisters + 24 <= Block::ConsumerRegisters, "the tile is too large");

  static INGOT_FN int query_tiles(const F& functor) {
    return divide_up(functor.Queries, TileQueries);
  }

  /// A tile of queries, and the keys that it sees: at least one tile, even if all are hidden.
  struct Job {
    int batch, query, key, tiles;
    KeySpan span{};

    /// Whether the tile's dot products start from the mask's terms, and not from zero.
    INGOT_DEVICE bool has_terms(int first_key) const {
      return Terms && span.is_ordinary() && least(first_key + TileKeys, span.end) > span.plain;
    }
  };

  /// A block's jobs, one after another.
  class Schedule {
   public:
    INGOT_DEVICE Schedule(const F& functor, Range range, int batch)
        : functor_(functor), range_(range), batch_(batch) {}

    INGOT_DEVICE bool has_more() const { return index() < batch_ * query_tiles(functor_); }

    /// Of the next job, if there is one. It reads memory, so it comes after await_previous().
    INGOT_DEVICE KeySpan load_span() const {
      if constexpr (Spans) {
        if (!has_more()) return {};
        const GridCell cell = next_cell();
        return span_of_tile<TileQueries>(functor_, cell.row, query_of(cell));
      } else {
        return {};
      }
    }

    INGOT_DEVICE Job take(KeySpan span) {
      const GridCell cell = next_cell();
      ++round_;
      return job_at(cell.row, query_of(cell), span);
    }

   private:
    /// Odd rounds deal backwards, which evens out jobs of falling length.
    INGOT_DEVICE int index() const {
      return round_ * gridDim.x +
             (Tapers && round_ % 2 == 1 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }

    /// Under a causal band, the longest jobs of several heads come first.
    INGOT_DEVICE GridCell next_cell() const {
      const unsigned tiles = query_tiles(functor_);
      const unsigned turn = at_turn(functor_, index(), batch_ * tiles);
      if constexpr (shared_v<F>) {
        return {int(turn / tiles), int(turn % tiles)};
      } else {
        return banded_cell<divide_up(F::Queries, TileQueries), Tapers ? 32 : 1>(turn, batch_);
      }
    }

    INGOT_DEVICE int query_of(GridCell cell) const {
      return (query_tiles(functor_) - 1 - cell.column) * TileQueries;
    }

    INGOT_DEVICE Job job_at(int batch, int query, KeySpan span) const {
      if constexpr (Spans) {
        const int key = OneTile ? 0 : span.first / TileKeys * TileKeys;
        return {batch, query, key, OneTile ? 1 : divide_up(span.end - key, TileKeys), span};
      }
      if constexpr (Range::Limited) {
        // The last tile ends with the last key, so no unwritten row is ever loaded. The first may
        // then start before key 0, where the copy engine gives zeros.
        const int end = range_.end(least(query + TileQueries, functor_.Queries) - 1);
        const int tiles = OneTile ? 1 : greatest(divide_up(end - range_.first(query), TileKeys), 1);
        return {batch, query, end - tiles * TileKeys, tiles};
      }
      const int key_tiles = divide_up(functor_.Keys, TileKeys);
      int begin = 0, end = key_tiles;
      if constexpr (CutsLow)
        begin = least(greatest(query + F::BandLow, 0) / TileKeys, key_tiles - 1);
      if constexpr (CutsHigh) {
        const int last_query = least(query + TileQueries, functor_.Queries) - 1;
        end = greatest(divide_up(least(last_query + F::BandHigh, functor_.Keys), TileKeys),
                       begin + 1);
      }
      return {batch, query, begin * TileKeys, OneTile ? 1 : end - begin};
    }

    const F& functor_;
    Range range_;
    int batch_, round_ = 0;
  };

  static INGOT_DEVICE uint32_t memory() { return shared_address(shared_memory()); }

  struct Rings {
    Ring<Stages> k{memory() + RingOffset};
    Ring<Stages> v{memory() + RingOffset + Ring<Stages>::BarrierBytes};
    Ring<QueryStages> q{memory() + RingOffset + 2 * Ring<Stages>::BarrierBytes};

    INGOT_DEVICE uint32_t buffer_k() const { return memory() + k.stage * BytesK; }
    INGOT_DEVICE uint32_t buffer_v() const { return memory() + OffsetV + v.stage * BytesV; }
    INGOT_DEVICE uint32_t buffer_q() const { return memory() + OffsetQ + q.stage * BytesQ; }
    INGOT_DEVICE float* terms() const {
      return reinterpret_cast<float*>(shared_memory() + TermOffset) + k.stage * TileKeys;
    }
    /// It comes with the queries, so that no consumer waits for global memory.
    INGOT_DEVICE KeySpan& span() const {
      return reinterpret_cast<KeySpan*>(shared_memory() + RingOffset + BarrierBytes)[q.stage];
    }
  };
};

}  // namespace hopper
}  // namespace ingot::rt
