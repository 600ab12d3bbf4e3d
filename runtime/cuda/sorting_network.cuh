// A bitonic network for all the threads of a block.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

/// Every comparison puts the earlier item first, so the count need not be a power of two. All
/// threads see the items on entry, and on return.
template <int Threads, class Item, class Count, class Before>
INGOT_DEVICE void sort_in_block(Item* items, Count count, Before is_before) {
  for (Count half = 1; half < count; half *= 2) {
    for (Count step = half; step > 0; step /= 2) {
      for (Count pair = thread_index(); 2 * pair < count + step; pair += Threads) {
        const Count low = 2 * pair - (pair & (step - 1));
        const Count high = low ^ (step == half ? 2 * half - 1 : step);
        if (high >= count) continue;
        const Item first = items[low], second = items[high];
        if (is_before(second, first)) {
          items[low] = second;
          items[high] = first;
        }
      }
      sync_block();
    }
  }
}

}  // namespace ingot::rt
