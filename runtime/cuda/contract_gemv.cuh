// Products with eight rows or fewer, whose cost is that of reading the weights once.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/cuda/team.cuh"

namespace ingot::rt {

struct GemvConfig {
  int threads = 256;         ///< A power of two from 32 to 512.
  int columns_per_warp = 2;  ///< Output columns, each with its Parts rows of B. Times M: up to 32.
  int warps_per_column = 1;  ///< How many warps share K. Divides the number of warps.
  int blocks = 132;          ///< At most this many blocks take turns at the columns.
};

namespace portable {

/// One warp's dot products of `M` rows of A with `Rows` rows of B. Each lane brings its own
/// packets.
template <class Element, int M, int Rows>
struct WarpDots {
  using Words = Packet<uint32_t, 4>;
  float sums[M][Rows] = {};

  INGOT_DEVICE void add(const Words (&a)[M], const Words (&b)[Rows]) {
    INGOT_UNROLL
    for (int i = 0; i < 4 * M * Rows; ++i) {
      const int word = i / (M * Rows), m = i / Rows % M, row = i % Rows;
      sums[m][row] = fmaf(bit_cast<float>(a[m][word]), bit_cast<float>(b[row][word]), sums[m][row]);
    }
  }

  /// Valid in lane 0.
  INGOT_DEVICE float total(int m, int row) const {
    float sum = sums[m][row];
    INGOT_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) sum += shuffle_xor(sum, mask);
    return sum;
  }
};

/// For 16-bit types a tensor core spares the conversions. When each lane passes its own words as
/// both operands, the result's diagonal holds the dot product of each group of four lanes. The
/// lower eight rows do the same for a second row of A.
template <class Element, int M, int Rows>
  requires is_half_v<Element>
struct WarpDots<Element, M, Rows> {
  using Words = Packet<uint32_t, 4>;
  float sums[(M + 1) / 2][Rows][4] = {};

  INGOT_DEVICE void add(const Words (&a)[M], const Words (&b)[Rows]) {
    INGOT_UNROLL
    for (int word = 0; word < 4; word += 2) {
      INGOT_UNROLL
      for (int m = 0; m < M; m += 2) {
        const Words& next = a[m + 1 < M ? m + 1 : m];
        const uint32_t pair[4] = {a[m][word], next[word], a[m][word + 1], next[word + 1]};
        INGOT_UNROLL
        for (int row = 0; row < Rows; ++row) {
          mma<Element>(sums[m / 2][row], pair, b[row][word], b[row][word + 1]);
        }
      }
    }
  }

  /// Valid in lane 0. The diagonal lies in lanes 0, 4, 9, 13, 18, 22, 27 and 31.
  INGOT_DEVICE float total(int m, int row) const {
    const float even = sums[m / 2][row][m % 2 * 2], odd = sums[m / 2][row][m % 2 * 2 + 1];
    float sum = thread_index() & 4 ? odd : even;
    sum += shuffle_xor(sum, 4);
    sum += shuffle_xor(sum, 9);
    return sum + shuffle_xor(sum, 18);
  }
};

/// A block takes every Blocks-th tile of columns, and each tile in `Chunks` batches of loads. Two
/// batches are in flight, from before the previous kernel has finished.
template <class F, int ThreadCount, int WarpColumns, int Splits, int MaxBlocks>
struct Gemv {
  using Element = typename F::Element;
  using Words = Packet<uint32_t, 4>;
  static constexpr int Threads = ThreadCount;
  using Block = Team<Threads, 1, Threads>;
  static constexpr int Warps = Threads / 32;
  static constexpr int Rows = WarpColumns * F::Parts;
  static constexpr int TileColumns = Warps / Splits * WarpColumns;
  static constexpr int Tiles = (F::N + TileColumns - 1) / TileColumns;
  static constexpr int Blocks = Tiles < MaxBlocks ? Tiles : MaxBlocks;
  static constexpr int PacketSize = 16 / sizeof(Element);
  static constexpr int StepSize = 32 * Splits * PacketSize;
  static constexpr int Steps = (F::K + StepSize - 1) / StepSize;
  static constexpr int MaxBatchSteps = Rows < 8 ? 8 / Rows : 1;
  static constexpr int Chunks = (Steps + MaxBatchSteps - 1) / MaxBatchSteps;
  static constexpr int BatchSteps = (Steps + Chunks - 1) / Chunks;
  static constexpr bool Ragged = Chunks * BatchSteps * StepSize != F::K;
  static constexpr int RowBytes = F::M * F::K * sizeof(Element);
  static constexpr int TotalsCount = Warps * F::M * Rows;
  static constexpr int SharedBytes = RowBytes + Block::ScratchBytes + 2 * TotalsCount * 4;
  // 128 registers a thread leave room for the next kernel's blocks.
  static constexpr int Resident = F::M * Rows <= 8 ? 512 / Threads : 1;
  static_assert(F::M <= 8 && F::Batch == 1 && F::Lanes == 1);
  static_assert(Threads <= 512 && Warps % Splits == 0 && F::M * WarpColumns <= 32);

  using Batch = Words[BatchSteps][Rows];

  const F& functor;
  int lane = thread_index() % 32, warp = thread_index() / 32;
  int items = (Tiles - block_x() + Blocks - 1) / Blocks * Chunks;
  WarpDots<Element, F::M, Rows> dots{};
  typename F::Fetched fetched{};

  INGOT_DEVICE void run() {
    release_next();
    if constexpr (!F::ConstantB) await_previous();
    Batch even, odd;
    load(even, 0);
    if (items > 1) load(odd, 1);
    if constexpr (F::ConstantB) await_previous();
    fetch(0);
    Block team{shared_memory() + RowBytes};
    for (int m = 0; m < F::M; ++m) functor.stage_a(m, team, row_of_a(m));
    sync_block();
    for (int item = 0; item < items; item += 2) {
      consume(even, item);
      if (item + 1 < items) consume(odd, item + 1);
    }
  }

  static INGOT_DEVICE Element* row_of_a(int m) {
    return reinterpret_cast<Element*>(shared_memory()) + m * F::K;
  }
  INGOT_DEVICE int first_column(int item) const {
    return (block_x() + item / Chunks * Blocks) * TileColumns + warp / Splits * WarpColumns;
  }
  INGOT_DEVICE int first_k(int item) const {
    return item % Chunks * BatchSteps * StepSize + (warp % Splits * 32 + lane) * PacketSize;
  }
  static INGOT_DEVICE int clamp_column(int n) {
    return F::N % TileColumns == 0 ? n : op_min(n, F::N - 1);
  }
  /// Each of a warp's first lanes finishes one element of the result.
  INGOT_DEVICE bool finishes(int n) const {
    return warp % Splits == 0 && lane < F::M * WarpColumns && n < F::N;
  }

  INGOT_DEVICE void load(Batch& batch, int item) const {
    INGOT_UNROLL
    for (int step = 0; step < BatchSteps; ++step) {
      const int k = first_k(item) + step * StepSize;
      INGOT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const int column =
            clamp_column(first_column(item) + row / F::Parts) * F::Parts + row % F::Parts;
        const Element* from = Ragged && k >= F::K ? nullptr : functor.address_b(0, column, k);
        if constexpr (F::ConstantB) {
          batch[step][row] = load_streaming(from);
        } else {
          batch[step][row] = from ? load_words(from) : Words{};
        }
      }
    }
  }

  static INGOT_DEVICE Words load_words(const Element* from) {
    return load_packet<4>(reinterpret_cast<const uint32_t*>(from));
  }

  INGOT_DEVICE void fetch(int item) {
    const int n = first_column(item) + lane % WarpColumns;
    if (finishes(n)) fetched = functor.fetch(0, lane / WarpColumns, n);
  }

  INGOT_DEVICE void consume(Batch& batch, int item) {
    INGOT_UNROLL
    for (int step = 0; step < BatchSteps; ++step) {
      const int k = first_k(item) + step * StepSize;
      Words a[F::M];
      INGOT_UNROLL
      for (int m = 0; m < F::M; ++m) {
        a[m] = Ragged && k >= F::K ? Words{} : load_words(row_of_a(m) + k);
      }
      dots.add(a, batch[step]);
    }
    if (item + 2 < items) load(batch, item + 2);
    if (item % Chunks == Chunks - 1) {
      finish(item);
      dots = {};
      if (item + 1 < items) fetch(item + 1);
    }
  }

  INGOT_DEVICE void finish(int item) const {
    // Tiles alternate between two sets of totals, so one barrier a tile is enough.
    float* totals = reinterpret_cast<float*>(shared_memory() + RowBytes + Block::ScratchBytes) +
                    item / Chunks % 2 * TotalsCount + warp * F::M * Rows;
    float mine[F::M * Rows];
    INGOT_UNROLL
    for (int i = 0; i < F::M * Rows; ++i) mine[i] = dots.total(i / Rows, i % Rows);
    if (lane == 0) {
      INGOT_UNROLL
      for (int i = 0; i < F::M * Rows; ++i) totals[i] = mine[i];
    }
    Splits > 1 ? sync_block() : sync_warp();
    const int n = first_column(item) + lane % WarpColumns;
    if (!finishes(n)) return;
    float sums[F::Parts][1];
    INGOT_UNROLL
    for (int part = 0; part < F::Parts; ++part) {
      sums[part][0] = totals[lane * F::Parts + part];
      INGOT_UNROLL
      for (int split = 1; split < Splits; ++split) {
        sums[part][0] += totals[split * F::M * Rows + lane * F::Parts + part];
      }
    }
    functor.finish(0, lane / WarpColumns, n, sums, fetched);
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_gemv(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, GemvConfig Config>
void launch_contract_gemv(const F& functor, const Context& context) {
  using Kernel = portable::Gemv<F, Config.threads, Config.columns_per_warp, Config.warps_per_column,
                                Config.blocks>;
  launch(
      portable::contract_gemv<Kernel, F>,
      {.blocks_x = Kernel::Blocks, .threads = Kernel::Threads, .shared_bytes = Kernel::SharedBytes},
      context, functor);
}

}  // namespace ingot::rt
