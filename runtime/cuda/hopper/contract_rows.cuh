// The epilogue of a tile that holds whole rows. See "Whole rows" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hopper/contract_epilogue.cuh"

namespace ingot::rt::hopper {

/// Rounds a slab's results, keeps them in the registers that its sums leave, and folds each row.
template <class Plan>
class WholeRowsEpilogue {
 public:
  using F = typename Plan::Functor;
  using Total = typename Plan::Total;

  INGOT_DEVICE WholeRowsEpilogue(const F& functor, typename Plan::Tile tile, int warp)
      : functor_(functor), tile_(tile), warp_(warp) {}

  INGOT_DEVICE void settle_rows() const {}

  /// The `ring` holds the residual, after the tile's last step.
  INGOT_DEVICE void finish(const Total (&sums)[Plan::Slabs][Plan::TileN / 2],
                           Ring<Plan::Stages>& ring) const {
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) {
      Strip strip(functor_, 0, tile_.row + strip_row<Plan>(warp_, slab), 0);
      Results held[2][Strip::Blocks] = {};
      auto fetched = strip.fetch(0);
      INGOT_UNROLL
      for (int block = 0; block < Strip::Blocks; ++block) {
        const auto own = fetched;
        if (block + 1 < Strip::Blocks) fetched = strip.fetch(block + 1);
        if constexpr (Plan::HasResidual)
          take_residual(ring, slab * Strip::Blocks + block, held[0][block], held[1][block]);
        strip.finish(block, sums[slab] + block * Strip::BlockWidth / 2, own, {},
                     [&](int half) { return &held[half][block][0]; });
      }
      INGOT_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int row = strip.row + 8 * half;
        functor_.fold_row(least(row, functor_.M - 1), row < functor_.M, Team<4, 1, 32>{},
                          &held[half][0][0]);
      }
    }
  }

 private:
  using Strip = typename Plan::Epilogue;
  using Staged = typename F::Staged;
  using Results = Packet<Staged, 8>;

  INGOT_DEVICE void take_residual(Ring<Plan::Stages>& ring, int box, Results& upper,
                                  Results& lower) const {
    const int within = box % Plan::StageBoxes;
    if (within == 0) ring.await_full();
    const int start =
        ring.stage * Plan::StageBytes + (within * Plan::Sharers + warp_ / 4) * BoxBytes;
    upper = load_packet<8>(place_in_box<Staged>(start, 0, 0));
    lower = load_packet<8>(place_in_box<Staged>(start, 0, 1));
    if (within + 1 < Plan::StageBoxes && box + 1 < Plan::TileBoxes) return;
    sync_warp();
    Plan::release(ring.empty());
    ring.advance();
  }

  const F& functor_;
  typename Plan::Tile tile_;
  int warp_;
};

}  // namespace ingot::rt::hopper
