// A block's share of a product of many rows with packed weights, which are unpacked in registers on
// their way to the tensor cores. The weights are the instructions' first operand, so the sums come
// out transposed.
#pragma once

#include "runtime/cuda/banded_order.cuh"
#include "runtime/cuda/unpacking_stage.cuh"

namespace ingot::rt {

struct UnpackingConfig {
  int tile_m = 16;  ///< Rows of A: a multiple of 16.
  int warps = 8;    ///< A power of two; at least 4 for wgmma.
  int slabs = 1;    ///< Tiles of 16 rows of B for each warp.
  int stages = 3;   ///< At least 2.
  int split_k = 1;  ///< Blocks of a cluster that share k, on sm_90 and later.
};

namespace portable {

template <class F, UnpackingConfig Config>
struct UnpackingTile {
  static constexpr int TileM = Config.tile_m, Warps = Config.warps, Slabs = Config.slabs;
  static constexpr int MaxStages = Config.stages, Split = Config.split_k;
  static constexpr int Threads = 32 * Warps, Tiles = Warps * Slabs;
  using Stage = UnpackingStage<F, TileM, Tiles, Threads>;
  static constexpr int Steps = Stage::Format::Steps, MostSteps = (Steps + Split - 1) / Split;
  static constexpr int Stages = MostSteps < MaxStages ? MostSteps + 1 : MaxStages;
  static constexpr int TilesM = (F::M + TileM - 1) / TileM;
  static constexpr int TilesN = (Stage::AllTiles + Tiles - 1) / Tiles,
                       Blocks = TilesM * TilesN * Split;
  static constexpr int Band = TilesM < 16 ? TilesM : 16;
  /// The sums turn round in shared memory. Four more floats in each row spread them over the banks.
  static constexpr int Pitch = 16 * Tiles + 4, TotalBytes = TileM * Pitch * 4;
  static constexpr int SharedBytes =
      Stages * Stage::Bytes > TotalBytes ? Stages* Stage::Bytes : TotalBytes;
  static constexpr int Registers = Slabs * (TileM / 2 + 8 * Stage::Slices) + 40;
  static constexpr int Fit = 65536 / (Threads * (Registers > 128 ? Registers : 128));
  static constexpr int Resident = Fit > 1 ? Fit : 1;
  static_assert(F::Batch == 1 && F::Lanes <= 8 && MaxStages >= 2 && Split <= Steps);

  const F& functor;
  int rank = block_x() % unsigned{Split};
  GridCell cell = banded_cell<TilesN, Band>(block_x() / unsigned{Split}, TilesM);
  int first_row = cell.row * TileM, first_tile = cell.column * Tiles;
  int first_step = rank * Steps / Split, end_step = (rank + 1) * Steps / Split;
  float sums[Slabs][TileM / 2] = {};

  static INGOT_DEVICE Stage stage(int index) { return {shared_memory() + index * Stage::Bytes}; }
  static INGOT_DEVICE int own_tile(int slab) { return thread_index() / 32 * Slabs + slab; }

  INGOT_DEVICE void conclude() const {
    sync_block();
    transpose_sums();
    Split > 1 ? sync_cluster_blocks() : sync_block();
    finish();
    // The other blocks may still be reading this one's sums.
    if constexpr (Split > 1) sync_cluster_blocks<false>();
  }

 private:
  static INGOT_DEVICE float* totals() { return reinterpret_cast<float*>(shared_memory()); }

  INGOT_DEVICE void transpose_sums() const {
    const int lane = thread_index() % 32;
    float* const own = totals() + lane % 4 * 2 * Pitch + own_tile(0) * 16 + lane / 4;
    INGOT_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      INGOT_UNROLL
      for (int i = 0; i < TileM / 2; ++i)
        own[(i / 4 * 8 + i % 2) * Pitch + slab * 16 + i / 2 % 2 * 8] = sums[slab][i];
    }
  }

  /// The cluster's blocks share the tile's packets, and add the ranks' sums in order.
  INGOT_DEVICE void finish() const {
    constexpr unsigned Packets = Tiles * Stage::TileColumns / F::Lanes;
    INGOT_UNROLL_SOME
    for (unsigned i = rank * Threads + thread_index(); i < TileM * Packets; i += Split * Threads) {
      const int row = i / Packets, column = i % Packets * F::Lanes;
      const int m = first_row + row, n = first_tile * Stage::TileColumns + column;
      if (m >= F::M || n >= F::N) continue;
      const typename F::Fetched fetched = functor.fetch(0, m, n);
      float whole[F::Parts][F::Lanes];
      INGOT_UNROLL
      for (int j = 0; j < Split * F::Parts; ++j) {
        const int sender = j / F::Parts, part = j % F::Parts;
        const float* from =
            totals() + row * Pitch + (column / 8 * F::Parts + part) * 8 + column % 8;
        if constexpr (Split > 1) from = in_cluster_block(from, sender);
        const auto values = load_packet<F::Lanes>(from);
        INGOT_UNROLL
        for (int lane = 0; lane < F::Lanes; ++lane)
          whole[part][lane] = sender == 0 ? values[lane] : whole[part][lane] + values[lane];
      }
      functor.finish(0, m, n, whole, fetched);
    }
  }
};

}  // namespace portable
}  // namespace ingot::rt
