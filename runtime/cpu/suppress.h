// Non-maximum suppression on the CPU. See "Scans, scatters and suppression" in docs/kernels.md.
#pragma once

#include <cstdlib>

#include "runtime/cpu/thread_pool.h"
#include "runtime/suppression.h"

namespace ingot::rt {

template <class F>
void suppress_row(const F& functor, int64_t row) {
  uint64_t* keys = functor.workspace() + row * F::Columns;
  int64_t count = 0;
  for (int64_t column = 0; column < F::Columns; ++column) {
    const float score = functor.score(row, column);
    if (is_candidate(score)) keys[count++] = candidate_key(score, column);
  }
  qsort(keys, count, sizeof(*keys), [](const void* a, const void* b) {
    return *static_cast<const uint64_t*>(a) < *static_cast<const uint64_t*>(b) ? -1 : 1;
  });

  int64_t* positions = functor.positions() + row * F::Capacity;
  const int64_t most = op_min<int64_t>(functor.most(), F::Capacity);
  const float threshold = functor.threshold();
  int64_t kept = 0;
  for (int64_t i = 0; i < count && kept < most; ++i) {
    const int64_t position = static_cast<uint32_t>(keys[i]);
    const Box box = box_at(functor, row, position);
    int64_t other = 0;
    while (other < kept && !overlap_exceeds(box_at(functor, row, positions[other]), box, threshold))
      ++other;
    if (other == kept) positions[kept++] = position;
  }
  while (kept < F::Capacity) positions[kept++] = -1;
}

template <class F>
void launch_suppress_cpu(const F& functor, const Context& context) {
  parallel_for(context, F::Rows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) suppress_row(functor, row);
  });
}

}  // namespace ingot::rt
