// The ring of a block that takes many tiles of two plain matrices.
#pragma once

#include "runtime/cuda/operand_ring.cuh"

namespace ingot::rt::portable {

/// The main loop goes round it in laps of one slice for each stage. A thread holds the address of
/// each of its packets, so that within a lap all offsets are constants.
template <class F, int TileM, int TileN, int Threads, int MaxStages, int SliceBytes,
          class Base = OperandRing<F, F::Columns, TileM, TileN, Threads, MaxStages, SliceBytes>>
class PersistentRing : public Base {
 public:
  using Base::Base;

  /// Moves on to the block's next tile that is not spare, if it has one.
  INGOT_DEVICE bool take_next_tile() {
    for (turn_ += blocks_x(); turn_ < Base::tiles(this->functor); turn_ += blocks_x()) {
      this->find_tile(turn_);
      if (!this->is_spare()) return true;
    }
    return false;
  }

  INGOT_DEVICE void start() {
    await_previous();
    restart();
  }

  /// For a later tile, once the last slice's advance() has freed every stage.
  INGOT_DEVICE void restart() {
    const F& f = this->functor;
    const int row = thread_index() / Packets, k = thread_index() % Packets * Base::PacketSize;
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int m = this->first_row + row + i * RowsAtOnce;
      const int n = this->first_column + row + i * RowsAtOnce - TileM;
      const void* packet =
          i * RowsAtOnce < TileM
              ? static_cast<const void*>(
                    f.address_a(this->batch, Base::WholeRows ? m : op_min(m, f.M - 1), k))
              : f.address_b(this->batch, F::Columns % TileN == 0 ? n : op_min(n, F::Columns - 1),
                            k);
      packets_[i] = static_cast<const char*>(packet);
    }
    this->stage = 0;
    lap_slice_ = 0;
    INGOT_UNROLL
    for (int stage = 0; stage < Lap; ++stage) fill(stage);
  }

  /// While the slices from `first` on are multiplied, those of the next lap take their stages.
  INGOT_DEVICE void begin_lap(int first) {
    this->stage = 0;
    lap_slice_ = first + Lap;
  }

  INGOT_DEVICE void refill(int /*slice*/) { fill(this->stage == 0 ? Lap - 1 : this->stage - 1); }

 private:
  static constexpr int Lap = Base::Stages;
  static constexpr int Packets = SliceBytes / 16, RowsAtOnce = Threads / Packets;
  static constexpr int Count = (TileM + TileN) / RowsAtOnce;
  static_assert(TileM % RowsAtOnce == 0 && TileN % RowsAtOnce == 0 && RowsAtOnce % 8 == 0);
  static_assert(F::K % Base::TileK == 0 && Lap > 1 && !Turing && !requires { F::FrontK; });
  static_assert(std::is_same_v<decltype(F::LayoutA), const MatrixOperand>);

  INGOT_DEVICE void fill(int stage) const {
    char* to = Base::a_of(stage) +
               Base::TileA::offset(0, thread_index() / Packets, thread_index() % Packets);
    const bool wanted = lap_slice_ + stage < Base::Slices;
    INGOT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const char* lap = packets_[i] + lap_slice_ * SliceBytes;
      copy_async(to + i * RowsAtOnce * SliceBytes, lap + stage * SliceBytes, true, wanted);
    }
    commit_copies();
  }

  unsigned turn_ = block_x();
  unsigned lap_slice_;  ///< The slice that fill(0) brings.
  const char* packets_[Count];
};

}  // namespace ingot::rt::portable
