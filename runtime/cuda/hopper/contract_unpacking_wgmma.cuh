// The product of many rows with packed weights, on wgmma. The sums and the unpacked weights leave
// no registers for a producer's warp, so one of the consumers' threads drives the copy engine.
#pragma once

#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/tensor_map.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"
#include "runtime/cuda/unpacking_tile.cuh"

namespace ingot::rt {
namespace hopper {

struct UnpackingMaps {
  CUtensorMap a, words, scales, zeros;
};

/// Each packet is unpacked while the one before it is multiplied.
template <class F, UnpackingConfig Config>
struct UnpackingWgmma {
  using Tile = portable::UnpackingTile<F, Config>;
  using Stage = typename Tile::Stage;
  using Position = Ring<Tile::Stages>;
  using Weights = typename Stage::Fragments[Tile::Slabs];
  static constexpr int Slabs = Tile::Slabs, Stages = Tile::Stages;
  static constexpr int SharedBytes = Tile::SharedBytes + Position::BarrierBytes;

  const UnpackingMaps& maps;
  Tile tile;
  int warp = uniform_warp_index();
  Position ring{shared_address(shared_memory()) + Tile::SharedBytes};
  Position behind = ring;

  INGOT_DEVICE void run() {
    start();
    Weights weights[2];
    pin_sums();
    INGOT_NO_UNROLL
    for (int step = tile.first_step; step < tile.end_step; ++step) {
      const Stage stage = Tile::stage(ring.stage);
      typename Stage::Format::Step parts[Slabs];
      ring.await_full();
      INGOT_UNROLL
      for (int packet = 0; packet < 4; ++packet) {
        INGOT_UNROLL
        for (int slab = 0; slab < Slabs; ++slab)
          stage.unpack(weights[packet % 2][slab], parts[slab], Tile::own_tile(slab), step, packet);
        multiply(weights[packet % 2], stage, packet);
        await_wgmma<1>();
        pin_weights(weights[1 - packet % 2]);
        if (step > tile.first_step && step - 1 + Stages < tile.end_step) {
          if (packet == 0 && elect_lane()) behind.empty().arrive();
          if (packet == 1 && warp == 0 && elect_lane()) refill(step - 1 + Stages);
        }
      }
      behind = ring;
      ring.advance();
    }
    await_wgmma<0>();
    pin_weights(weights[1]);
    pin_sums();
    tile.conclude();
  }

 private:
  INGOT_DEVICE void start() const {
    const int steps = least(Stages, tile.end_step - tile.first_step);
    const bool drives = warp == 0 && elect_lane();
    release_next();
    if (drives) {
      prefetch_map(maps.a);
      ring.init(1, Tile::Warps);
      publish_barriers();
      // Weights do not depend on the previous kernel.
      INGOT_NO_UNROLL
      for (int i = 0; i < steps; ++i) load_b({ring.barriers, i}, tile.first_step + i);
    }
    await_previous();
    if (drives) {
      INGOT_NO_UNROLL
      for (int i = 0; i < steps; ++i) load_a({ring.barriers, i}, tile.first_step + i);
    }
    sync_block();
  }

  INGOT_DEVICE void refill(int step) const {
    behind.empty().wait(behind.parity);
    load_b(behind, step);
    load_a(behind, step);
  }

  static INGOT_DEVICE uint32_t buffer(Position at) {
    return shared_address(shared_memory()) + at.stage * Stage::Bytes;
  }

  /// Also announces the bytes of A.
  INGOT_DEVICE void load_b(Position at, int step) const {
    const int values = Stage::first_block(step) * 16;
    at.full().arrive_expecting(Stage::End);
    load_box(buffer(at) + Stage::WordsOffset, maps.words, at.full(), 0, step * 16, tile.first_tile);
    load_box(buffer(at) + Stage::ScalesOffset, maps.scales, at.full(), values, tile.first_tile, 0);
    if constexpr (F::HasZeros)
      load_box(buffer(at) + Stage::ZerosOffset, maps.zeros, at.full(), values, tile.first_tile, 0);
  }

  INGOT_DEVICE void load_a(Position at, int step) const {
    INGOT_UNROLL
    for (int panel = 0; panel < Stage::StepK / 64; ++panel) {
      load_box(buffer(at) + panel * Stage::PanelBytes, maps.a, at.full(),
               step * Stage::StepK + panel * 64, tile.first_row, 0);
    }
  }

  INGOT_DEVICE void multiply(Weights& weights, const Stage& stage, int packet) {
    const Descriptor rows = Descriptor::at(shared_address(stage.memory));
    pin_weights(weights);
    begin_wgmma();
    INGOT_UNROLL
    for (int i = 0; i < Stage::Slices * Slabs; ++i) {
      const int slab = i % Slabs, slice = packet * Stage::Slices + i / Slabs;
      Wgmma<Tile::TileM>::template multiply_held<typename F::Element, false>(
          tile.sums[slab], weights[slab][i / Slabs],
          rows + (slice / 4 * Stage::PanelBytes + slice % 4 * SliceBytes));
    }
    commit_wgmma();
  }

  static INGOT_DEVICE void pin_weights(Weights& weights) {
    INGOT_UNROLL
    for (int i = 0; i < Stage::Slices * Slabs; ++i) pin(weights[i % Slabs][i / Slabs]);
  }

  INGOT_DEVICE void pin_sums() {
    INGOT_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) pin(tile.sums[slab]);
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Tile::Threads, Kernel::Tile::Resident)
void contract_unpacking_wgmma(INGOT_PARAMETER UnpackingMaps maps, INGOT_PARAMETER F functor) {
  Kernel{maps, {functor}}.run();
}

/// A step's scales or zero points arrive unswizzled, in a row for each tile.
template <class Tile, class Value>
CUtensorMap blocks_map(const Value* values) {
  using Stage = typename Tile::Stage;
  constexpr int Length = Stage::Format::Blocks * 16;
  const MapAxis axes[]{{Stage::AllTiles, Length, Tile::Tiles}, {1, 0}};
  return boxed_map(values, Length, axes, Stage::StepBlocks * 16, UnsignedType<Value>,
                   CU_TENSOR_MAP_SWIZZLE_NONE);
}

template <class Tile, class F>
UnpackingMaps unpacking_maps(const F& functor) {
  constexpr int RowWords = 16, Rows = Tile::Steps * 16;
  const MapAxis rows_of_a[]{{F::M, F::LayoutA.row_stride}, {1, 0}};
  const MapAxis rows_of_words[]{{Rows, RowWords, 16},
                                {Tile::Stage::AllTiles, Rows * RowWords, Tile::Tiles}};
  UnpackingMaps maps{};
  maps.a = tiled_map(functor.base_a(), F::K, rows_of_a, Tile::TileM);
  maps.words = boxed_map(functor.words(), RowWords, rows_of_words, RowWords, UnsignedType<uint32_t>,
                         swizzle_of(RowWords * 4));
  maps.scales = blocks_map<Tile>(functor.scales());
  if constexpr (F::HasZeros) maps.zeros = blocks_map<Tile>(functor.zeros());
  return maps;
}

}  // namespace hopper

template <class F, UnpackingConfig Config>
void launch_contract_unpacking_wgmma(const F& functor, const Context& context) {
  using Kernel = hopper::UnpackingWgmma<F, Config>;
  using Tile = typename Kernel::Tile;
  launch(hopper::contract_unpacking_wgmma<Kernel, F>,
         {.blocks_x = Tile::Blocks,
          .threads = Tile::Threads,
          .shared_bytes = Kernel::SharedBytes,
          .cluster_x = unsigned(Config.split_k),
          // Larger clusters would not all find room.
          .most_in_one_place = Config.split_k <= 2 ? 1 : 0},
         context, hopper::unpacking_maps<Tile>(functor), functor);
}

}  // namespace ingot::rt
