// A block sorts each row's positions in place, with a bitonic network.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

/// Every comparison puts the earlier element first, so a row need not be a power of two long.
template <class F, int Threads>
INGOT_KERNEL(Threads, 1)
void sort(INGOT_PARAMETER F functor) {
  release_next();
  await_previous();
  const int64_t row = block_x();
  int64_t* positions = functor.positions() + row * F::Columns;
  for (int64_t i = thread_index(); i < F::Columns; i += Threads) positions[i] = i;
  for (int64_t half = 1; half < F::Columns; half *= 2) {
    for (int64_t step = half; step > 0; step /= 2) {
      sync_block();
      for (int64_t i = thread_index(); i < F::Columns; i += Threads) {
        const int64_t other = i ^ (step == half ? 2 * half - 1 : step);
        if (other <= i || other >= F::Columns) continue;
        const int64_t first = positions[i], second = positions[other];
        if (sorts_before(functor, row, second, first)) {
          positions[i] = second;
          positions[other] = first;
        }
      }
    }
  }
}

template <class F>
void launch_sort(const F& functor, const Context& context) {
  constexpr int Threads = F::Columns >= 1024 ? 1024 : (F::Columns + 31) / 32 * 32;
  launch(sort<F, Threads>, {.blocks_x = F::Rows, .threads = Threads}, context, functor);
}

}  // namespace ingot::rt
