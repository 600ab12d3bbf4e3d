// Streams a block's tiles of A and B through shared memory.
#pragma once

#include "runtime/cuda/banded_order.cuh"
#include "runtime/cuda/tile_copy.cuh"
#include "runtime/functor.h"

namespace ingot::rt::portable {

struct PlainColumnOrder {
  static INGOT_DEVICE int column(int row) { return row; }
};

constexpr int64_t row_stride(const MatrixOperand& matrix) { return matrix.row_stride; }
constexpr int64_t row_stride(const auto& /*other*/) { return 0; }

constexpr bool skips_pixels(const ImageOperand& image) { return image.stride_x > 1; }
constexpr bool skips_pixels(const auto& /*other*/) { return false; }

/// A stage holds a slice of k for TileM rows of A, then for TileN of B's `Columns` rows. Row r of
/// B's tile is its column Order::column(r). Rows past an operand's end repeat its last one.
template <class F, int Columns, int TileM, int TileN, int Threads, int MaxStages, int SliceBytes,
          class Order = PlainColumnOrder>
struct OperandRing {
  using TileA = SwizzledTile<TileM, SliceBytes>;
  using TileB = SwizzledTile<TileN, SliceBytes>;
  using CopyA = TileCopy<TileA, Threads>;
  using CopyB = TileCopy<TileB, Threads>;
  static constexpr int PacketSize = 16 / sizeof(typename F::Element);
  static constexpr int TileK = SliceBytes / 16 * PacketSize;
  static constexpr int Slices = (F::K + TileK - 1) / TileK;
  /// Registers hold only one slice, so Turing has no use for a third stage.
  static constexpr int Deepest = Turing ? 2 : MaxStages;
  static constexpr int Stages = Slices < Deepest ? Slices : Deepest;
  static constexpr int StageBytes = (TileM + TileN) * SliceBytes;
  static constexpr int SharedBytes = Stages * StageBytes;
  static constexpr int TilesN = (Columns + TileN - 1) / TileN;
  static constexpr bool WholeRows = comes_in_v<F, TileM>;
  /// For the places of A's rows. Where windows skip pixels, no row's follows from another's.
  static constexpr int PlaceRegisters = (skips_pixels(F::LayoutA) ? 4 : 3) * CopyA::Count;
  static_assert(MaxStages >= 2 && Slices > 0);

  const F& functor;
  int batch, first_row, first_column;
  int stage = 0;
  CopyA copy_of_a;
  CopyB copy_of_b;

  static INGOT_FN unsigned tiles_m(const F& f) { return (f.M + TileM - 1) / TileM; }
  static INGOT_FN unsigned tiles(const F& f) { return F::Batch * tiles_m(f) * TilesN; }

  INGOT_DEVICE explicit OperandRing(const F& f) : functor(f) { find_tile(block_x()); }

  INGOT_DEVICE bool is_spare() const {
    return skips_v<F> &&
           (first_row >= live_rows(functor, +functor.M) || batch >= live_batch(functor, F::Batch));
  }

  INGOT_DEVICE const char* tile_a() const { return a_of(stage); }
  INGOT_DEVICE const char* tile_b() const { return b_of(stage); }

  /// Starts to fill the ring, and waits for the previous kernel.
  INGOT_DEVICE void start() {
    constexpr int AtOnce = Turing ? 1 : Stages;
    // With no kernel to wait for, the later weights would only hold up the first slice.
    constexpr bool WeightsFirst = F::ConstantB && Overlaps;
    if constexpr (WeightsFirst) {
      INGOT_UNROLL
      for (int slice = 0; slice < AtOnce; ++slice) copy_b(slice, slice);
    }
    await_previous();
    INGOT_UNROLL
    for (int slice = 0; slice < AtOnce; ++slice) {
      copy_a(slice, slice);
      if constexpr (!WeightsFirst) copy_b(slice, slice);
      commit_copies();
    }
  }

  INGOT_DEVICE void await_first() {
    land(0);
    if constexpr (Turing && Stages > 1) {
      copy_a(1, 1);
      copy_b(1, 1);
    }
    await_copies<Stages - 1>();
    sync_block();
  }

  /// Gives up the slice that this thread has finished reading, and waits for the next one.
  INGOT_DEVICE void advance() {
    if constexpr (Stages > 1) {
      stage = stage + 1 == Stages ? 0 : stage + 1;
      land(stage);
      await_copies<Stages - 2>();
      sync_block();
    }
  }

  /// Follows the advance() that gave up `slice`, and reuses its stage.
  INGOT_DEVICE void refill(int slice) {
    if constexpr (Slices > Stages) {
      const int vacant = stage == 0 ? Stages - 1 : stage - 1;
      copy_a(slice + Stages, vacant);
      copy_b(slice + Stages, vacant);
    }
    commit_copies();
  }

 protected:
  INGOT_DEVICE void find_tile(int turn) {
    const unsigned down = tiles_m(functor), in_batch = down * TilesN;
    const unsigned tile = at_turn(functor, turn, static_cast<int>(tiles(functor)));
    const GridCell cell = banded_cell<TilesN, 8>(F::Batch > 1 ? tile % in_batch : tile, down);
    batch = F::Batch > 1 ? tile / in_batch : 0;
    first_row = cell.row * TileM;
    first_column = cell.column * TileN;
  }

  static INGOT_DEVICE char* a_of(int index) { return shared_memory() + index * StageBytes; }

 private:
  static INGOT_DEVICE char* b_of(int index) { return a_of(index) + TileM * SliceBytes; }

  INGOT_DEVICE void land(int index) const {
    copy_of_a.land(a_of(index));
    copy_of_b.land(b_of(index));
  }

  struct Depth {
    int k;  ///< One that the functor accepts, even if the packet is not inside.
    bool inside;
  };

  static INGOT_DEVICE Depth depth(int slice, int packet) {
    const int k = op_min(slice, Slices - 1) * TileK + packet * PacketSize;
    const bool inside = F::K % TileK == 0 || k < F::K;
    return {inside ? k : 0, inside};
  }

  /// Row `first + step` of `rows`. Spelling out a matrix's strides leaves one pointer to advance
  /// for all of a thread's packets; nvcc does not find that by itself.
  template <bool WholeTiles, int64_t RowStride, class Address>
  static INGOT_DEVICE auto locate(int rows, int first, int step, int k, Address address) {
    const int row = WholeTiles ? first + step : op_min(first + step, rows - 1);
    if constexpr (RowStride == 0) {
      return address(row, k);
    } else if constexpr (WholeTiles) {
      return address(first, 0) + k + step * RowStride;
    } else {
      return address(row, 0) + k;
    }
  }

  INGOT_DEVICE void copy_a(int slice, int to) {
    const auto address = [&](int m, int k) { return functor.address_a(batch, m, k); };
    const auto source = [&](int step, int row, int packet) {
      const auto [k, inside] = depth(slice, packet);
      const int m = first_row + row + step;
      return PacketSource{
          locate<WholeRows, row_stride(F::LayoutA)>(functor.M, first_row + row, step, k, address),
          inside && functor.has_a(batch, WholeRows ? m : op_min(m, functor.M - 1), k)};
    };
    copy_of_a.start(a_of(to), source, slice < Slices);
  }

  INGOT_DEVICE void copy_b(int slice, int to) {
    constexpr bool Plain = std::is_same_v<Order, PlainColumnOrder>;
    const auto address = [&](int n, int k) { return functor.address_b(batch, n, k); };
    const auto source = [&](int step, int row, int packet) {
      const auto [k, inside] = depth(slice, packet);
      const int first = first_column + (Plain ? row : Order::column(step + row));
      return PacketSource{locate<Columns % TileN == 0, row_stride(F::LayoutB)>(
                              Columns, first, Plain ? step : 0, k, address),
                          inside};
    };
    copy_of_b.start(b_of(to), source, slice < Slices);
  }
};

}  // namespace ingot::rt::portable
