// Attention on mma.sync, one tile of keys at a time; the scores never leave the registers.
#pragma once

#include "runtime/cuda/online_softmax.cuh"

namespace ingot::rt {

struct AttentionMmaConfig {
  int warps = 4;       ///< In each group; a warp has 16 queries.
  int tile_keys = 64;  ///< A multiple of 16.
  int key_splits = 1;  ///< Groups of warps, which share the queries and take alternate tiles.
};

namespace portable {

/// Rows of 16-bit values in shared memory, padded with zeros to a multiple of 16. One more packet
/// between rows spreads ldmatrix over all banks.
template <int Rows, int Depth>
struct PaddedTile {
  static constexpr int Steps = (Depth + 15) / 16;
  static constexpr int Pitch = Steps * 32 + 16;
  static constexpr int Bytes = Rows * Pitch;

  /// Copies rows [first, first + Rows) of `Total` through address(row, d). Unless the caller knows
  /// that they all lie `Inside`, those from `end` on are zeros.
  template <int Threads, int Total, bool Inside, class Address>
  static INGOT_DEVICE void copy(char* tile, int first, int end, Address address) {
    constexpr int Packets = 2 * Steps, Count = Rows * Packets;
    constexpr bool WholeRows = Threads % Packets == 0;
    INGOT_UNROLL
    for (int base = 0; base < Count; base += Threads) {
      const int index = base + thread_index();
      const int row = WholeRows ? base / Packets + thread_index() / Packets : index / Packets;
      const int d = (WholeRows ? thread_index() : index) % Packets * 8;
      if (base + Threads > Count && index >= Count) break;
      const bool present = (Inside || first + row < end) && (Depth % 16 == 0 || d < Depth);
      const auto* from = address(Inside ? first + row : op_min(first + row, Total - 1),
                                 Depth % 16 == 0 ? d : op_min(d, Depth - 8));
      copy_async(tile + row * Pitch + 2 * d, from, present);
    }
  }
};

/// In each round the block loads one tile of keys for each group, while it works on the last ones.
template <class F, int Warps, int TileKeys, int Splits>
struct MmaAttention {
  using Element = typename F::Element;
  using Softmax = OnlineSoftmax<F>;
  using Range = KeyRange<F>;
  static constexpr int Threads = 32 * Warps * Splits;
  static constexpr int TileQueries = 16 * Warps, RoundKeys = TileKeys * Splits;
  static constexpr int QueryTiles = (F::Queries + TileQueries - 1) / TileQueries;
  static constexpr int Blocks = F::Batch * QueryTiles;
  using TileQ = PaddedTile<TileQueries, F::Depth>;
  using TileK = PaddedTile<RoundKeys, F::Depth>;
  using TileV = PaddedTile<RoundKeys, F::ValueDepth>;
  static constexpr int Stages = F::Keys <= RoundKeys ? 1 : 2;
  static constexpr int StageBytes = TileK::Bytes + TileV::Bytes;
  static constexpr int TileBytes = TileQ::Bytes + Stages * StageBytes;
  static constexpr int Strips = F::ValueDepth / 8;
  static constexpr int MergeBytes = Splits > 1 ? (Strips + 1) * Threads * 16 : 0;
  static constexpr int SharedBytes = TileBytes > MergeBytes ? TileBytes : MergeBytes;
  static constexpr bool QueriesInRegisters = Stages > 1 && F::Depth + F::ValueDepth <= 256;
  static constexpr bool HasEdges =
      Range::Limited || Range::CutsLow || Range::CutsHigh || F::Keys % TileKeys != 0;
  static constexpr bool Rounds = rounds_weights_v<F>;
  static_assert(!Rounds || Splits == 1);
  static_assert(is_half_v<Element> && TileKeys % 16 == 0 && Threads <= 1024);

  // Under a causal band the last queries have the most keys, so they start first. A large grid
  // keeps each head's blocks together instead, for the cache.
  static constexpr bool HeadsFirst = Range::CutsHigh && Blocks <= 1024;

  const F& functor;
  int lane = thread_index() % 32, warp = thread_index() / 32 % Warps;
  int split = Splits > 1 ? thread_index() / 32 / Warps : 0;
  int b = HeadsFirst ? block_x() % F::Batch : block_x() / QueryTiles;
  int block_query =
      (QueryTiles - 1 - (HeadsFirst ? block_x() / F::Batch : block_x() % QueryTiles)) * TileQueries;
  int warp_query = block_query + 16 * warp;
  Range range{};
  int end = 0;
  uint32_t queries[TileQ::Steps][4] = {};
  // Index h stands for row lane / 4 + 8h. A total covers only this lane's columns.
  float peaks[2] = {Softmax::Hidden, Softmax::Hidden}, totals[2] = {};
  float sums[2 * TileV::Steps][4] = {};

  INGOT_DEVICE void run() {
    release_next();
    await_previous();
    range = key_range(functor);
    end = range.end(op_min(block_query + TileQueries, +F::Queries) - 1);
    const int first = range.first(block_query) / 2 * 2;
    TileQ::template copy<Threads, F::Queries, F::Queries % TileQueries == 0>(
        shared_memory(), block_query, F::Queries,
        [&](int q, int d) { return functor.address_q(b, q, d); });
    pass_over_keys<true>(first);
    INGOT_UNROLL
    for (float& total : totals) total = lanes_sum<1, 4>(total);
    if constexpr (Rounds) pass_over_keys<false>(first);
    if constexpr (Splits > 1) {
      merge_and_store();
    } else {
      const float factors[2] = {Rounds ? 1 : Softmax::normaliser(totals[0]),
                                Rounds ? 1 : Softmax::normaliser(totals[1])};
      INGOT_UNROLL
      for (int strip = 0; strip < Strips; ++strip) store(strip, sums[strip], factors);
    }
  }

  /// If the weights are rounded, the first pass only finds each row's peak and total.
  template <bool First>
  INGOT_DEVICE void pass_over_keys(int first) {
    constexpr bool Values = !Rounds || !First;
    copy_round<Values>(first, 0);
    await_copies<1>();
    sync_block();
    if constexpr (QueriesInRegisters && First) {
      INGOT_UNROLL
      for (int step = 0; step < TileQ::Steps; ++step) load_queries(step);
    }
    for (int round = first, stage = 0;; round += RoundKeys, stage ^= 1) {
      const bool more = Stages > 1 && round + RoundKeys < end;
      if (more) copy_round<Values>(round + RoundKeys, stage ^ 1);
      const int key = round + split * TileKeys;
      const bool visible = warp_query < F::Queries && key < range.end(warp_query + 15) &&
                           key + TileKeys > range.first(warp_query);
      uint32_t weights[TileKeys / 16][4];
      if (visible) weigh<First>(stage_memory(stage), key, weights);
      more ? await_copies<2>() : await_copies<0>();
      sync_block();
      if (Values && visible) add_values(stage_memory(stage) + TileK::Bytes, weights);
      if (!more) break;
      await_copies<1>();
      sync_block();
    }
  }

  static INGOT_DEVICE char* stage_memory(int stage) {
    return shared_memory() + TileQ::Bytes + stage * StageBytes;
  }

  /// Keys and values are separate groups of copies: the scores need not wait for the values.
  template <bool Values>
  INGOT_DEVICE void copy_round(int first, int stage) const {
    constexpr bool Inside = !Range::Limited && !Range::CutsLow && F::Keys % RoundKeys == 0;
    TileK::template copy<Threads, F::Keys, Inside>(
        stage_memory(stage), first, end,
        [&](int key, int d) { return functor.address_k(b, key, d); });
    commit_copies();
    if constexpr (Values) {
      TileV::template copy<Threads, F::Keys, Inside>(
          stage_memory(stage) + TileK::Bytes, first, end,
          [&](int key, int d) { return functor.address_v(b, key, d); });
    }
    commit_copies();
  }

  INGOT_DEVICE void load_queries(int step) {
    load_matrices(queries[step], shared_memory() + (16 * warp + lane % 16) * TileQ::Pitch +
                                     lane / 16 * 16 + 32 * step);
  }

  /// Scores a tile of keys, and gives their weights as the first operand of the second product.
  template <bool First>
  INGOT_DEVICE void weigh(const char* tile, int key, uint32_t (&weights)[TileKeys / 16][4]) {
    float scores[TileKeys / 8][4] = {};
    const char* rows =
        tile + (split * TileKeys + lane / 16 * 8 + lane % 8) * TileK::Pitch + lane / 8 % 2 * 16;
    INGOT_UNROLL
    for (int step = 0; step < TileQ::Steps; ++step) {
      if constexpr (!QueriesInRegisters) load_queries(step);
      INGOT_UNROLL
      for (int i = 0; i < TileKeys / 16; ++i) {
        uint32_t keys[4];
        load_matrices(keys, rows + 16 * i * TileK::Pitch + 32 * step);
        mma<Element>(scores[2 * i], queries[step], keys[0], keys[1]);
        mma<Element>(scores[2 * i + 1], queries[step], keys[2], keys[3]);
      }
    }
    apply_score(scores, key);
    if constexpr (HasEdges) hide_outside_band(scores, key);
    if constexpr (First) {
      weigh_running(scores, weights);
    } else {
      INGOT_UNROLL
      for (int i = 0; i < TileKeys / 4; ++i) {
        const int j = i / 2, h = i % 2;
        const auto rounded = [&](float score) {
          return functor.rounded_weight(Softmax::weight(score, Softmax::origin(peaks[h])) *
                                        Softmax::normaliser(totals[h]));
        };
        weights[j / 2][j % 2 * 2 + h] =
            pack_pair<Element>(rounded(scores[j][2 * h]), rounded(scores[j][2 * h + 1]));
      }
    }
  }

  INGOT_DEVICE void weigh_running(const float (&scores)[TileKeys / 8][4],
                                  uint32_t (&weights)[TileKeys / 16][4]) {
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      float highest = peaks[h];
      INGOT_UNROLL
      for (const auto& strip : scores) {
        highest = fmaxf(highest, fmaxf(strip[2 * h], strip[2 * h + 1]));
      }
      highest = lanes_max<1, 4>(highest);
      const float origin = Softmax::origin(highest);
      if constexpr (Stages > 1) shrink_row(h, Softmax::weight(peaks[h], origin));
      peaks[h] = highest;
      INGOT_UNROLL
      for (int j = 0; j < TileKeys / 8; ++j) {
        const float even = Softmax::weight(scores[j][2 * h], origin);
        const float odd = Softmax::weight(scores[j][2 * h + 1], origin);
        totals[h] += even + odd;
        weights[j / 2][j % 2 * 2 + h] = pack_pair<Element>(even, odd);
      }
    }
  }

  INGOT_DEVICE void apply_score(float (&scores)[TileKeys / 8][4], int key) const {
    const int q = warp_query + lane / 4, lane_key = key + lane % 4 * 2;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 4; ++i) {
      const int j = i / 2, h = i % 2;
      float dots[2] = {scores[j][2 * h], scores[j][2 * h + 1]};
      Softmax::score(functor, b, q + 8 * h, lane_key + 8 * j, dots);
      scores[j][2 * h] = dots[0];
      scores[j][2 * h + 1] = dots[1];
    }
  }

  INGOT_DEVICE void hide_outside_band(float (&scores)[TileKeys / 8][4], int key) const {
    if (key >= range.first(warp_query + 15) && key + TileKeys <= range.end(warp_query)) {
      return;
    }
    const int q = warp_query + lane / 4, lane_key = key + lane % 4 * 2;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 2; ++i) {
      const int row = q + i / 2 % 2 * 8, offset = i / 4 * 8 + i % 2;
      if ((Range::CutsLow && offset < range.first(row) - lane_key) ||
          offset >= range.end(row) - lane_key) {
        scores[i / 4][i % 4] = Softmax::Hidden;
      }
    }
  }

  INGOT_DEVICE void shrink_row(int h, float factor) {
    totals[h] *= factor;
    if constexpr (Rounds) return;
    INGOT_UNROLL
    for (auto& strip : sums) {
      strip[2 * h] *= factor;
      strip[2 * h + 1] *= factor;
    }
  }

  INGOT_DEVICE void add_values(const char* tile, const uint32_t (&weights)[TileKeys / 16][4]) {
    const char* rows = tile + (split * TileKeys + lane % 16) * TileV::Pitch + lane / 16 * 16;
    INGOT_UNROLL
    for (int i = 0; i < TileKeys / 16; ++i) {
      INGOT_UNROLL
      for (int step = 0; step < TileV::Steps; ++step) {
        uint32_t values[4];
        load_matrices<true>(values, rows + 16 * i * TileV::Pitch + 32 * step);
        mma<Element>(sums[2 * step], weights[i], values[0], values[1]);
        mma<Element>(sums[2 * step + 1], weights[i], values[2], values[3]);
      }
    }
  }

  INGOT_DEVICE void store(int strip, const float (&values)[4], const float (&factors)[2]) const {
    INGOT_UNROLL
    for (int h = 0; h < 2; ++h) {
      const int q = warp_query + lane / 4 + 8 * h;
      const float pair[2] = {values[2 * h] * factors[h], values[2 * h + 1] * factors[h]};
      if (F::Queries % TileQueries == 0 || q < F::Queries) {
        functor.finish(b, q, 8 * strip + lane % 4 * 2, pair);
      }
    }
  }

  /// Where this lane's counterpart in group `owner` leaves a strip; the last holds its softmax.
  INGOT_DEVICE float* slot(int strip, int owner) const {
    return reinterpret_cast<float*>(shared_memory()) +
           4 * (strip * Threads + (owner * Warps + warp) * 32 + lane);
  }

  /// Every group publishes its sums, then finishes a share of the strips.
  INGOT_DEVICE void merge_and_store() const {
    sync_block();
    INGOT_UNROLL
    for (int strip = 0; strip < Strips; ++strip) {
      store_packet(slot(strip, split), narrow<float>(sums[strip]));
    }
    store_packet(slot(Strips, split), Packet<float, 4>{{peaks[0], peaks[1], totals[0], totals[1]}});
    sync_block();
    Packet<float, 4> states[Splits];
    INGOT_UNROLL
    for (int owner = 0; owner < Splits; ++owner)
      states[owner] = load_packet<4>(slot(Strips, owner));
    float shares[Splits][2], factors[2];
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
      factors[h] = Softmax::normaliser(total);
    }
    INGOT_UNROLL
    for (int base = 0; base < Strips; base += Splits) {
      if (Strips % Splits != 0 && base + split >= Strips) break;
      float merged[4] = {};
      INGOT_UNROLL
      for (int owner = 0; owner < Splits; ++owner) {
        const auto values = load_packet<4>(slot(base + split, owner));
        INGOT_UNROLL
        for (int i = 0; i < 4; ++i) merged[i] = fmaf(shares[owner][i / 2], values[i], merged[i]);
      }
      store(base + split, merged, factors);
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
  using Kernel = portable::MmaAttention<F, Config.warps, Config.tile_keys, Config.key_splits>;
  launch(
      portable::attention_mma<Kernel, F>,
      {.blocks_x = Kernel::Blocks, .threads = Kernel::Threads, .shared_bytes = Kernel::SharedBytes},
      context, functor);
}

}  // namespace ingot::rt
