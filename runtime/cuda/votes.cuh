// What the threads of a warp or a block find out about each other's values.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

/// A bit for each lane, set if its `vote` is. All 32 lanes call it.
INGOT_DEVICE uint32_t ballot(bool vote) {
#ifdef __CUDA_ARCH__
  return __ballot_sync(~0U, vote);
#else
  uint32_t bits = vote ? 1U << thread_index() % 32 : 0;
  for (int mask = 1; mask < 32; mask *= 2) bits |= shuffle_xor(bits, mask);
  return bits;
#endif
}

INGOT_DEVICE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

template <class T>
struct Prefix {
  T before, total;
};

/// The sums of `value` over the earlier lanes and over all of them.
template <class T>
INGOT_DEVICE Prefix<T> warp_prefix(T value) {
  Prefix<T> sums{T{}, value};
  INGOT_UNROLL
  for (int mask = 1; mask < 32; mask *= 2) {
    const T other = shuffle_xor(sums.total, mask);
    if (thread_index() & mask) sums.before = op_add(other, sums.before);
    sums.total = op_add(sums.total, other);
  }
  return sums;
}

/// The same over a block. `scratch` is shared memory for 32 values, and is free again on return.
template <int Threads, class T>
INGOT_DEVICE Prefix<T> block_prefix(T value, T* scratch) {
  const Prefix<T> lanes = warp_prefix(value);
  if constexpr (Threads == 32) {
    return lanes;
  } else {
    const int lane = thread_index() % 32, warp = thread_index() / 32;
    if (lane == 0) scratch[warp] = lanes.total;
    sync_block();
    const Prefix<T> warps = warp_prefix(lane < Threads / 32 ? scratch[lane] : T{});
    sync_block();
    return {op_add(shuffle_xor(warps.before, lane ^ warp), lanes.before), warps.total};
  }
}

}  // namespace ingot::rt
