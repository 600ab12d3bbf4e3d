// Products in plain fp32 multiply-adds, without tensor cores.
#pragma once

#include "runtime/cuda/choices.cuh"
#include "runtime/cuda/operand_ring.cuh"

namespace ingot::rt {

struct SimtConfig {
  int tile_m = 64;  ///< 32, 64 or 128.
  int tile_n = 64;  ///< The same, in stored columns.
};

namespace portable {

/// Thread (y, x) multiplies rows y + i * ThreadsY of A's tile by rows x + j * ThreadsX of B's.
template <class F, int TileM, int TileN>
struct SimtProduct {
  using Element = typename F::Element;
  static constexpr int Run = F::Lanes * F::Parts;
  static constexpr int Down = TileM == 128 ? 8 : 4, Across = TileN == 128 || Run == 8 ? 8 : 4;
  static constexpr int ThreadsY = TileM / Down, ThreadsX = TileN / Across;
  static constexpr int Threads = ThreadsY * ThreadsX;
  static_assert(Run <= 8 && TileM % 32 == 0 && TileN % 32 == 0);

  /// Gives each thread runs of neighbouring columns, as its epilogue calls need.
  struct ColumnOrder {
    static INGOT_DEVICE int column(int row) {
      const int j = row / ThreadsX, x = row % ThreadsX;
      return (j / Run * ThreadsX + x) * Run + j % Run;
    }
  };
  using Ring = OperandRing<F, F::N * F::Parts, TileM, TileN, Threads, (TileM + TileN > 128 ? 2 : 4),
                           128, ColumnOrder>;

  const F& functor;
  Ring ring{functor};
  // Four neighbouring lanes form a square, which halves the cost of their 16-byte loads.
  int x = thread_index() / 4 % (ThreadsX / 2) * 2 + thread_index() % 2;
  int y = thread_index() / (2 * ThreadsX) * 2 + thread_index() / 2 % 2;
  float sums[Down][Across] = {};

  INGOT_DEVICE void run() {
    constexpr int SliceDepth = F::K < Ring::TileK ? F::K : Ring::TileK;
    if (ring.is_spare()) return;
    release_next();
    ring.start();
    ring.await_first();
    INGOT_NO_UNROLL
    for (int slice = 0; slice < Ring::Slices; ++slice) {
      // Unrolled, a small block's loads would crowd out Turing's copies, which wait in registers.
      INGOT_UNROLL_BY(Turing && Threads <= 64 ? 2 : Ring::TileK)
      for (int k = 0; k < SliceDepth; k += 4) multiply(k);
      ring.advance();
      ring.refill(slice);
    }
    INGOT_UNROLL
    for (int i = 0; i < Down; ++i) finish_row(ring.first_row + y + i * ThreadsY, sums[i]);
  }

  /// Elements [k, k + 4) of row `first + step`, where `step` is a constant.
  static INGOT_DEVICE Packet<Element, 4> read(const char* tile, int first, int step, int k) {
    const char* packet = tile + Ring::TileA::offset(step, first, k / Ring::PacketSize);
    return load_packet<4>(reinterpret_cast<const Element*>(packet) + k % Ring::PacketSize);
  }

  INGOT_DEVICE void multiply(int k) {
    Packet<Element, 4> b[Across];
    INGOT_UNROLL
    for (int j = 0; j < Across; ++j) b[j] = read(ring.tile_b(), x, j * ThreadsX, k);
    INGOT_UNROLL
    for (int i = 0; i < Down; ++i) {
      const Packet<Element, 4> a = read(ring.tile_a(), y, i * ThreadsY, k);
      INGOT_UNROLL
      for (int t = 0; t < 4 * Across; ++t) {
        const int e = t / Across, j = t % Across;
        sums[i][j] = fmaf(convert<float>(a[e]), convert<float>(b[j][e]), sums[i][j]);
      }
    }
  }

  INGOT_DEVICE int output_column(int call) const {
    return ring.first_column / F::Parts + (call * ThreadsX + x) * F::Lanes;
  }

  INGOT_DEVICE void finish_row(int m, const float (&row)[Across]) const {
    constexpr int Calls = Across / Run;
    if (!Ring::WholeRows && m >= functor.M) return;
    typename F::Fetched fetched[Calls];
    INGOT_UNROLL
    for (int call = 0; call < Calls; ++call) {
      fetched[call] = functor.fetch(ring.batch, m, op_min(output_column(call), F::N - F::Lanes));
    }
    INGOT_UNROLL
    for (int call = 0; call < Calls; ++call) {
      float values[F::Parts][F::Lanes];
      INGOT_UNROLL
      for (int i = 0; i < Run; ++i) values[i % F::Parts][i / F::Parts] = row[call * Run + i];
      if (output_column(call) < F::N) {
        functor.finish(ring.batch, m, output_column(call), values, fetched[call]);
      }
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, 1)
void contract_simt(INGOT_PARAMETER F functor) {
  run_for_choice<Kernel>(functor);
}

}  // namespace portable

template <class F, SimtConfig Config>
void launch_contract_simt(const F& functor, const Context& context) {
  using Kernel = portable::SimtProduct<F, Config.tile_m, Config.tile_n>;
  launch(portable::contract_simt<Kernel, F>,
         {.blocks_x = Kernel::Ring::tiles(functor),
          .blocks_y = choice_count<F>(),
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::Ring::SharedBytes},
         context, functor);
}

}  // namespace ingot::rt
