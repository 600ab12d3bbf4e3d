// Products on mma.sync.
#pragma once

#include <numeric>

#include "runtime/cuda/choices.cuh"
#include "runtime/cuda/fragment_epilogue.cuh"
#include "runtime/cuda/next_weights.cuh"
#include "runtime/cuda/persistent_ring.cuh"
#include "runtime/cuda/residency.h"
#include "runtime/cuda/tf32.cuh"

namespace ingot::rt {

struct MmaConfig {
  int tile_m = 128;  ///< A multiple of 16 * warps_m.
  int tile_n = 128;  ///< Stored columns. A warp's share is a multiple of 16 and of 4L * Parts.
  int warps_m = 2;
  int warps_n = 2;
  int stages = 3;           ///< At least 2, of (tile_m + tile_n) * slice_bytes each.
  bool split_tf32 = false;  ///< For float: three tf32 products, which give fp32 accuracy.
  int slice_bytes = 128;    ///< Of k. A power of two, and a multiple of 64 * warps_k.
  int warps_k = 1;          ///< Groups of warps that share each slice, and add their sums last.
  bool persistent = false;  ///< A block takes many tiles. See "mma.sync" in docs/kernels.md.
};

namespace portable {

template <class F, int TileM, int TileN, int WarpsM, int WarpsN, int Stages, bool SplitTf32,
          int SliceBytes, int WarpsK, bool Persistent>
struct MmaProduct {
  using Element = typename F::Element;
  using Total = Sum<Element>;
  static constexpr int GroupWarps = WarpsM * WarpsN, Threads = 32 * GroupWarps * WarpsK;
  using Ring =
      std::conditional_t<Persistent, PersistentRing<F, TileM, TileN, Threads, Stages, SliceBytes>,
                         OperandRing<F, F::Columns, TileM, TileN, Threads, Stages, SliceBytes>>;
  static constexpr int WarpM = TileM / WarpsM, WarpN = TileN / WarpsN;
  static constexpr int Down = WarpM / 16, Across = WarpN / 8, Steps = SliceBytes / 32 / WarpsK;
  static constexpr bool Tf32 = std::is_same_v<Element, float>;
  static constexpr bool Split = Tf32 && SplitTf32;
  static_assert(TileM % (16 * WarpsM) == 0 && TileN % (16 * WarpsN) == 0 && Steps % 2 == 0);
  static_assert(!Persistent || (WarpsK == 1 && !Tf32));
  static constexpr int Lap = Persistent ? Ring::Stages : 1;

  /// A warp's operands for 32 bytes of k. Each entry of b serves two groups of eight columns.
  struct Fragments {
    uint32_t a[Down][4], b[Across / 2][4];
  };

  /// The epilogue takes a piece at a time: one block of columns of one strip of 16 rows.
  using Epilogue = FragmentEpilogue<F, WarpN>;
  using Fetched = typename Epilogue::Fetched;
  static constexpr int PieceGroups = Epilogue::BlockWidth / 8, Pieces = Down * Epilogue::Blocks;
  static constexpr int Turns = (Pieces + WarpsK - 1) / WarpsK;
  /// Turns that are sure to share their rows.
  static constexpr int TurnsInStrip = std::gcd(Turns, +Epilogue::Blocks);
  static constexpr int ExchangeBytes = WarpsK > 1 ? WarpsK * TileM * TileN * 4 : 0;
  static constexpr int SharedBytes =
      Ring::SharedBytes > ExchangeBytes ? Ring::SharedBytes : ExchangeBytes;

  static constexpr int SumRegisters = Down * Across * (Split || is_float8_v<Element> ? 8 : 4);
  static constexpr int FragmentRegisters = 2 * sizeof(Fragments) / 4;
  static constexpr int FetchRegisters = (sizeof(Fetched) + 3) / 4;
  static constexpr int pieces_in(int registers, int least) {
    const int fitting = registers / FetchRegisters;
    return fitting < least ? least : fitting < Turns ? fitting : Turns;
  }
  /// The epilogue's loads run this many pieces ahead, in the registers of the fragments. A tight
  /// block's would be spilt if they took more than half of those.
  static constexpr bool IsTight =
      Persistent && (Blackwell || (SumRegisters > 128 && FetchRegisters > 16));
  static constexpr int Ahead = pieces_in(FragmentRegisters / (IsTight ? 2 : 1), 1);
  /// Where registers are to spare, some start before the products and so cost no wait.
  static constexpr int Early =
      pieces_in(WarpsK > 1 && SumRegisters <= 64                                  ? 48
                : SumRegisters <= 32 || (SumRegisters <= 64 && Ring::Slices <= 4) ? 32
                                                                                  : 0,
                0);
  /// Just after the barrier, every warp's copies would hold up the fragments. Warps with few sums
  /// wait for memory instead, and so ask at once.
  static constexpr bool RefillsLate = SumRegisters >= 64 && !Turing;
  static constexpr int RowRegisters = Turns / TurnsInStrip * RowValues<F>::Registers;
  static constexpr bool HoldsRows = SumRegisters + RowRegisters <= (WarpsK > 1 ? 120 : 80);
  /// Beside the most sums, not even the rows' finished values have room.
  static constexpr bool RowsComeLast = SumRegisters >= 128 && WarpsK == 1;
  static constexpr int Registers = (HoldsRows ? RowRegisters : 0) + SumRegisters +
                                   FragmentRegisters * (Split ? 2 : 1) + Early * FetchRegisters +
                                   Ring::CopyA::Registers + Ring::CopyB::Registers +
                                   Ring::PlaceRegisters + 32;
  /// Blocks that share a multiprocessor hide each other's ends. None gets under 128 registers.
  static constexpr int Fit = 65536 / (Threads * (Registers > 128 ? Registers : 128));
  static constexpr int Resident = resident_with(SharedBytes, Fit > 1 ? Fit : 1);

  const F& functor;
  Ring ring{functor};
  int lane = thread_index() % 32U, warp = thread_index() / 32U % GroupWarps;
  int group = WarpsK > 1 ? thread_index() / 32U / GroupWarps : 0;
  int warp_row = warp / WarpsN * WarpM, warp_column = warp % WarpsN * WarpN;
  int batch, first_row, first_column;  ///< Of the sums. The ring may be a tile further.
  Total sums[Down][Across][4];
  /// If Split, the products with a low part. For float8, the sums of the slices so far.
  float spare[Down][Across][4];
  RowValues<F> rows[Turns / TurnsInStrip] = {};

  INGOT_DEVICE void run() {
    if (ring.is_spare() && !take_next_tile()) return;
    release_next();
    ring.start();
    INGOT_NO_UNROLL
    for (bool first = true, more = true; more; first = false) {
      Fetched fetched[Turns];
      begin_tile(fetched);
      if (first) prefetch_next_weights<Threads>(functor);
      multiply_tile();
      more = end_tile();
      finish_tile(fetched);
    }
  }

  INGOT_DEVICE bool take_next_tile() {
    if constexpr (Persistent) return ring.take_next_tile();
    return false;
  }

  INGOT_DEVICE bool end_tile() {
    if constexpr (Persistent) return ring.end_tile();
    return false;
  }

  INGOT_DEVICE void begin_tile(Fetched (&fetched)[Turns]) {
    batch = ring.batch;
    first_row = ring.first_row;
    first_column = ring.first_column;
    INGOT_UNROLL
    for (int t = 0; t < Down * Across * 4; ++t) {
      sums[t / 4 / Across][t / 4 % Across][t % 4] = 0;
      spare[t / 4 / Across][t / 4 % Across][t % 4] = 0;
    }
    if (has_pieces()) {
      if constexpr (!RowsComeLast) start_rows();
      INGOT_UNROLL
      for (int turn = 0; turn < Early; ++turn) fetched[turn] = fetch(turn);
    }
  }

  INGOT_DEVICE void multiply_tile() {
    ring.await_first();
    Fragments fragments[2];
    load_a(fragments[0], 0, 0, Down);
    load_b(fragments[0], 0);
    INGOT_NO_UNROLL
    for (int first = 0; first < Ring::Slices; first += Lap) {
      if constexpr (Persistent) ring.begin_lap(first);
      INGOT_UNROLL
      for (int i = 0; i < Lap; ++i) {
        if (i > 0 && i == Ring::Slices % Lap && first + i == Ring::Slices) return;
        multiply_slice(first + i, fragments);
      }
    }
  }

  INGOT_DEVICE void multiply_slice(int slice, Fragments (&fragments)[2]) {
    INGOT_UNROLL
    for (int step = 0; step < Steps; ++step) {
      // After the last slice this loads stale fragments, which nothing uses.
      if (step == Steps - 1) ring.advance();
      Fragments& next = fragments[(step + 1) % 2];
      const int following = (step + 1) % Steps;
      if constexpr (!Persistent) load_a(next, following, 0, Down);
      load_b(next, following);
      if constexpr (Persistent) {
        // A strip's next fragment takes the registers of its last.
        INGOT_UNROLL
        for (int strip = 0; strip < Down; ++strip) {
          multiply(fragments[step % 2], strip, strip + 1);
          load_a(next, following, strip, strip + 1);
          if (step == Steps - 1 && strip == Down * 2 / 3) ring.refill(slice);
        }
      } else {
        if (step == Steps - 1 && !RefillsLate) ring.refill(slice);
        if (2 * step * Ring::PacketSize < F::K) multiply(fragments[step % 2], 0, Down);
        if (step == Steps - 1 && RefillsLate) ring.refill(slice);
      }
    }
    if constexpr (is_float8_v<Element>) promote();
  }

  INGOT_DEVICE void finish_tile(Fetched (&fetched)[Turns]) {
    if constexpr (RowsComeLast) start_rows();
    INGOT_UNROLL
    for (int turn = 0; turn < Turns; turn += TurnsInStrip)
      rows[turn / TurnsInStrip].template settle<HoldsRows>(strip_of(turn));
    if constexpr (WarpsK > 1) publish();
    if (!has_pieces()) return;
    INGOT_UNROLL
    for (int turn = Early; turn < Ahead; ++turn) fetched[turn] = fetch(turn);
    INGOT_UNROLL
    for (int turn = 0; turn < Turns; ++turn) {
      // Without branches, ptxas leaves all the stores to the end, where nothing hides them.
      if (Persistent && first_row_of(turn) >= functor.M) return;
      finish(turn, fetched[turn]);
      // Otherwise ptxas may work on all the pieces at once, and spill.
      if constexpr (SumRegisters >= 64) sync_warp();
      if (turn + Ahead >= Early && turn + Ahead < Turns)
        fetched[turn + Ahead] = fetch(turn + Ahead);
    }
  }

  INGOT_DEVICE void start_rows() {
    INGOT_UNROLL
    for (int turn = 0; turn < Turns; turn += TurnsInStrip)
      rows[turn / TurnsInStrip].template start<HoldsRows>(strip_of(turn));
  }

  /// For the strips from `begin` to `end`.
  INGOT_DEVICE void load_a(Fragments& to, int step, int begin, int end) const {
    const char* a = ring.tile_a() + warp_row * SliceBytes +
                    Ring::TileA::offset(0, lane % 16, 2 * (group * Steps + step) + lane / 16);
    INGOT_UNROLL
    for (int i = begin; i < end; ++i) load_matrices(to.a[i], a + i * 16 * SliceBytes);
  }

  INGOT_DEVICE void load_b(Fragments& to, int step) const {
    const char* b = ring.tile_b() + (warp_column + lane / 16 * 8) * SliceBytes +
                    Ring::TileB::offset(0, lane % 8, 2 * (group * Steps + step) + lane / 8 % 2);
    INGOT_UNROLL
    for (int j = 0; j < Across / 2; ++j) load_matrices(to.b[j], b + j * 16 * SliceBytes);
  }

  template <class Function>
  static INGOT_DEVICE Fragments transform(const Fragments& from, Function function) {
    Fragments to;
    INGOT_UNROLL
    for (int i = 0; i < 4 * Down; ++i) to.a[i / 4][i % 4] = function(from.a[i / 4][i % 4]);
    INGOT_UNROLL
    for (int j = 0; j < 2 * Across; ++j) to.b[j / 4][j % 4] = function(from.b[j / 4][j % 4]);
    return to;
  }

  static INGOT_DEVICE void add_product(Total (&to)[4], const Fragments& left, int i,
                                       const Fragments& right, int j) {
    const uint32_t b0 = right.b[j / 2][j % 2 * 2], b1 = right.b[j / 2][j % 2 * 2 + 1];
    mma<Element, ElementOfB<F>>(to, left.a[i], b0, b1);
  }

  INGOT_DEVICE void multiply(const Fragments& exact, int begin, int end) {
    const Fragments high =
        transform(exact, [](uint32_t bits) { return Tf32 ? round_to_tf32(bits) : bits; });
    if constexpr (Split) {
      multiply_split(high, transform(exact, [](uint32_t bits) { return below_tf32(bits); }));
    } else {
      INGOT_UNROLL
      for (int t = begin * Across; t < end * Across; ++t) {
        // Back and forth, so that neighbours always share an operand.
        const int i = t / Across, j = i % 2 == 0 ? t % Across : Across - 1 - t % Across;
        add_product(sums[i][j], high, i, high, j);
      }
    }
  }

  /// Tensor cores truncate their sums. That is harmless in the small corrections, but the main
  /// product starts from zero each time, and an ordinary addition takes it from there.
  INGOT_DEVICE void multiply_split(const Fragments& high, const Fragments& low)
    requires Split
  {
    INGOT_UNROLL
    for (int t = 0; t < Down * Across; ++t) {
      const int i = t / Across, j = t % Across;
      float product[4] = {};
      add_product(spare[i][j], low, i, high, j);
      add_product(product, high, i, high, j);
      add_product(spare[i][j], high, i, low, j);
      INGOT_UNROLL
      for (int e = 0; e < 4; ++e) sums[i][j][e] += product[e];
    }
  }

  /// Tensor cores keep only 14 bits of a float8 sum, so each slice starts from zero.
  INGOT_DEVICE void promote() {
    INGOT_UNROLL
    for (int t = 0; t < Down * Across * 4; ++t) {
      Total& sum = sums[t / 4 / Across][t / 4 % Across][t % 4];
      spare[t / 4 / Across][t / 4 % Across][t % 4] += sum;
      sum = 0;
    }
  }

  /// Of group `j` of eight columns, counted through all the strips.
  INGOT_DEVICE Packet<Total, 4> own_sums(int j) const {
    Packet<Total, 4> four;
    INGOT_UNROLL
    for (int e = 0; e < 4; ++e) {
      four[e] = sums[j / Across][j % Across][e];
      if constexpr (is_float8_v<Element>) four[e] = spare[j / Across][j % Across][e];
      if constexpr (Split) four[e] = corrected(four[e], spare[j / Across][j % Across][e]);
    }
    return four;
  }

  /// Where this lane's counterpart in the group of warps `owner` leaves own_sums(j).
  INGOT_DEVICE Total* slot(int owner, int j) const {
    return reinterpret_cast<Total*>(shared_memory()) +
           (((owner * GroupWarps + warp) * Down * Across + j) * 32 + lane) * 4;
  }

  INGOT_DEVICE void publish() const {
    sync_block();
    INGOT_UNROLL
    for (int j = 0; j < Down * Across; ++j) store_packet(slot(group, j), own_sums(j));
    sync_block();
  }

  INGOT_DEVICE Packet<Total, 4> whole_sums(int j) const {
    if constexpr (WarpsK == 1) return own_sums(j);
    Packet<Total, 4> four = load_packet<4>(slot(0, j));
    INGOT_UNROLL
    for (int owner = 1; owner < WarpsK; ++owner) {
      const Packet<Total, 4> more = load_packet<4>(slot(owner, j));
      INGOT_UNROLL
      for (int e = 0; e < 4; ++e) four[e] = op_add(four[e], more[e]);
    }
    return four;
  }

  /// Each group of warps has a run of the pieces. With one group this is a constant.
  INGOT_DEVICE int piece_of(int turn) const { return WarpsK > 1 ? group * Turns + turn : turn; }
  INGOT_DEVICE bool has_pieces() const {
    return (WarpsK - 1) * Turns < Pieces || piece_of(0) < Pieces;
  }

  INGOT_DEVICE int first_row_of(int piece) const {
    return first_row + warp_row + piece / Epilogue::Blocks * 16;
  }

  INGOT_DEVICE Epilogue epilogue_of(int piece) const {
    return {functor, batch, first_row_of(piece), first_column + warp_column};
  }

  INGOT_DEVICE Epilogue strip_of(int turn) const {
    return epilogue_of(op_min(piece_of(turn), Pieces - 1));
  }

  INGOT_DEVICE Fetched fetch(int turn) const {
    const int piece = op_min(piece_of(turn), Pieces - 1);
    return epilogue_of(piece).fetch(piece % Epilogue::Blocks);
  }

  INGOT_DEVICE void finish(int turn, const Fetched& fetched) const {
    const int piece = piece_of(turn);
    if (Pieces % WarpsK != 0 && piece >= Pieces) return;
    Total values[4 * PieceGroups];
    INGOT_UNROLL
    for (int j = 0; j < PieceGroups; ++j) {
      const Packet<Total, 4> four = whole_sums(piece * PieceGroups + j);
      INGOT_UNROLL
      for (int e = 0; e < 4; ++e) values[4 * j + e] = four[e];
    }
    epilogue_of(piece).template finish<Ring::WholeRows && F::N * F::Parts % TileN == 0>(
        piece % Epilogue::Blocks, values, fetched, rows[turn / TurnsInStrip]);
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_mma(INGOT_PARAMETER F functor) {
  run_for_choice<Kernel>(functor);
}

}  // namespace portable

template <class F, MmaConfig Config>
void launch_contract_mma(const F& functor, const Context& context) {
  using Kernel = portable::MmaProduct<F, Config.tile_m, Config.tile_n, Config.warps_m,
                                      Config.warps_n, Config.stages, Config.split_tf32,
                                      Config.slice_bytes, Config.warps_k, Config.persistent>;
  unsigned blocks = Kernel::Ring::tiles(functor);
  if constexpr (Config.persistent)
    blocks = op_min<unsigned>(blocks, Kernel::Resident * multiprocessor_count());
  launch(portable::contract_mma<Kernel, F>,
         {.blocks_x = blocks,
          .blocks_y = choice_count<F>(),
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes},
         context, functor);
}

}  // namespace ingot::rt
