// A kernel that precedes a short product sends for that product's weights, while memory would
// otherwise lie idle. See "The next weights" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

struct NextWeights {
  const char* start = nullptr;
  int bytes = 0;
};

/// Few enough to stay in the cache until they are wanted.
inline NextWeights next_weights(const Context& context, size_t offset, size_t bytes) {
  return {context.weights + offset, static_cast<int>(op_min<size_t>(bytes, cache_bytes() / 8))};
}

/// A functor, and what follows its kernel.
template <class F>
struct Followed : F {
  NextWeights next;
};

template <int Threads, class F>
INGOT_DEVICE void prefetch_next_weights(const F& functor) {
  if constexpr (requires { functor.next; }) {
    // More would hold up the block.
    constexpr int SectorBytes = 32, MostForEachBlock = 64 << 10, MostBlocks = 1024;
    const int blocks = op_min(blocks_x(), +MostBlocks);
    if (block_x() >= blocks) return;
    const int end = op_min(functor.next.bytes, blocks * MostForEachBlock);
    INGOT_NO_UNROLL
    for (int at = (block_x() * Threads + thread_index()) * SectorBytes; at < end;
         at += blocks * Threads * SectorBytes) {
      prefetch_sector(functor.next.start + at);
    }
  }
}

/// On sm_90, by one thread of each block.
template <class F>
INGOT_DEVICE void prefetch_next_weights_in_bulk(const F& functor) {
  if constexpr (requires { functor.next; }) {
    const int share = functor.next.bytes / blocks_x() / 16 * 16;
    if (share > 0) prefetch(functor.next.start + block_x() * share, share);
  }
}

}  // namespace ingot::rt
