// Sorts each row's positions: by counting if that keeps more of the GPU busy, and else with a block
// and a bitonic network for each row.
#pragma once

#include <concepts>

#include "runtime/cuda/sorting_network.cuh"
#include "runtime/suppression.h"

namespace ingot::rt {

/// Floats and their positions are then one number each, in shared memory.
template <class F>
constexpr bool sorts_on_chip_v = F::Columns <= 6144 && requires(const F& functor) {
  { functor.key(0, 0) } -> std::same_as<float>;
};

template <class F, int Threads>
INGOT_KERNEL(Threads, 1)
void sort(INGOT_PARAMETER F functor) {
  release_next();
  await_previous();
  const int64_t row = block_x();
  int64_t* positions = functor.positions() + row * F::Columns;
  if constexpr (sorts_on_chip_v<F>) {
    auto* keys = reinterpret_cast<uint64_t*>(shared_memory());
    for (int i = thread_index(); i < F::Columns; i += Threads)
      keys[i] = sorting_key<F::Descending>(functor.key(row, i), i);
    sync_block();
    sort_in_block<Threads>(keys, int{F::Columns}, [](uint64_t a, uint64_t b) { return a < b; });
    for (int i = thread_index(); i < F::Columns; i += Threads)
      positions[i] = static_cast<uint32_t>(keys[i]);
  } else {
    for (int64_t i = thread_index(); i < F::Columns; i += Threads) positions[i] = i;
    sync_block();
    sort_in_block<Threads>(positions, int64_t{F::Columns},
                           [&](int64_t a, int64_t b) { return sorts_before(functor, row, a, b); });
  }
}

inline constexpr int RankedByWarp = 4, RankingWarps = 8;

/// A warp counts the elements that sort before each of a few, which gives their places.
template <class F, int64_t Groups>
INGOT_KERNEL(32 * RankingWarps, 1)
void rank(INGOT_PARAMETER F functor) {
  release_next();
  await_previous();
  const int64_t warp = int64_t{block_x()} * RankingWarps + thread_index() / 32, row = warp / Groups;
  if (row >= F::Rows) return;
  const int first = static_cast<int>(warp % Groups) * RankedByWarp, lane = thread_index() % 32;
  decltype(functor.key(0, 0)) keys[RankedByWarp];
  int places[RankedByWarp] = {};
  INGOT_UNROLL
  for (int i = 0; i < RankedByWarp; ++i)
    keys[i] = functor.key(row, op_min(first + i, int{F::Columns} - 1));
  for (int other = lane; other < F::Columns; other += 32) {
    const auto key = functor.key(row, other);
    INGOT_UNROLL
    for (int i = 0; i < RankedByWarp; ++i)
      places[i] += key_sorts_before<F::Descending>(key, keys[i], other < first + i) ? 1 : 0;
  }
  INGOT_UNROLL
  for (int i = 0; i < RankedByWarp; ++i) {
    for (int mask = 16; mask > 0; mask /= 2) places[i] += shuffle_xor(places[i], mask);
    if (lane == 0 && first + i < F::Columns)
      functor.positions()[row * F::Columns + places[i]] = first + i;
  }
}

template <class F>
void launch_sort(const F& functor, const Context& context) {
  // Counting is quadratic, but a network leaves a row to one block, which waits at each step.
  constexpr int64_t Elements = int64_t{F::Rows} * F::Columns;
  if constexpr (sorts_on_chip_v<F> ? Elements <= 32768
                                   : (F::Columns > 32 && F::Columns <= 512) || Elements <= 200000) {
    constexpr int64_t Groups = (F::Columns + RankedByWarp - 1) / RankedByWarp;
    launch(rank<F, Groups>,
           {.blocks_x = (Groups * F::Rows + RankingWarps - 1) / RankingWarps,
            .threads = 32 * RankingWarps,
            .cached = true},
           context, functor);
  } else {
    constexpr int Threads = F::Columns >= 2048 ? 1024 : (F::Columns + 63) / 64 * 32;
    launch(
        sort<F, Threads>,
        {.blocks_x = F::Rows,
         .threads = Threads,
         .shared_bytes = sorts_on_chip_v<F> ? static_cast<int>(F::Columns * sizeof(uint64_t)) : 0},
        context, functor);
  }
}

}  // namespace ingot::rt
