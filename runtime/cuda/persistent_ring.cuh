// The ring of a block that takes many tiles of two plain matrices.
#pragma once

#include "runtime/cuda/operand_ring.cuh"

namespace ingot::rt::portable {

/// The main loop goes round it in laps of one slice for each stage, so that a thread works out its
/// packets' addresses once in a lap, and adds only constants to them.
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
    aim();
    fill_from(0);
  }

  /// While the slices from `first` on are multiplied, those of the next lap take their stages.
  /// After a tile's last lap comes the next tile's first.
  INGOT_DEVICE void begin_lap(int first) {
    this->stage = 0;
    lap_slice_ = first + Lap;
    if (first + Lap >= Base::Slices && take_next_tile()) aim();
  }

  /// Says whether there is another tile. A short last lap has left some of its stages empty.
  INGOT_DEVICE bool end_tile() {
    this->stage = 0;
    if constexpr (Base::Slices % Lap != 0) fill_from(Base::Slices % Lap);
    return turn_ < Base::tiles(this->functor);
  }

  INGOT_DEVICE void refill(int /*slice*/) { fill(this->stage == 0 ? Lap - 1 : this->stage - 1); }

 private:
  static constexpr int Lap = Base::Stages;
  static constexpr int Packets = SliceBytes / 16, RowsAtOnce = Threads / Packets;
  static_assert(TileM % RowsAtOnce == 0 && TileN % RowsAtOnce == 0 && RowsAtOnce % 8 == 0);
  static_assert(F::K % Base::TileK == 0 && Lap > 1 && !Turing && !requires { F::FrontK; });

  /// With constant offsets between a thread's rows, ptxas holds fewer addresses, and adds to them
  /// for each stage. Only the most sums, or the most packets, need those registers.
  static constexpr bool IsCrowded = TileM * TileN / Threads > 128 || SliceBytes > 64;

  /// A thread's packets of one operand. Rows past its end repeat the last one.
  template <int Rows, int64_t RowStride, bool WholeTiles>
  struct Source {
    static_assert(RowStride > 0, "the operand must be a plain matrix");
    const char* first;
    int rows_left;

    INGOT_DEVICE void aim(int row, int rows, auto address) {
      if constexpr (!WholeTiles) row = op_min(row, rows - 1);
      first = reinterpret_cast<const char*>(address(row));
      rows_left = rows - 1 - row;
    }

    INGOT_DEVICE void copy(char* to, unsigned lap_slice, int stage) const {
      constexpr int64_t RowBytes = RowStride * sizeof(typename F::Element);
      INGOT_UNROLL
      for (int row = 0; row < Rows; row += RowsAtOnce) {
        const int below = row == 0 || (WholeTiles && IsCrowded) ? row : op_min(row, rows_left);
        const char* lap = opaque(first + lap_slice * SliceBytes + below * RowBytes);
        copy_async(to + row * SliceBytes, lap + stage * SliceBytes, true,
                   lap_slice + stage < Base::Slices);
      }
    }
  };

  INGOT_DEVICE void aim() {
    const F& f = this->functor;
    const int row = thread_index() / Packets, k = thread_index() % Packets * Base::PacketSize;
    a_.aim(this->first_row + row, f.M, [&](int m) { return f.address_a(this->batch, m, k); });
    b_.aim(this->first_column + row, F::Columns,
           [&](int n) { return f.address_b(this->batch, n, k); });
    lap_slice_ = 0;
  }

  INGOT_DEVICE void fill_from(int first_stage) const {
    INGOT_UNROLL
    for (int stage = first_stage; stage < Lap; ++stage) fill(stage);
  }

  INGOT_DEVICE void fill(int stage) const {
    char* to = Base::a_of(stage) +
               Base::TileA::offset(0, thread_index() / Packets, thread_index() % Packets);
    a_.copy(to, lap_slice_, stage);
    b_.copy(to + TileM * SliceBytes, lap_slice_, stage);
    commit_copies();
  }

  unsigned turn_ = block_x();
  unsigned lap_slice_;  ///< The slice that fill(0) brings.
  Source<TileM, row_stride(F::LayoutA), Base::WholeRows> a_;
  Source<TileN, row_stride(F::LayoutB), F::Columns % TileN == 0> b_;
};

}  // namespace ingot::rt::portable
