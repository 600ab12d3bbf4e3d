// Results that leave the sm_90 product through the copy engine, and a residual that comes the same
// way. See "Boxes" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hopper/contract_plan.cuh"

namespace ingot::rt::hopper {

/// Of this thread's eight results, in one of its two rows and one of the box's blocks.
template <class Staged>
INGOT_DEVICE Staged* place_in_box(int start, int block, int half) {
  const unsigned row = thread_index() % WarpgroupThreads / 32 * 16 + lane_in_warp() / 4 + 8 * half;
  const unsigned plain = row * BoxRowBytes + (block * 32 + lane_in_warp() % 4 * 8) * sizeof(Staged);
  const unsigned swizzled = plain ^ (plain / 128 % (BoxRowBytes / 16) * 16);
  return reinterpret_cast<Staged*>(shared_memory() + start + swizzled);
}

/// A consumer's view of its ring of boxes. A box is "full" once the epilogue may use it, and
/// "empty" once that has left its results there.
template <class Plan>
class Boxes {
 public:
  INGOT_DEVICE explicit Boxes(int consumer)
      : ring_(Plan::box_ring(consumer)), first_(Plan::first_box(consumer)) {}

  INGOT_DEVICE void open() const { ring_.await_full(); }

  INGOT_DEVICE auto* place(int block, int half) const {
    return place_in_box<typename Plan::Functor::Staged>(first_ + ring_.stage * BoxBytes, block,
                                                        half);
  }

  INGOT_DEVICE void close() {
    sync_warp();
    if (lane_in_warp() == 0) ring_.empty().arrive();
    ring_.advance();
  }

  /// Where a tile fills the ring a whole number of times, each box's address becomes a constant.
  INGOT_DEVICE void begin_tile() {
    if constexpr (Plan::TileBoxes % Plan::Boxes == 0) ring_.stage = 0;
  }

 private:
  Ring<Plan::Boxes> ring_;
  int first_;
};

/// One thread for each consumer, in a warp that would otherwise be idle.
template <class Plan>
struct BoxCarrier {
  const typename Plan::Maps& maps;
  typename Plan::Work work;
  int consumer;

  INGOT_DEVICE void run() const {
    Cursor filled = first(), ahead = filled;
    await_previous();
    INGOT_NO_UNROLL
    for (int box = 0; box < Plan::Boxes; ++box) offer(ahead);
    while (filled.job < work.jobs()) {
      filled.ring.empty().wait(filled.ring.parity);
      fence_async_proxy();
      store_box(maps.of[Plan::ResultMap], address(filled), column(filled), row(filled),
                filled.tile.batch);
      await_stored_boxes();
      offer(ahead);
      advance(filled);
    }
  }

 private:
  struct Cursor {
    Ring<Plan::Boxes> ring;
    int job;
    typename Plan::Tile tile;
    int box = 0;
  };

  static constexpr int Across = Plan::TileBoxes / Plan::Slabs;

  INGOT_DEVICE Cursor first() const {
    const int job = Plan::first_job() + (Plan::PingPong ? consumer * Plan::MostClusters : 0);
    return {Plan::box_ring(consumer), job, work.tile(least(job, work.jobs() - 1))};
  }

  INGOT_DEVICE void advance(Cursor& at) const {
    at.ring.advance();
    if (++at.box < Plan::TileBoxes) return;
    at.box = 0;
    at.job += Plan::Turns * Plan::MostClusters;
    if (at.job < work.jobs()) at.tile = work.tile(at.job);
  }

  INGOT_DEVICE void offer(Cursor& at) const {
    if (at.job >= work.jobs()) return;
    if constexpr (Plan::HasResidual) {
      at.ring.full().arrive_expecting(BoxBytes);
      load_box(address(at), maps.of[Plan::ResidualMap], at.ring.full(), column(at), row(at),
               Plan::Functor::LayoutResidual.batch_stride != 0 ? at.tile.batch : 0);
    } else {
      at.ring.full().arrive();
    }
    advance(at);
  }

  INGOT_DEVICE uint32_t address(const Cursor& at) const {
    return Plan::memory() + Plan::first_box(consumer) + at.ring.stage * BoxBytes;
  }
  INGOT_DEVICE int row(const Cursor& at) const {
    return at.tile.row +
           ((Plan::PingPong ? 0 : consumer * Plan::Slabs) + at.box / Across) * BoxRows;
  }
  static INGOT_DEVICE int column(const Cursor& at) {
    return at.tile.column / Plan::Functor::Parts + at.box % Across * 32 * Plan::BoxBlocks;
  }
};

/// The types are those of plain bits, which the copy engine leaves as they are.
template <class F>
CUtensorMap box_map(const F& functor, const typename F::Staged* base, MatrixOperand layout) {
  return tiled_map(
      base, F::N, {{functor.M, layout.row_stride}, {F::Batch, layout.batch_stride}}, BoxRows,
      sizeof(*base) == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
      BoxRowBytes);
}

}  // namespace ingot::rt::hopper
