// Streams a block's tiles of A and B through shared memory with cp.async.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

struct PlainColumnOrder {
  static INGOT_DEVICE int column(int row) { return row; }
};

/// A stage holds 128 bytes of k for TileM rows of A, then for TileN of B's `Columns` rows. Row r of
/// B's tile is its column Order::column(r). Rows past an operand's end repeat its last one.
template <class F, int Columns, int TileM, int TileN, int Threads, int MaxStages,
          class Order = PlainColumnOrder>
struct OperandRing {
  static constexpr int PacketSize = 16 / sizeof(typename F::Element);
  static constexpr int TileK = 8 * PacketSize;
  static constexpr int Slices = (F::K + TileK - 1) / TileK;
  static constexpr int Stages = Slices < MaxStages ? Slices : MaxStages;
  static constexpr int StageBytes = (TileM + TileN) * 128;
  static constexpr int SharedBytes = Stages * StageBytes;
  static constexpr int TilesM = (F::M + TileM - 1) / TileM, TilesN = (Columns + TileN - 1) / TileN;
  static constexpr int Blocks = F::Batch * TilesM * TilesN;
  static_assert(MaxStages >= 2 && Slices > 0);

  const F& functor;
  int batch, first_row, first_column;
  int stage = 0;

  /// Blocks walk down bands of eight tiles, so that those which run together share operands.
  INGOT_DEVICE explicit OperandRing(const F& f) : functor(f) {
    constexpr int Band = TilesM < 8 ? TilesM : 8;
    const int tile = block_x() % (TilesM * TilesN);
    const int top = tile / (Band * TilesN) * Band, within = tile % (Band * TilesN);
    constexpr int LastBand = TilesM % Band == 0 ? Band : TilesM % Band;
    const bool full = top + Band <= TilesM;
    batch = F::Batch > 1 ? block_x() / (TilesM * TilesN) : 0;
    first_row = (top + (full ? within % Band : within % LastBand)) * TileM;
    first_column = (full ? within / Band : within / LastBand) * TileN;
  }

  /// The XOR spreads one packet of eight neighbouring rows over all banks.
  static INGOT_DEVICE int offset(int row, int packet) {
    return row * 128 + (packet ^ row % 8) * 16;
  }

  INGOT_DEVICE const char* tile_a() const { return shared_memory() + stage * StageBytes; }
  INGOT_DEVICE const char* tile_b() const { return tile_a() + TileM * 128; }

  /// Fills the ring, weights first, and waits for the previous kernel and for the first slice.
  INGOT_DEVICE void start() const {
    if constexpr (F::ConstantB) {
      INGOT_UNROLL
      for (int slice = 0; slice < Stages; ++slice) copy_b(slice, slice);
    }
    await_previous();
    INGOT_UNROLL
    for (int slice = 0; slice < Stages; ++slice) {
      copy_a(slice, slice);
      if constexpr (!F::ConstantB) copy_b(slice, slice);
      commit_copies();
    }
    await_copies<Stages - 1>();
    sync_block();
  }

  /// Gives up `slice`, which this thread has finished reading, and waits for the next one.
  INGOT_DEVICE void advance(int slice) {
    if constexpr (Stages > 1) {
      await_copies<Stages - 2>();
      sync_block();
      if (Slices > Stages && slice + Stages < Slices) {
        copy_a(slice + Stages, stage);
        copy_b(slice + Stages, stage);
      }
      commit_copies();
      stage = stage + 1 == Stages ? 0 : stage + 1;
    }
  }

 private:
  /// Calls request(place, row, k, inside) for each of this thread's packets.
  template <int Rows, class Request>
  static INGOT_DEVICE void copy(char* tile, int slice, Request request) {
    constexpr int Step = Threads / 8;
    const int packet = thread_index() % 8, first = thread_index() / 8;
    const int k = slice * TileK + packet * PacketSize;
    const bool inside = F::K % TileK == 0 || k < F::K;
    INGOT_UNROLL
    for (int base = 0; base < Rows; base += Step) {
      if (base + Step > Rows && base + first >= Rows) break;
      request(tile + base / 8 * 1024 + offset(base % 8 + first, packet), base + first,
              inside ? k : 0, inside);
    }
  }

  INGOT_DEVICE void copy_a(int slice, int to) const {
    copy<TileM>(
        shared_memory() + to * StageBytes, slice, [&](char* place, int row, int k, bool inside) {
          const int m = F::M % TileM == 0 ? first_row + row : op_min(first_row + row, F::M - 1);
          copy_async(place, functor.address_a(batch, m, k), inside && functor.has_a(batch, m, k));
        });
  }

  INGOT_DEVICE void copy_b(int slice, int to) const {
    copy<TileN>(
        shared_memory() + to * StageBytes + TileM * 128, slice,
        [&](char* place, int row, int k, bool inside) {
          const int n = first_column + Order::column(row);
          copy_async(place,
                     functor.address_b(batch, Columns % TileN == 0 ? n : op_min(n, Columns - 1), k),
                     inside);
        });
  }
};

}  // namespace ingot::rt::portable
