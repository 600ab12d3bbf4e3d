// Running sums, with a block for each row.
#pragma once

#include "runtime/cuda/votes.cuh"

namespace ingot::rt {

/// Each thread sums `Items` neighbours, and adds what the threads before it have summed.
template <class F, int Threads, int Items>
INGOT_KERNEL(Threads, 1)
void scan(INGOT_PARAMETER F functor) {
  using Offset = typename F::Offset;
  using Total = decltype(functor.term(0, 0));
  release_next();
  await_previous();
  const Offset row = block_x();
  auto* totals = functor.totals() + row * F::Columns;
  Total carried{};
  INGOT_NO_UNROLL
  for (Offset start = 0; start < F::Columns; start += Threads * Items) {
    const Offset first = start + thread_index() * Items;
    Total sums[Items];
    INGOT_UNROLL
    for (int i = 0; i < Items; ++i)
      sums[i] = first + i < F::Columns ? functor.term(row, first + i) : Total{};
    INGOT_UNROLL
    for (int i = 1; i < Items; ++i) sums[i] = op_add(sums[i - 1], sums[i]);
    const Prefix<Total> prefix =
        block_prefix<Threads>(sums[Items - 1], reinterpret_cast<Total*>(shared_memory()));
    const Total before = op_add(carried, prefix.before);
    INGOT_UNROLL
    for (int i = 0; i < Items; ++i) {
      if (first + i < F::Columns)
        totals[first + i] = convert<typename F::Element>(op_add(before, sums[i]));
    }
    carried = op_add(carried, prefix.total);
  }
}

template <class F>
void launch_scan(const F& functor, const Context& context) {
  constexpr int Items = F::Columns <= 4096 ? 4 : 9;
  constexpr int Threads =
      F::Columns >= 1024 * Items ? 1024 : (F::Columns - 1) / Items / 32 * 32 + 32;
  launch(scan<F, Threads, Items>,
         {.blocks_x = F::Rows, .threads = Threads, .shared_bytes = 32 * 8, .cached = true}, context,
         functor);
}

}  // namespace ingot::rt
