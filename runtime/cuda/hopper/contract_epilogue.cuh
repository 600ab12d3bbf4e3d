// The two ways in which a consumer warp of the sm_90 product finishes a tile. Either starts its
// loads when constructed, before the main loop.
#pragma once

#include "runtime/cuda/hopper/contract_boxes.cuh"

namespace ingot::rt::hopper {

/// The first of a warp's 16 rows in one of its slabs. `warp` counts among those that share a tile.
template <class Plan>
INGOT_DEVICE int strip_row(int warp, int slab) {
  return (warp / 4 * Plan::Slabs + slab) * 64 + warp % 4 * 16;
}

/// What the main loop leaves for the epilogue's loads.
template <class Plan>
INGOT_FN constexpr int spare_registers() {
  return Plan::Block::ConsumerRegisters - Plan::SumRegisters - Plan::WorkRegisters;
}

/// Straight from registers, with as many loads in flight as the free registers can take.
template <class Plan>
class DirectEpilogue {
 public:
  using F = typename Plan::Functor;
  using Total = typename Plan::Total;

  INGOT_DEVICE DirectEpilogue(const F& functor, typename Plan::Tile tile, int warp)
      : functor_(functor), tile_(tile), warp_(warp) {
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) rows_[slab].template start<Holds>(strip(slab));
    if constexpr (FetchesEarly) fetch<0, fetched_before(0)>();
  }

  /// Comes before finish(), and needs no sums.
  INGOT_DEVICE void settle_rows() {
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) rows_[slab].template settle<Holds>(strip(slab));
  }

  template <int Piece = 0>
  INGOT_DEVICE void finish(const Total (&sums)[Plan::Slabs][Plan::TileN / 2], Boxes<Plan>& boxes) {
    constexpr int Slab = Piece / Strip::Blocks, Block = Piece % Strip::Blocks;
    if constexpr (Piece == 0 && !FetchesEarly) fetch<0, fetched_before(0)>();
    const Total* own = sums[Slab] + Block * PieceRegisters;
    if constexpr (Plan::Boxes > 0) {
      if constexpr (Piece == 0) boxes.begin_tile();
      if constexpr (Block % Plan::BoxBlocks == 0) boxes.open();
      strip(Slab).finish(Block, own, fetched_[Piece], rows_[Slab],
                         [&](int half) { return boxes.place(Block % Plan::BoxBlocks, half); });
      if constexpr ((Block + 1) % Plan::BoxBlocks == 0) boxes.close();
    } else {
      strip(Slab).finish(Block, own, fetched_[Piece], rows_[Slab]);
    }
    if constexpr (Piece + 1 < Pieces) {
      fetch<fetched_before(Piece), fetched_before(Piece + 1)>();
      finish<Piece + 1>(sums, boxes);
    }
  }

 private:
  using Strip = typename Plan::Epilogue;
  static constexpr int Pieces = Plan::Slabs * Strip::Blocks, PieceRegisters = Strip::BlockWidth / 2;
  static constexpr int RowRegisters = Plan::Slabs * RowValues<F>::Registers;
  static constexpr bool Holds = RowRegisters + Plan::FetchRegisters <= spare_registers<Plan>();
  /// Split floats take so long that waiting for a late load costs less than a spill.
  static constexpr bool FetchesEarly = !Plan::SplitTf32 || Holds;

  /// Each finished piece frees the registers of its sums for more loads.
  static INGOT_FN constexpr int fetched_before(int piece) {
    const int spare = spare_registers<Plan>() - (Holds && piece == 0 ? RowRegisters : 0);
    return least(Pieces,
                 piece + greatest(1, (spare + piece * PieceRegisters) / Plan::FetchRegisters));
  }

  INGOT_DEVICE Strip strip(int slab) const {
    Strip strip(functor_, tile_.batch, tile_.row + strip_row<Plan>(warp_, slab), tile_.column);
    if constexpr (Plan::Slides) {
      const int lower = Plan::result_row(functor_, strip.row + 8);
      strip.row = Plan::result_row(functor_, strip.row);
      strip.gap = lower - strip.row;
    } else {
      // Where tiles divide the result, this removes the clamps and most branches around stores. Do
      // not tighten it: with no branch left, ptxas delays all the stores to the end and spills.
      if constexpr (shared_v<F> && comes_in_v<F, Plan::JobRows>) strip.rows = 3 << 29;
      const int rows = divide_up(strip.rows, Plan::JobRows) * Plan::JobRows;
      __builtin_assume(strip.row >= 0);
      __builtin_assume(strip.row < rows - 8);
    }
    __builtin_assume(strip.n >= 0);
    __builtin_assume(strip.n <= (Plan::JobsN - 1) * Plan::TileN / F::Parts + 3 * Strip::Run);
    return strip;
  }

  template <int Begin, int End>
  INGOT_DEVICE void fetch() {
    INGOT_UNROLL
    for (int piece = Begin; piece < End; ++piece) {
      fetched_[piece] = strip(piece / Strip::Blocks).fetch(piece % Strip::Blocks);
    }
  }

  const F& functor_;
  typename Plan::Tile tile_;
  int warp_;
  typename Strip::Fetched fetched_[Pieces];
  RowValues<F> rows_[Plan::Slabs];
};

/// For split k. Every rank sends piece p to the inbox of rank p % SplitK, which adds the parts in
/// the order of the ranks. An inbox is indexed by slot (p / SplitK), sender, vector and lane.
template <class Plan>
class SplitEpilogue {
 public:
  using F = typename Plan::Functor;
  using Total = typename Plan::Total;

  static INGOT_DEVICE int inbox_bytes() {
    return divide_up(Plan::Pieces - Plan::rank(), Plan::SplitK) * Plan::SplitK * Plan::PieceBytes;
  }

  INGOT_DEVICE SplitEpilogue(const F& functor, typename Plan::Tile tile, int warp)
      : functor_(functor), tile_(tile), warp_(warp) {
    INGOT_UNROLL
    for (int round = 0; round < Rounds; ++round) {
      const int piece = least(own_piece(round), Plan::Pieces - 1);
      rows_[round].template start<Holds>(strip(piece));
      fetched_[round] = strip(piece).fetch(piece % Strip::Blocks);
    }
  }

  INGOT_DEVICE void settle_rows() {
    INGOT_UNROLL
    for (int round = 0; round < Rounds; ++round)
      rows_[round].template settle<Holds>(strip(least(own_piece(round), Plan::Pieces - 1)));
  }

  INGOT_DEVICE void finish(const Total (&sums)[Plan::Slabs][Plan::TileN / 2],
                           Boxes<Plan>& /*none*/) {
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) {
      INGOT_UNROLL
      for (int block = 0; block < Strip::Blocks; ++block) {
        const int row = strip_row<Plan>(warp_, slab);
        if (Plan::HeldRows == Plan::TileM || row < Plan::HeldRows)
          send(row / 16 * Strip::Blocks + block, sums[slab] + block * 4 * Vectors);
      }
    }
    Plan::inbox_full().wait(0);
    INGOT_UNROLL
    for (int round = 0; round < Rounds; ++round) {
      const int piece = own_piece(round);
      if (piece < Plan::Pieces) {
        Total total[4 * Vectors];
        add_parts(round * Warps + warp_, total);
        strip(piece).finish(piece % Strip::Blocks, total, fetched_[round], rows_[round]);
      }
    }
  }

 private:
  using Strip = typename Plan::Epilogue;
  static constexpr int Warps = Plan::Block::ConsumerWarps,
                       Rounds = divide_up(Plan::PiecesPerRank, Warps);
  static constexpr int Vectors = Strip::BlockWidth / 8, VectorBytes = 32 * sizeof(float4);
  static constexpr bool Holds =
      Rounds * (RowValues<F>::Registers + Plan::FetchRegisters) <= spare_registers<Plan>();

  INGOT_DEVICE int own_piece(int round) const {
    return (round * Warps + warp_) * Plan::SplitK + Plan::rank();
  }

  INGOT_DEVICE Strip strip(int piece) const {
    return Strip(functor_, tile_.batch, tile_.row + piece / Strip::Blocks * 16, tile_.column);
  }

  static INGOT_DEVICE int inbox_offset(int slot, int sender) {
    return Plan::InboxOffset + (slot * Plan::SplitK + sender) * Plan::PieceBytes +
           lane_in_warp() * sizeof(float4);
  }

  static INGOT_DEVICE void send(unsigned piece, const Total* sums) {
    const int owner = piece % Plan::SplitK;
    const uint32_t to =
        address_in_block(Plan::memory() + inbox_offset(piece / Plan::SplitK, Plan::rank()), owner);
    const uint32_t done = address_in_block(Plan::inbox_full().address, owner);
    INGOT_UNROLL
    for (int i = 0; i < Vectors; ++i) {
      const auto word = [&](int j) { return bit_cast<uint32_t>(sums[4 * i + j]); };
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
          "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(to + i * VectorBytes),
          "r"(done), "r"(word(0)), "r"(word(1)), "r"(word(2)), "r"(word(3))
          : "memory");
    }
  }

  static INGOT_DEVICE void add_parts(int slot, Total (&total)[4 * Vectors]) {
    INGOT_UNROLL
    for (int sender = 0; sender < Plan::SplitK; ++sender) {
      INGOT_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        const char* from = shared_memory() + inbox_offset(slot, sender) + i * VectorBytes;
        const auto part = load_packet<4>(reinterpret_cast<const Total*>(from));
        INGOT_UNROLL
        for (int j = 0; j < 4; ++j)
          total[4 * i + j] = sender == 0 ? part[j] : op_add(total[4 * i + j], part[j]);
      }
    }
  }

  const F& functor_;
  typename Plan::Tile tile_;
  int warp_;
  typename Strip::Fetched fetched_[Rounds];
  RowValues<F> rows_[Rounds];
};

}  // namespace ingot::rt::hopper
