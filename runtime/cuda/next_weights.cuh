// A kernel that precedes a short product sends for that product's weights, while memory would
// otherwise lie idle. See "The next weights" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

struct NextWeights {
  const char* start = nullptr;
  int bytes = 0;
  int stride = 0;  ///< From each piece to the next, if they are spread out.
};

inline constexpr int SpreadPieceBytes = 4096;

/// Few enough to stay in the cache until they are wanted.
inline NextWeights next_weights(const Context& context, size_t offset, size_t bytes) {
  return {context.weights + offset, static_cast<int>(op_min<size_t>(bytes, cache_bytes() / 8))};
}

/// Likewise for the keys and values of decode attention.
inline NextWeights next_keys(const Context& context, size_t offset, size_t bytes) {
  return {context.arena + offset, next_weights(context, 0, bytes).bytes};
}

/// A matrix-vector product asks for its first weights by itself. Pieces of the rest let the cache
/// and the memory serve it side by side.
inline NextWeights spread_weights(const Context& context, size_t offset, size_t bytes) {
  const size_t pieces = op_min<size_t>(bytes, cache_bytes() / 6) / SpreadPieceBytes;
  if (pieces == 0) return {};
  const size_t first =
      op_min<size_t>(cache_bytes() / 3, bytes - pieces * SpreadPieceBytes) / SpreadPieceBytes;
  return {context.weights + offset + first * SpreadPieceBytes,
          static_cast<int>(pieces * SpreadPieceBytes),
          static_cast<int>((bytes / SpreadPieceBytes - first) / pieces * SpreadPieceBytes)};
}

/// A functor, and what follows its kernel.
template <class F>
struct Followed : F {
  NextWeights next;
};

/// By the blocks from `first` on.
template <int Threads, class F>
INGOT_DEVICE void prefetch_next_weights(const F& functor, int first = 0) {
  if constexpr (requires { functor.next; }) {
    // More would hold up the block.
    constexpr int SectorBytes = 32, MostForEachBlock = 64 << 10, MostBlocks = 1024;
    const int blocks = op_min(blocks_x() - first, +MostBlocks), block = block_x() - first;
    if (block < 0 || block >= blocks) return;
    const int end = op_min(functor.next.bytes, blocks * MostForEachBlock);
    INGOT_NO_UNROLL
    for (int at = (block * Threads + thread_index()) * SectorBytes; at < end;
         at += blocks * Threads * SectorBytes) {
      prefetch_sector(functor.next.start + at);
    }
  }
}

/// From sm_90 on, by one thread of each warp.
template <int Threads, class F>
INGOT_DEVICE void prefetch_spread_weights(const F& functor) {
  if constexpr (requires { functor.next; }) {
    if (thread_index() % 32 != 0) return;
    INGOT_NO_UNROLL
    for (int piece = thread_index() / 32 * blocks_x() + block_x();
         piece < functor.next.bytes / SpreadPieceBytes; piece += blocks_x() * (Threads / 32))
      prefetch(functor.next.start + int64_t{piece} * functor.next.stride, SpreadPieceBytes);
  }
}

/// Leaves the bytes that each block is to ask for, which spares the blocks a division.
template <class F>
void share_out_next_weights(F& functor, int blocks) {
  if constexpr (requires { functor.next; })
    functor.next.bytes = functor.next.bytes / blocks / 16 * 16;
}

/// On sm_90, by one thread of each block, once they are shared out.
template <class F>
INGOT_DEVICE void prefetch_next_weights_in_bulk(const F& functor) {
  if constexpr (requires { functor.next; }) {
    const int share = functor.next.bytes;
    if (share > 0) prefetch(functor.next.start + block_x() * share, share);
  }
}

}  // namespace ingot::rt
