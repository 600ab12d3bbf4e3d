// The product of many rows with packed weights, on mma.sync.
#pragma once

#include "runtime/cuda/choices.cuh"
#include "runtime/cuda/unpacking_tile.cuh"

namespace ingot::rt {
namespace portable {

template <class F, UnpackingConfig Config>
struct UnpackingMma {
  using Tile = UnpackingTile<F, Config>;
  using Stage = typename Tile::Stage;
  static constexpr int TileM = Tile::TileM, Slabs = Tile::Slabs, Stages = Tile::Stages;

  const F& functor;
  Tile tile{functor};

  INGOT_DEVICE void run() {
    const int first = tile.first_step, end = tile.end_step;
    release_next();
    INGOT_NO_UNROLL
    for (int i = 0; i < Stages - 1 && first + i < end; ++i)
      Tile::stage(i).copy_b(functor, tile.first_tile, first + i);
    await_previous();
    INGOT_NO_UNROLL
    for (int i = 0; i < Stages - 1; ++i) {
      if (first + i < end) Tile::stage(i).copy_a(functor, tile.first_row, first + i);
      commit_copies();
    }
    int current = 0, free = Stages - 1;
    INGOT_NO_UNROLL
    for (int step = first; step < end; ++step) {
      await_copies<Stages - 2>();
      sync_block();
      if (step + Stages - 1 < end) {
        Tile::stage(free).copy_b(functor, tile.first_tile, step + Stages - 1);
        Tile::stage(free).copy_a(functor, tile.first_row, step + Stages - 1);
      }
      commit_copies();
      multiply(Tile::stage(current), step);
      free = current;
      current = current + 1 == Stages ? 0 : current + 1;
    }
    tile.conclude();
  }

  INGOT_DEVICE void multiply(const Stage& stage, int step) {
    const int lane = thread_index() % 32;
    const char* rows = stage.memory + (lane / 16 * 8 + lane % 8) * 128;
    typename Stage::Format::Step parts[Slabs];
    INGOT_UNROLL
    for (int packet = 0; packet < 4; ++packet) {
      typename Stage::Fragments weights[Slabs];
      INGOT_UNROLL
      for (int slab = 0; slab < Slabs; ++slab)
        stage.unpack(weights[slab], parts[slab], Tile::own_tile(slab), step, packet);
      INGOT_UNROLL
      for (int i = 0; i < Stage::Slices * TileM / 16; ++i) {
        const int own = i / (TileM / 16), slice = packet * Stage::Slices + own;
        const int row = i % (TileM / 16) * 16;
        uint32_t a[4];
        load_matrices(a, rows + slice / 4 * Stage::PanelBytes + row * 128 +
                             ((slice % 4 * 2 + lane / 8 % 2) ^ lane % 8) * 16);
        INGOT_UNROLL
        for (int j = 0; j < 2 * Slabs; ++j) {
          float* const first = tile.sums[j / 2] + row / 2 + j % 2 * 4;
          float four[4]{first[0], first[1], first[2], first[3]};
          mma<typename Stage::Element>(four, weights[j / 2][own], a[j % 2 * 2], a[j % 2 * 2 + 1]);
          INGOT_UNROLL
          for (int e = 0; e < 4; ++e) first[e] = four[e];
        }
      }
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Tile::Threads, Kernel::Tile::Resident)
void contract_unpacking(INGOT_PARAMETER F functor) {
  run_for_choice<Kernel>(functor);
}

}  // namespace portable

template <class F, UnpackingConfig Config>
void launch_contract_unpacking(const F& functor, const Context& context) {
  using Kernel = portable::UnpackingMma<F, Config>;
  launch(portable::contract_unpacking<Kernel, F>,
         {.blocks_x = Kernel::Tile::Blocks,
          .blocks_y = choice_count<F>(),
          .threads = Kernel::Tile::Threads,
          .shared_bytes = Kernel::Tile::SharedBytes,
          .cluster_x = unsigned(Config.split_k)},
         context, functor);
}

}  // namespace ingot::rt
