// Scatters whose updates may collide. Each place belongs to one warp, which reads all the indices
// and applies its own updates in order, so the result is that of a single thread.
#pragma once

#include "runtime/cuda/votes.cuh"

namespace ingot::rt {

struct ScatterConfig {
  int owners = 1;     ///< How many warps share the places of a row. A power of two.
  int warp_rows = 1;  ///< 32 if all rows have the same indices, and else 1.
};

inline constexpr int ScatterWarps = 4;

template <class F, int Owners, int WarpRows>
INGOT_KERNEL(32 * ScatterWarps, 1)
void scatter(INGOT_PARAMETER F functor) {
  using Offset = typename F::Offset;
  constexpr int Ahead = 8;
  release_next();
  await_previous();
  const int lane = thread_index() % 32, warp = block_x() * ScatterWarps + thread_index() / 32;
  const Offset first_row = warp / Owners * WarpRows, row = first_row + lane;
  const auto is_mine = [&](Offset column) {
    // Multiplying by the golden ratio spreads places that are a power of two apart.
    const uint32_t mixed = static_cast<uint32_t>(functor.target(first_row, column)) * 0x9E3779B1U;
    return static_cast<int>(uint64_t{mixed} * Owners >> 32) == warp % Owners;
  };
  INGOT_NO_UNROLL
  for (Offset start = 0; start < F::Columns; start += 32 * Ahead) {
    bool mine[Ahead];
    INGOT_UNROLL
    for (int i = 0; i < Ahead; ++i) {
      const Offset column = start + 32 * i + lane;
      mine[i] = is_mine(op_min(column, F::Columns - 1)) && column < F::Columns;
    }
    INGOT_UNROLL
    for (int i = 0; i < Ahead; ++i) {
      INGOT_NO_UNROLL
      for (uint32_t left = ballot(mine[i]); left != 0; left &= left - 1) {
        const Offset column = start + 32 * i + count_bits(~left & (left - 1));
        if (lane < WarpRows && row < F::Rows) functor.update(row, column);
      }
    }
  }
}

template <class F, ScatterConfig Config>
void launch_scatter(const F& functor, const Context& context) {
  static_assert(Config.owners % ScatterWarps == 0);
  constexpr unsigned Groups = (F::Rows + Config.warp_rows - 1) / Config.warp_rows;
  launch(scatter<F, Config.owners, Config.warp_rows>,
         {.blocks_x = Groups * Config.owners / ScatterWarps,
          .threads = 32 * ScatterWarps,
          .cached = true},
         context, functor);
}

}  // namespace ingot::rt
