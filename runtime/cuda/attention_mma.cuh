// Attention on mma.sync, one tile of keys at a time; the scores never leave the registers.
#pragma once

#include "runtime/cuda/attention_results.cuh"
#include "runtime/cuda/attention_strip.cuh"
#include "runtime/cuda/tile_copy.cuh"

namespace ingot::rt {

struct AttentionMmaConfig {
  int warps = 4;       ///< In each group.
  int tile_keys = 64;  ///< A multiple of 16.
  int key_splits = 1;  ///< Groups of warps, which share the queries and take alternate tiles.
  int strips = 1;      ///< Of 16 queries, for each warp. Two halve the reads of shared memory.
  int stages = 2;      ///< With 1, values load during the scores, and keys during the values.
};

namespace portable {

/// In each round the block loads one tile of keys for each group, while it works on the last ones.
template <class F, int Warps, int TileKeys, int Splits, int Strips, int MaxStages>
struct MmaAttention {
  using Element = typename F::Element;
  using Softmax = OnlineSoftmax<F>;
  using Range = KeyRange<F>;
  static constexpr int Threads = 32 * Warps * Splits, WarpQueries = 16 * Strips;
  static constexpr int TileQueries = WarpQueries * Warps, RoundKeys = TileKeys * Splits;
  static constexpr bool WholeQueries = comes_in_v<F, TileQueries>;
  static constexpr bool WholeRounds = FixedKeys<F>::Grain % RoundKeys == 0;
  using TileQ = PaddedTile<TileQueries, F::Depth>;
  using TileK = PaddedTile<RoundKeys, F::Depth>;
  using TileV = PaddedTile<RoundKeys, F::ValueDepth>;
  static constexpr bool OneRound = FixedKeys<F>::template Fit<RoundKeys>;
  /// Turing's copies wait in registers, which hold one tile.
  static constexpr int Stages = OneRound || Turing ? 1 : MaxStages;
  /// How many rounds ahead the values are requested. The keys are one more ahead.
  static constexpr int Lead = OneRound && !Turing ? 1 : Stages - 1;
  static constexpr int StageBytes = TileK::Bytes + TileV::Bytes;
  static constexpr bool QueriesInRegisters =
      !OneRound && Strips * (F::Depth + F::ValueDepth) <= (Turing ? 128 : 256);
  /// The second stage then takes the queries' place, so that two large blocks fit in 100 KB.
  static constexpr bool Overlays = QueriesInRegisters && Strips > 1 && Stages > 1;
  static constexpr int QueryBytes =
      Overlays && StageBytes > TileQ::Bytes ? StageBytes : TileQ::Bytes;
  static constexpr int TileBytes = QueryBytes + (Overlays ? 1 : Stages) * StageBytes;
  using Strip = AttentionStrip<F, TileKeys, TileQ::Steps, 2 * TileV::Steps, OneRound>;
  using Staged = StagedResults<F>;
  using Scores = typename Strip::Scores;
  using Weights = typename Strip::Weights;
  /// Groups of eight columns of the result.
  static constexpr int Across = Staged::Across;
  static constexpr int WarpResultBytes = Splits > 1 ? (Across + 1) * 32 * 16 : Staged::Bytes;
  static constexpr int ResultBytes = Warps * Splits * WarpResultBytes;
  static constexpr bool Rounds = rounds_weights_v<F>;
  /// Where groups that round their weights tell each other their rows' peaks and totals.
  static constexpr int StatesOffset = TileBytes > ResultBytes ? TileBytes : ResultBytes;
  static constexpr int SharedBytes = StatesOffset + (Rounds && Splits > 1 ? Threads * 16 : 0);
  static constexpr bool HasEdges =
      Range::Limited || Range::CutsLow || Range::CutsHigh || FixedKeys<F>::Grain % TileKeys != 0;
  /// Whether a warp passes over tiles that are hidden from it. Large warps lack the registers.
  static constexpr bool Skips = Strips == 1 && (HasEdges || !WholeRounds || !WholeQueries);
  static_assert(Splits == 1 || Strips == 1);
  static_assert(is_half_v<Element> && TileKeys % 16 == 0 && Threads <= 1024 && MaxStages <= 2);

  static INGOT_FN int query_tiles(const F& f) {
    return (f.Queries + TileQueries - 1) / TileQueries;
  }
  static INGOT_FN int blocks(const F& f) { return f.Batch * query_tiles(f); }

  // Under a causal band the last queries have the most keys, so they start first. A large grid
  // keeps each head's blocks together instead, for the cache.
  static INGOT_DEVICE bool has_heads_first(const F& f) {
    return (Range::CutsHigh || spans_vary_v<F>) && blocks(f) <= 1024;
  }

  const F& functor;
  int lane = thread_index() % 32, warp = thread_index() / 32 % Warps;
  int split = Splits > 1 ? thread_index() / 32 / Warps : 0;
  int b = has_heads_first(functor) ? block_x() % functor.Batch : block_x() / query_tiles(functor);
  int block_query =
      (query_tiles(functor) - 1 -
       (has_heads_first(functor) ? block_x() / functor.Batch : block_x() % query_tiles(functor))) *
      TileQueries;
  int warp_query = block_query + WarpQueries * warp;
  Range range{};
  int end = 0;
  KeySpan span{};
  Strip strips[Strips] = {};
  TileCopy<TileK, Threads> keys_copy = {};
  TileCopy<TileV, Threads> values_copy = {};

  INGOT_DEVICE void run() {
    if (skips_v<F> && b >= live_batch(functor, functor.Batch)) return;
    release_next();
    await_previous();
    range = key_range(functor);
    end = range.end(op_min(block_query + TileQueries, +functor.Queries) - 1);
    int first = range.first(block_query) / 2 * 2;
    if constexpr (has_spans_v<F>) {
      span = span_of_tile<TileQueries>(functor, b, block_query);
      first = span.first / RoundKeys * RoundKeys;
      end = span.end;
    }
    TileCopy<TileQ, Threads> queries_copy;
    queries_copy.start(shared_memory(),
                       TileQ::template source<WholeQueries, F::LayoutQ.row_stride>(
                           functor.Queries, block_query, functor.Queries,
                           [&](int q, int d) { return functor.address_q(b, q, d); }));
    queries_copy.land(shared_memory());
    pass_over_keys<true>(first);
    if constexpr (!Rounds || !OneRound) complete_totals();
    if constexpr (Rounds && !OneRound) {
      sync_block();
      pass_over_keys<false>(first);
    }
    if constexpr (Splits > 1) {
      merge_and_store();
    } else {
      sync_block();
      auto* staged = reinterpret_cast<float*>(shared_memory() + warp * Staged::Bytes);
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s)
        Staged::template finish<WholeQueries>(functor, strips[s], b, warp_query + 16 * s, staged);
    }
  }

  /// Each barrier says both that one tile has arrived, and that the other kind's last tile may be
  /// replaced.
  template <bool First>
  INGOT_DEVICE void pass_over_keys(int first) {
    constexpr bool Values = !Rounds || !First || OneRound;
    copy_keys(first, 0, true);
    if constexpr (Lead > 0) copy_values<Values>(first, 0, true);
    if constexpr (Overlays && First) {
      await_copies<1>();
      sync_block();
      take_queries();
      sync_block();
    }
    if constexpr (Lead > 0) copy_keys(first + RoundKeys, 1, has_round(first + RoundKeys));
    if constexpr (!Overlays || !First) await_keys(0);
    if constexpr (QueriesInRegisters && !Overlays && First) take_queries();
    INGOT_NO_UNROLL
    for (int round = first, stage = 0;; round += RoundKeys) {
      const int next_stage = Stages - 1 - stage, key = round + split * TileKeys;
      const bool more = has_round(round + RoundKeys);
      copy_values<Values>(round + Lead * RoundKeys, next_stage, Lead == 0 || more);
      const bool visible = !Skips || (warp_query < functor.Queries &&
                                      key < range.end(warp_query + WarpQueries - 1) &&
                                      key + TileKeys > range.first(warp_query));
      Scores scores[Strips] = {};
      const bool bare = Strip::MayBeBare && is_plain(key);
      if (visible) score(keys_of(stage), key, scores);
      if constexpr (Values) values_copy.land(values_of(stage));
      await_copies<2 * Lead>();
      sync_block();
      copy_keys(round + Stages * RoundKeys, stage, has_round(round + Stages * RoundKeys));
      if constexpr (Rounds && OneRound) {
        if (visible) weigh<true, false>(scores, bare, stage);
        complete_totals();
        if (visible) weigh<false, true>(scores, bare, stage);
      } else if (visible) {
        weigh<First, Values>(scores, bare, stage);
      }
      if (!more) break;
      stage = next_stage;
      await_keys(stage);
    }
  }

  template <bool First, bool Values>
  INGOT_DEVICE void weigh(Scores (&scores)[Strips], bool bare, int stage) {
    if constexpr (First) {
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s) strips[s].raise_peaks(scores[s], bare);
    }
    if (Strip::MayBeBare && !bare) {
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s) strips[s].subtract_peaks(scores[s]);
    }
    Weights weights[Strips];
    INGOT_UNROLL
    for (int s = 0; s < Strips; ++s)
      strips[s].template weigh<First>(functor, scores[s], bare, weights[s]);
    if constexpr (Values) add_values(values_of(stage), weights);
  }

  /// Over a row's lanes and, if its weights are to be rounded, over the groups.
  INGOT_DEVICE void complete_totals() {
    INGOT_UNROLL
    for (int i = 0; i < 2 * Strips; ++i) {
      float& total = strips[i / 2].totals[i % 2];
      total = lanes_sum<1, 4>(total);
    }
    if constexpr (Rounds && Splits > 1) {
      publish_state(StatesOffset);
      sync_block();
      float shares[Splits][2];
      join_states(StatesOffset, shares);
    }
  }

  static INGOT_DEVICE char* keys_of(int stage) {
    return shared_memory() + QueryBytes + stage * (Overlays ? -QueryBytes : StageBytes);
  }
  static INGOT_DEVICE char* values_of(int stage) { return keys_of(stage) + TileK::Bytes; }

  INGOT_DEVICE bool is_plain(int key) const {
    return has_spans_v<F> && span.is_plain(key, TileKeys);
  }
  INGOT_DEVICE bool has_round(int first) const { return !OneRound && first < end; }

  INGOT_DEVICE void await_keys(int stage) const {
    keys_copy.land(keys_of(stage));
    await_copies<2 * Lead>();
    sync_block();
  }

  template <class Tile, int64_t RowStride, class Address>
  INGOT_DEVICE auto rows_from(int first, Address address) const {
    constexpr bool Inside = !Range::Limited && !Range::CutsLow && WholeRounds;
    return Tile::template source<Inside, RowStride>(
        functor.Keys, Inside ? op_min(first, functor.Keys - RoundKeys) : first, end, address);
  }

  INGOT_DEVICE void copy_keys(int first, int stage, bool wanted) {
    const auto address = [&](int key, int d) { return functor.address_k(b, key, d); };
    if (!OneRound || wanted)
      keys_copy.start(keys_of(stage), rows_from<TileK, F::LayoutK.row_stride>(first, address),
                      wanted);
    commit_copies();
  }

  template <bool Values>
  INGOT_DEVICE void copy_values(int first, int stage, bool wanted) {
    const auto address = [&](int key, int d) { return functor.address_v(b, key, d); };
    if (Values && (!OneRound || wanted))
      values_copy.start(values_of(stage), rows_from<TileV, F::LayoutV.row_stride>(first, address),
                        wanted);
    commit_copies();
  }

  INGOT_DEVICE void load_queries(int step) {
    const char* row = shared_memory() + (WarpQueries * warp + lane % 16) * TileQ::Pitch;
    INGOT_UNROLL
    for (int s = 0; s < Strips; ++s)
      load_matrices(strips[s].queries[step],
                    row + 16 * s * TileQ::Pitch + lane / 16 * 16 + 32 * step);
  }

  INGOT_DEVICE void take_queries() {
    INGOT_UNROLL
    for (int step = 0; step < TileQ::Steps; ++step) load_queries(step);
  }

  /// Adds `left(s)` times `Count` blocks of 16 columns, `pitch` bytes apart, to `sums(s)`. Each
  /// strip takes a run of them, since the tensor cores draw less power while the first operand
  /// stays.
  template <int Count, bool Transposed>
  static INGOT_DEVICE void multiply(auto sums, auto left, const char* right, int pitch) {
    constexpr int Run = Strips > 1 && Count % 4 == 0 ? 4 : 1;
    INGOT_UNROLL
    for (int first = 0; first < Count; first += Run) {
      uint32_t blocks[Run][4];
      INGOT_UNROLL
      for (int i = 0; i < Run; ++i)
        load_matrices<Transposed>(blocks[i], right + (first + i) * pitch);
      INGOT_UNROLL
      for (int t = 0; t < Strips * 2 * Run; ++t) {
        const int s = t / (2 * Run), j = t % (2 * Run);
        mma<Element>(sums(s)[2 * first + j], left(s), blocks[j / 2][j % 2 * 2],
                     blocks[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  INGOT_DEVICE void score(const char* tile, int key, Scores (&scores)[Strips]) {
    const char* rows =
        tile + (split * TileKeys + lane / 16 * 8 + lane % 8) * TileK::Pitch + lane / 8 % 2 * 16;
    INGOT_UNROLL
    for (int step = 0; step < TileQ::Steps; ++step) {
      if constexpr (!QueriesInRegisters) load_queries(step);
      multiply<TileKeys / 16, false>([&](int s) -> auto& { return scores[s]; },
                                     [&](int s) -> auto& { return strips[s].queries[step]; },
                                     rows + 32 * step, 16 * TileK::Pitch);
    }
    if (!is_plain(key)) {
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s)
        Strip::template apply_score<false>(functor, b, warp_query + 16 * s, key, scores[s]);
    } else {
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s)
        Strip::template apply_score<true>(functor, b, warp_query + 16 * s, key, scores[s]);
      INGOT_UNROLL
      for (int i = 0; i < (Strip::MayBeBare ? 0 : Strips * TileKeys / 2); ++i)
        scores[i / (TileKeys / 2)][i / 4 % (TileKeys / 8)][i % 4] *= F::Scale;
    }
    if (HasEdges && (key < range.first(warp_query + WarpQueries - 1) ||
                     key + TileKeys > range.end(warp_query))) {
      INGOT_UNROLL
      for (int s = 0; s < Strips; ++s)
        Strip::hide_outside_band(range, warp_query + 16 * s, key, scores[s]);
    }
  }

  INGOT_DEVICE void add_values(const char* tile, const Weights (&weights)[Strips]) {
    const char* rows = tile + (split * TileKeys + lane % 16) * TileV::Pitch + lane / 16 * 16;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 16; ++i) {
      multiply<TileV::Steps, true>([&](int s) -> auto& { return strips[s].sums; },
                                   [&](int s) -> auto& { return weights[s][i]; },
                                   rows + 16 * i * TileV::Pitch, 32);
    }
  }

  INGOT_DEVICE void store_merged(int j, const float (&values)[4]) const {
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      const int q = warp_query + lane / 4 + 8 * h;
      const float factor = strips[0].normaliser(h);
      const float pair[2] = {values[2 * h] * factor, values[2 * h + 1] * factor};
      if (WholeQueries || q < functor.Queries) {
        functor.finish(b, q, 8 * j + lane % 4 * 2, pair);
      }
    }
  }

  /// Where this lane's counterpart in group `owner` leaves four floats.
  INGOT_DEVICE float* slot(int offset, int owner) const {
    return reinterpret_cast<float*>(shared_memory() + offset) +
           4 * ((owner * Warps + warp) * 32 + lane);
  }
  static INGOT_FN constexpr int columns_offset(int j) { return j * Threads * 16; }

  INGOT_DEVICE void publish_state(int offset) const {
    const Strip& own = strips[0];
    store_packet(slot(offset, split),
                 Packet<float, 4>{{own.peaks[0], own.peaks[1], own.totals[0], own.totals[1]}});
  }

  /// Takes the peaks and totals of all groups together, and gives the factor for each one's sums.
  INGOT_DEVICE void join_states(int offset, float (&shares)[Splits][2]) {
    Packet<float, 4> states[Splits];
    INGOT_UNROLL
    for (int owner = 0; owner < Splits; ++owner)
      states[owner] = load_packet<4>(slot(offset, owner));
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      float highest = Softmax::Hidden, total = 0.0F;
      INGOT_UNROLL
      for (const auto& state : states) highest = fmaxf(highest, state[h]);
      INGOT_UNROLL
      for (int owner = 0; owner < Splits; ++owner) {
        shares[owner][h] = Softmax::weight(states[owner][h], Softmax::origin(highest));
        total = fmaf(shares[owner][h], states[owner][2 + h], total);
      }
      strips[0].peaks[h] = highest;
      strips[0].totals[h] = total;
    }
  }

  /// Every group publishes its sums, then finishes a share of the columns.
  INGOT_DEVICE void merge_and_store() {
    sync_block();
    INGOT_UNROLL
    for (int j = 0; j < Across; ++j)
      store_packet(slot(columns_offset(j), split), narrow<float>(strips[0].sums[j]));
    if constexpr (!Rounds) publish_state(columns_offset(Across));
    sync_block();
    float shares[Splits][2];
    if constexpr (!Rounds) join_states(columns_offset(Across), shares);
    INGOT_UNROLL
    for (int base = 0; base < Across; base += Splits) {
      if (Across % Splits != 0 && base + split >= Across) break;
      float merged[4] = {};
      INGOT_UNROLL
      for (int owner = 0; owner < Splits; ++owner) {
        const auto values = load_packet<4>(slot(columns_offset(base + split), owner));
        INGOT_UNROLL
        for (int i = 0; i < 4; ++i)
          merged[i] = fmaf(Rounds ? 1 : shares[owner][i / 2], values[i], merged[i]);
      }
      store_merged(base + split, merged);
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, 1)
void attention_mma(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, AttentionMmaConfig Config>
void launch_attention_mma(const F& functor, const Context& context) {
  using Kernel = portable::MmaAttention<F, Config.warps, Config.tile_keys, Config.key_splits,
                                        Config.strips, Config.stages>;
  launch(portable::attention_mma<Kernel, F>,
         {.blocks_x = static_cast<unsigned>(Kernel::blocks(functor)),
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes,
          .most_in_one_place = Kernel::SharedBytes > 48 << 10 ? 1 : 2},
         context, functor);
}

}  // namespace ingot::rt
