// Attention for a few queries: a block, or a cluster of blocks, for each.
#pragma once

#include "runtime/cuda/next_weights.cuh"
#include "runtime/cuda/online_softmax.cuh"

namespace ingot::rt {

struct DecodeConfig {
  int threads = 256;  ///< A multiple of 32, up to 1024.
  int splits = 1;     ///< Blocks that share the keys, up to 8. More than 1 needs sm_90.
  /// The last key is new. The others, and key_limit(), may be read before await_previous().
  bool appends = false;
};

namespace portable {

/// A group of lanes holds a key, eight values a lane. Each warp keeps its own softmax, and leaves
/// it in the shared memory of the cluster's first block, which merges them.
template <class F, int ThreadCount, int Splits, bool Appends = false>
struct DecodeAttention {
  using Softmax = OnlineSoftmax<F>;
  static constexpr int Threads = ThreadCount;
  static constexpr unsigned ClusterSize = Splits, Blocks = F::Batch * F::Queries * Splits;
  static constexpr int Widest = F::Depth > F::ValueDepth ? F::Depth : F::ValueDepth;
  static constexpr int GroupLanes = Widest <= 8     ? 1
                                    : Widest <= 16  ? 2
                                    : Widest <= 32  ? 4
                                    : Widest <= 64  ? 8
                                    : Widest <= 128 ? 16
                                                    : 32;
  static constexpr int Groups = Splits * Threads / GroupLanes, WarpGroups = 32 / GroupLanes;
  /// The functor's score() takes keys that are multiples of this.
  static constexpr int KeyStep = KeyRange<F>::Limited || F::ScaleOnly ? 1 : 2;
  static constexpr int MostPrefetched = 8192;
  /// Keys that a group loads at once, with their values.
  static constexpr int Run = F::Keys <= 2 * Groups || Threads > 512 ? 2 : 4;
  static constexpr int Warps = Threads / 32;
  static constexpr int Partials = Splits * Warps;
  /// A partial result is the weighted sum, the peak and the total weight, padded to 16 bytes.
  static constexpr int PartialSize = F::ValueDepth + 4;
  static constexpr int SharedBytes = Partials * PartialSize * 4;
  static constexpr int Resident = Threads < 512 ? 512 / Threads : 1;
  static_assert(Threads % 32 == 0 && Splits <= 8 && Widest <= 256);

  const F& functor;
  int rank = block_x() % Splits;
  int b = block_x() / Splits / F::Queries, q = block_x() / Splits % F::Queries;
  int d = thread_index() % GroupLanes * 8;
  int group = (rank * Threads + thread_index()) / GroupLanes;
  float peak = Softmax::Hidden, total = 0.0F, sums[8] = {};

  INGOT_DEVICE void run() {
    release_next();
    // A block's shared memory may be written only once that block is known to have started.
    if constexpr (Splits > 1) sync_cluster_blocks<false>();
    if constexpr (Appends) {
      attend_old_and_new();
    } else {
      attend();
    }
    publish();
    if constexpr (Splits > 1) {
      sync_cluster_blocks();
    } else {
      sync_block();
    }
    if (rank == 0) merge();
  }

  /// Spare lanes repeat the last packet, so that no load is under a branch.
  template <int Depth>
  INGOT_DEVICE int clamp_depth() const {
    return Depth == 8 * GroupLanes ? d : op_min(d, Depth - 8);
  }

  static INGOT_DEVICE int nearest(int key, int first, int end) {
    return op_min(KeyRange<F>::CutsLow ? op_max(key, first) : key, end - 1);
  }

  /// Where the number of keys varies, a warp whose own keys are all past the end stops early.
  INGOT_DEVICE bool has_keys(int round, int first, int end) const {
    const int skipped = KeyRange<F>::Limited ? group / WarpGroups * WarpGroups * Run : 0;
    return round + skipped < end && first < end;
  }

  INGOT_DEVICE void prefetch_old_keys(int from, int end) const {
    for (int key = from + group; key < op_min(end, from + MostPrefetched); key += Groups) {
      prefetch_sector(functor.address_old_k(b, key, clamp_depth<F::Depth>()));
      prefetch_sector(functor.address_old_v(b, key, clamp_depth<F::ValueDepth>()));
    }
  }

  INGOT_DEVICE void attend() {
    // Only a small grid starts while the previous kernel runs.
    if constexpr (Overlaps && Blocks <= 256 && !KeyRange<F>::Limited && requires {
                    &F::address_old_k;
                    &F::address_old_v;
                  })
      prefetch_old_keys(KeyRange<F>().first(q), KeyRange<F>().end(q));
    await_previous();
    const KeyRange<F> range = key_range(functor, b);
    const int first = range.first(q), end = range.end(q);
    float query[8];
    functor.load_q(b, q, clamp_depth<F::Depth>(), query);
    for (int round = first / 2 * 2; has_keys(round, first, end); round += Groups * Run) {
      const int key = round + group * Run;
      float keys[Run][8], values[Run][8];
      INGOT_UNROLL
      for (int i = 0; i < Run; ++i)
        functor.load_k(b, nearest(key + i, first, end), clamp_depth<F::Depth>(), keys[i]);
      INGOT_UNROLL
      for (int i = 0; i < Run; ++i)
        functor.load_v(b, nearest(key + i, first, end), clamp_depth<F::ValueDepth>(), values[i]);
      add_keys(query, keys, values, key, first, end);
    }
  }

  /// While the previous kernel runs, the first round of old keys comes into registers, and later
  /// ones into L2.
  INGOT_DEVICE void attend_old_and_new() {
    const KeyRange<F> range = key_range(functor, b);
    const int first = range.first(q), last = range.limit() - 1;
    Packet<typename F::Element, 8> old_keys[Run]{}, old_values[Run]{};
    const auto address_k = [&](int key) {
      return functor.address_old_k(b, key, clamp_depth<F::Depth>());
    };
    const auto address_v = [&](int key) {
      return functor.address_old_v(b, key, clamp_depth<F::ValueDepth>());
    };
    const auto fetch = [&](int round) {
      if (!has_keys(round, first, last)) return;
      INGOT_UNROLL
      for (int i = 0; i < Run; ++i) {
        old_keys[i] = load_packet<8>(address_k(nearest(round + group * Run + i, first, last)));
        old_values[i] = load_packet<8>(address_v(nearest(round + group * Run + i, first, last)));
      }
    };
    const int start = first / KeyStep * KeyStep;
    fetch(start);
    prefetch_old_keys(start + Groups * Run, last);
    await_previous();

    float query[8];
    functor.load_q(b, q, clamp_depth<F::Depth>(), query);
    if (group / WarpGroups == Partials - 1) add_new_key(query, last);
    for (int round = start; has_keys(round, first, last); round += Groups * Run) {
      float keys[Run][8], values[Run][8];
      INGOT_UNROLL
      for (int i = 0; i < Run * 8; ++i) {
        keys[i / 8][i % 8] = convert<float>(old_keys[i / 8][i % 8]);
        values[i / 8][i % 8] = convert<float>(old_values[i / 8][i % 8]);
      }
      add_keys(query, keys, values, round + group * Run, first, last);
      fetch(round + Groups * Run);
    }
  }

  /// Every group of the warp computes it, and all but the first hide it.
  INGOT_DEVICE void add_new_key(const float (&query)[8], int key) {
    float keys[KeyStep][8], values[KeyStep][8];
    INGOT_UNROLL
    for (int i = 0; i < KeyStep; ++i) {
      functor.load_k(b, key, clamp_depth<F::Depth>(), keys[i]);
      functor.load_v(b, key, clamp_depth<F::ValueDepth>(), values[i]);
    }
    add_keys(query, keys, values, (key / KeyStep + group % WarpGroups) * KeyStep, key, key + 1);
  }

  /// Takes in the keys from `key` on that lie in [first, end).
  template <int Count>
  INGOT_DEVICE void add_keys(const float (&query)[8], const float (&keys)[Count][8],
                             const float (&values)[Count][8], int key, int first, int end) {
    float scores[(Count + 1) / 2][2]{};
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      float dot = 0.0F;
      INGOT_UNROLL
      for (int j = 0; j < 8; ++j) dot = fmaf(query[j], keys[i][j], dot);
      scores[i / 2][i % 2] = lanes_sum<1, GroupLanes>(d < F::Depth ? dot : 0.0F);
    }
    float highest = peak;
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i % 2 == 0) Softmax::score(functor, b, q, key + i, scores[i / 2]);
      if (key + i < first || key + i >= end) scores[i / 2][i % 2] = Softmax::Hidden;
      highest = fmaxf(highest, scores[i / 2][i % 2]);
    }
    highest = lanes_max<GroupLanes, 32>(highest);
    const float origin = Softmax::origin(highest), shrink = Softmax::weight(peak, origin);
    peak = highest;
    total *= shrink;
    INGOT_UNROLL
    for (float& sum : sums) sum *= shrink;
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const float weight = Softmax::weight(scores[i / 2][i % 2], origin);
      total += weight;
      INGOT_UNROLL
      for (int j = 0; j < 8; ++j) sums[j] = fmaf(weight, values[i][j], sums[j]);
    }
  }

  static INGOT_DEVICE float* partial(int index) {
    return reinterpret_cast<float*>(shared_memory()) + index * PartialSize;
  }

  INGOT_DEVICE void publish() const {
    float* to = partial(rank * Warps + thread_index() / 32);
    if constexpr (Splits > 1) to = in_cluster_block(to, 0);
    Packet<float, 8> packet;
    INGOT_UNROLL
    for (int j = 0; j < 8; ++j) packet[j] = lanes_sum<GroupLanes, 32>(sums[j]);
    const Packet<float, 2> state{{peak, lanes_sum<GroupLanes, 32>(total)}};
    const int lane = thread_index() % 32;
    if (lane < F::ValueDepth / 8) store_packet(to + d, packet);
    if (lane == 0) store_packet(to + F::ValueDepth, state);
  }

  /// Eight lanes share the partial results for one pair of outputs; a warp has four pairs.
  INGOT_DEVICE void merge() const {
    constexpr int Each = (Partials + 7) / 8;
    const int slice = thread_index() % 8;
    for (int pair = thread_index() / 8 * 2; pair < F::ValueDepth; pair += Threads / 4) {
      float highest = Softmax::Hidden;
      INGOT_UNROLL
      for (int i = 0; i < Each; ++i) {
        highest = fmaxf(highest, partial(op_min(8 * i + slice, Partials - 1))[F::ValueDepth]);
      }
      const float origin = Softmax::origin(lanes_max<1, 8>(highest));
      float all = 0.0F, even = 0.0F, odd = 0.0F;
      INGOT_UNROLL
      for (int i = 0; i < Each; ++i) {
        if (Partials % 8 != 0 && 8 * i + slice >= Partials) continue;
        const auto state = load_packet<2>(partial(8 * i + slice) + F::ValueDepth);
        const auto values = load_packet<2>(partial(8 * i + slice) + pair);
        const float weight = Softmax::weight(state[0], origin);
        all = fmaf(weight, state[1], all);
        even = fmaf(weight, values[0], even);
        odd = fmaf(weight, values[1], odd);
      }
      const float factor = Softmax::normaliser(lanes_sum<1, 8>(all));
      const float result[2] = {lanes_sum<1, 8>(even) * factor, lanes_sum<1, 8>(odd) * factor};
      if (slice == 0) functor.finish(b, q, pair, result);
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void attention_decode(INGOT_PARAMETER F functor) {
  if constexpr (requires { functor.next; }) {
    constexpr int Own = Kernel::Blocks;
    prefetch_next_weights<Kernel::Threads>(functor, blocks_x() > Own ? Own : 0);
    if (block_x() >= Own) return;
  }
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, DecodeConfig Config>
void launch_attention_decode(const F& functor, const Context& context) {
  using Kernel = portable::DecodeAttention<F, Config.threads, Config.splits, Config.appends>;
  unsigned blocks = Kernel::Blocks;
  if constexpr (requires { functor.next; }) {
    // If most multiprocessors are idle, they get blocks that only send for the next weights.
    const unsigned all = multiprocessor_count();
    if (functor.next.bytes > 0 && 2 * blocks <= all) blocks = all;
  }
  launch(portable::attention_decode<Kernel, F>,
         {.blocks_x = blocks,
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes,
          .cluster_x = Kernel::ClusterSize},
         context, functor);
}

}  // namespace ingot::rt
