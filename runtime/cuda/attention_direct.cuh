// Attention on mma.sync whose keys and values go from memory straight to registers. That suits
// heads that share a cache, each key of which is read once, and float32, whose three tf32 products
// take far longer than the loads.
#pragma once

#include "runtime/cuda/online_softmax.cuh"
#include "runtime/cuda/tf32.cuh"

namespace ingot::rt {

struct DirectAttentionConfig {
  int warps = 4;
  int strips = 1;  ///< Of 16 queries, in a block. The warps of a strip take its keys in turn.
  int splits = 1;  ///< Blocks that share the keys. More than 1 needs sm_90.
  /// If above 1, a strip is one query of up to 8 of the batch, with the same keys, values and
  /// limit.
  int heads = 1;
  bool split_tf32 = false;  ///< For float: three tf32 products, which give fp32 accuracy.
};

namespace portable {

/// A sum may take its terms in any order, and a result's columns may be any, so a lane's fragments
/// are whatever packets suit memory. Lane 4g + t has packets t, t + 4, ... of the keys g and g + 8,
/// and packets g, g + 8, ... of the values 2t, 2t + 1, 2t + 8 and 2t + 9.
template <class F, int Warps, int Strips, int Splits, int Heads, bool SplitTf32>
struct DirectAttention {
  using Element = typename F::Element;
  using Softmax = OnlineSoftmax<F>;
  static constexpr bool Floats = std::is_same_v<Element, float>;
  static constexpr int Threads = 32 * Warps, TileKeys = 16;
  /// A lane has row g of its strip, and perhaps row g + 8.
  static constexpr int Rows = Heads > 1 ? Heads : 16, Halves = (Rows + 7) / 8;
  static constexpr int StripQueries = Heads > 1 ? 1 : Rows, Sharers = Warps / Strips * Splits;
  static constexpr int QueryTiles = (F::Queries - 1) / (Strips * StripQueries) + 1;
  static constexpr unsigned ClusterSize = Splits;
  static constexpr unsigned Blocks = F::Batch / Heads * QueryTiles * Splits;
  static constexpr int KeyPackets = (F::Depth + 31) / 32, ValuePackets = (F::ValueDepth + 63) / 64;
  /// The instructions that take in one packet of depth.
  static constexpr int Steps = sizeof(Element);
  static constexpr int FragmentBytes = 512, QueryBytes = KeyPackets * Steps * FragmentBytes;
  /// A partial result is the weighted sum, the peak and the total weight, padded to 16 bytes.
  static constexpr int PartialSize = F::ValueDepth + 4;
  static constexpr int SharedBytes =
      Warps * QueryBytes + (Sharers > 1 ? Strips * Rows * Sharers * PartialSize * 4 : 0);
  /// The registers of a tile's keys, or of its values if they are wider.
  static constexpr int TileRegisters =
      4 * Steps * (KeyPackets > 2 * ValuePackets ? KeyPackets : 2 * ValuePackets);
  static constexpr int EarlyPackets = TileRegisters <= 32 ? ValuePackets : 0;
  /// Blocks split their keys only if they are few. For Blackwell, ptxas needs their spare
  /// registers.
  static constexpr int Crowd = Blackwell && Splits > 1 ? 384 : 512;
  static constexpr int Resident = TileRegisters <= 16 && Threads < Crowd ? Crowd / Threads : 1;
  static_assert(Warps % Strips == 0 && F::Batch % Heads == 0 && Heads <= 8);
  static_assert(Heads == 1 || Strips == 1);

  const F& functor;
  int g = thread_index() % 32 / 4, t = thread_index() % 4, warp = thread_index() / 32;
  int strip = warp % Strips, sharer = block_x() % Splits * (Warps / Strips) + warp / Strips;
  int b = block_x() / Splits / QueryTiles * Heads;
  // Under a causal band the last queries have the most keys, so they start first.
  int block_query = (QueryTiles - 1 - block_x() / Splits % QueryTiles) * Strips * StripQueries;
  KeyRange<F> range{};
  int first = 0, end = 0;
  float peaks[2] = {Softmax::Hidden, Softmax::Hidden};
  float totals[2] = {};  ///< Of this lane's keys alone.
  /// For each half, the columns from 64 * packet + 16 * t on.
  float sums[Halves][ValuePackets][16] = {};

  INGOT_DEVICE void run() {
    release_next();
    // A block's shared memory may be written only once that block is known to have started.
    if constexpr (Splits > 1) sync_cluster_blocks<false>();
    await_previous();
    range = key_range(functor, b);
    if (const int query = block_query + strip * StripQueries; query < F::Queries) {
      first = range.first(query);
      end = range.end(op_min(query + StripQueries, +F::Queries) - 1);
    }
    stage_queries();
    INGOT_NO_UNROLL
    for (int key = first / 2 * 2 + sharer * TileKeys; key < end && first < end;
         key += Sharers * TileKeys) {
      add_tile(key);
    }
    INGOT_UNROLL
    for (int h = 0; h < Halves; ++h) hand_over(h);
    if constexpr (Splits > 1) {
      sync_cluster_blocks();
    } else if constexpr (Sharers > 1) {
      sync_block();
    }
    if (Sharers > 1 && block_x() % Splits == 0) merge();
  }

  /// Rows count through all of the block's strips. Those beyond the last repeat it.
  INGOT_DEVICE int own_row(int h) const { return strip * Rows + g + 8 * h; }
  INGOT_DEVICE bool exists(int row) const {
    return Heads > 1 ? row < Heads : block_query + row < F::Queries;
  }
  INGOT_DEVICE int batch_of(int row) const { return b + op_min(row, Heads - 1); }
  INGOT_DEVICE int query_of(int row) const {
    return Heads > 1 ? block_query : op_min(block_query + row, F::Queries - 1);
  }

  INGOT_DEVICE int nearest(int key) const {
    return op_min(KeyRange<F>::CutsLow ? op_max(key, first) : key, end - 1);
  }

  /// Word `i` of this lane's packet number `packet` of a query or a key.
  INGOT_DEVICE uint32_t word(const float (&values)[8], int packet, int i) const {
    if (32 * packet + 32 > F::Depth && 32 * packet + 8 * t >= F::Depth) return 0;
    if constexpr (Floats) {
      return bit_cast<uint32_t>(values[i]);
    } else {
      return pack_pair<Element>(values[2 * i], values[2 * i + 1]);
    }
  }

  INGOT_DEVICE int key_depth(int packet) const { return op_min(32 * packet + 8 * t, F::Depth - 8); }

  INGOT_DEVICE char* query_fragment(int packet, int step) const {
    return shared_memory() + warp * QueryBytes + (packet * Steps + step) * FragmentBytes;
  }

  INGOT_DEVICE void stage_queries() const {
    INGOT_UNROLL
    for (int packet = 0; packet < KeyPackets; ++packet) {
      float rows[2][8] = {};
      INGOT_UNROLL
      for (int h = 0; h < Halves; ++h)
        functor.load_q(batch_of(own_row(h)), query_of(own_row(h)), key_depth(packet), rows[h]);
      INGOT_UNROLL
      for (int i = 0; i < 4 * Steps; ++i) {
        reinterpret_cast<uint32_t*>(query_fragment(packet, i / 4))[i % 4 * 32 + 4 * g + t] =
            word(rows[i % 2], packet, i / 2);
      }
    }
    sync_warp();
  }

  struct Product {
    float main[4] = {}, correction[4] = {};

    INGOT_DEVICE void add(const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
      const auto high = [](uint32_t bits) {
        if constexpr (SplitTf32) return bit_cast<uint32_t>(high_part(bit_cast<float>(bits)));
        return Floats ? round_to_tf32(bits) : bits;
      };
      const auto low = [&](uint32_t bits) {
        return bit_cast<uint32_t>(bit_cast<float>(bits) - bit_cast<float>(high(bits)));
      };
      const uint32_t high_a[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
      mma<Element>(main, high_a, high(b0), high(b1));
      if constexpr (SplitTf32) {
        const uint32_t low_a[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
        mma<Element>(correction, low_a, high(b0), high(b1));
        mma<Element>(correction, high_a, low(b0), low(b1));
      }
    }

    INGOT_DEVICE float operator[](int i) const {
      return SplitTf32 ? main[i] + correction[i] : main[i];
    }
  };

  INGOT_DEVICE void load_values(int key, int packet, float (&values)[4][8]) const {
    INGOT_UNROLL
    for (int i = 0; i < 4; ++i) {
      functor.load_v(b, nearest(key + i / 2 * 8 + 2 * t + i % 2),
                     op_min(64 * packet + 8 * g, F::ValueDepth - 8), values[i]);
    }
  }

  INGOT_DEVICE void add_tile(int key) {
    float keys[KeyPackets][2][8], values[ValuePackets][4][8];
    INGOT_UNROLL
    for (int i = 0; i < 2 * KeyPackets; ++i)
      functor.load_k(b, nearest(key + i % 2 * 8 + g), key_depth(i / 2), keys[i / 2][i % 2]);
    INGOT_UNROLL
    for (int packet = 0; packet < EarlyPackets; ++packet) load_values(key, packet, values[packet]);
    Product dots[2];
    INGOT_UNROLL
    for (int step = 0; step < KeyPackets * Steps; ++step) {
      const int packet = step / Steps, at = step % Steps * 2;
      uint32_t queries[4];
      load_matrices(queries, query_fragment(packet, step % Steps) + thread_index() % 32 * 16);
      INGOT_UNROLL
      for (int i = 0; i < 2; ++i)
        dots[i].add(queries, word(keys[packet][i], packet, at),
                    word(keys[packet][i], packet, at + 1));
    }
    float weights[2][4] = {}, shrink[Halves];
    INGOT_UNROLL
    for (int h = 0; h < Halves; ++h) shrink[h] = weigh(h, key + 2 * t, dots, weights[h]);
    INGOT_UNROLL
    for (int packet = 0; packet < ValuePackets; ++packet) {
      if (packet >= EarlyPackets) load_values(key, packet, values[packet]);
      INGOT_UNROLL
      for (int e = 0; e < 8; ++e) {
        // Tensor cores truncate their sums, so each tile starts from zero.
        const Product part = weighted(weights, values[packet], e);
        INGOT_UNROLL
        for (int i = 0; i < 2 * Halves; ++i) {
          float& sum = sums[i / 2][packet][i % 2 * 8 + e];
          sum = fmaf(sum, shrink[i / 2], part[i]);
        }
      }
    }
  }

  /// For this lane's four keys in one row. Returns the factor for what the row has summed so far.
  INGOT_DEVICE float weigh(int h, int key, const Product (&dots)[2], float (&weights)[4]) {
    const int q = query_of(own_row(h));
    float highest = peaks[h];
    INGOT_UNROLL
    for (int i = 0; i < 2; ++i) {
      float scores[2] = {dots[i][2 * h], dots[i][2 * h + 1]};
      Softmax::score(functor, batch_of(own_row(h)), q, key + 8 * i, scores);
      INGOT_UNROLL
      for (int e = 0; e < 2; ++e) {
        const int own = key + 8 * i + e;
        weights[2 * i + e] =
            own >= range.first(q) && own < range.end(q) ? scores[e] : Softmax::Hidden;
        highest = fmaxf(highest, weights[2 * i + e]);
      }
    }
    highest = lanes_max<1, 4>(highest);
    const float origin = Softmax::origin(highest), shrink = Softmax::weight(peaks[h], origin);
    peaks[h] = highest;
    INGOT_UNROLL
    for (float& weight : weights) weight = Softmax::weight(weight, origin);
    totals[h] = fmaf(totals[h], shrink, (weights[0] + weights[1]) + (weights[2] + weights[3]));
    return shrink;
  }

  /// Takes element `e` of each packet of values.
  static INGOT_DEVICE Product weighted(const float (&w)[2][4], const float (&v)[4][8], int e) {
    Product part;
    if constexpr (Floats) {
      const auto bits = [](float x) { return bit_cast<uint32_t>(x); };
      INGOT_UNROLL
      for (int i = 0; i < 4; i += 2) {
        part.add({bits(w[0][i]), bits(w[1][i]), bits(w[0][i + 1]), bits(w[1][i + 1])},
                 bits(v[i][e]), bits(v[i + 1][e]));
      }
    } else {
      const auto pair = [](float even, float odd) { return pack_pair<Element>(even, odd); };
      part.add({pair(w[0][0], w[0][1]), pair(w[1][0], w[1][1]), pair(w[0][2], w[0][3]),
                pair(w[1][2], w[1][3])},
               pair(v[0][e], v[1][e]), pair(v[2][e], v[3][e]));
    }
    return part;
  }

  static INGOT_DEVICE float* partial(int row, int owner) {
    return reinterpret_cast<float*>(shared_memory() + Warps * QueryBytes) +
           (owner * Strips * Rows + row) * PartialSize;
  }

  /// Finishes a row, or leaves it in the cluster's first block if others have a share in it.
  INGOT_DEVICE void hand_over(int h) const {
    const int row = own_row(h);
    const float total = lanes_sum<1, 4>(totals[h]), factor = Softmax::normaliser(total);
    if (!exists(row)) return;
    float* to = partial(row, sharer);
    if constexpr (Splits > 1) to = in_cluster_block(to, 0);
    if (Sharers > 1 && t == 0)
      store_packet(to + F::ValueDepth, Packet<float, 2>{{peaks[h], total}});
    INGOT_UNROLL
    for (int i = 0; i < 16 * ValuePackets; i += 4) {
      const int d = i / 16 * 64 + 16 * t + i % 16;
      const float* four = sums[h][i / 16] + i % 16;
      if (F::ValueDepth % 64 != 0 && d >= F::ValueDepth) continue;
      if constexpr (Sharers > 1) {
        store_packet(to + d, Packet<float, 4>{{four[0], four[1], four[2], four[3]}});
      } else {
        functor.finish(batch_of(row), query_of(row), d, {four[0] * factor, four[1] * factor});
        functor.finish(batch_of(row), query_of(row), d + 2, {four[2] * factor, four[3] * factor});
      }
    }
  }

  INGOT_DEVICE void merge() const {
    INGOT_NO_UNROLL
    for (int place = 2 * thread_index(); place < Strips * Rows * F::ValueDepth;
         place += 2 * Threads) {
      const int row = place / F::ValueDepth, d = place % F::ValueDepth;
      if (!exists(row)) break;
      float highest = Softmax::Hidden, total = 0.0F, even = 0.0F, odd = 0.0F;
      INGOT_UNROLL
      for (int owner = 0; owner < Sharers; ++owner)
        highest = fmaxf(highest, partial(row, owner)[F::ValueDepth]);
      INGOT_UNROLL
      for (int owner = 0; owner < Sharers; ++owner) {
        const auto state = load_packet<2>(partial(row, owner) + F::ValueDepth);
        const auto values = load_packet<2>(partial(row, owner) + d);
        const float weight = Softmax::weight(state[0], Softmax::origin(highest));
        total = fmaf(weight, state[1], total);
        even = fmaf(weight, values[0], even);
        odd = fmaf(weight, values[1], odd);
      }
      const float factor = Softmax::normaliser(total);
      functor.finish(batch_of(row), query_of(row), d, {even * factor, odd * factor});
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void attention_direct(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, DirectAttentionConfig Config>
void launch_attention_direct(const F& functor, const Context& context) {
  using Kernel = portable::DirectAttention<F, Config.warps, Config.strips, Config.splits,
                                           Config.heads, Config.split_tf32>;
  launch(portable::attention_direct<Kernel, F>,
         {.blocks_x = Kernel::Blocks,
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes,
          .cluster_x = Kernel::ClusterSize,
          .cached = Config.strips > 1},
         context, functor);
}

}  // namespace ingot::rt
