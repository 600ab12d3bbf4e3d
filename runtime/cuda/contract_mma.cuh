// Products on mma.sync, for sm_80 and later.
#pragma once

#include "runtime/cuda/fragment_epilogue.cuh"
#include "runtime/cuda/operand_ring.cuh"
#include "runtime/cuda/tf32.cuh"

namespace ingot::rt {

struct MmaConfig {
  int tile_m = 128;  ///< A multiple of 16 * warps_m.
  int tile_n = 128;  ///< Stored columns. A warp's share is a multiple of 16 and of 4L * Parts.
  int warps_m = 2;
  int warps_n = 2;
  int stages = 3;           ///< At least 2, of (tile_m + tile_n) * 128 bytes each.
  bool split_tf32 = false;  ///< For float: three tf32 products, which give fp32 accuracy.
};

namespace portable {

template <class F, int TileM, int TileN, int WarpsM, int WarpsN, int Stages, bool SplitTf32>
struct MmaProduct {
  using Element = typename F::Element;
  using Total = Sum<Element>;
  static constexpr int Threads = 32 * WarpsM * WarpsN;
  using Ring = OperandRing<F, F::Columns, TileM, TileN, Threads, Stages>;
  static constexpr int WarpM = TileM / WarpsM, WarpN = TileN / WarpsN;
  static constexpr int Down = WarpM / 16, Across = WarpN / 8;
  static constexpr bool Tf32 = std::is_same_v<Element, float>;
  static constexpr bool Split = Tf32 && SplitTf32;
  static_assert(TileM % (16 * WarpsM) == 0 && TileN % (16 * WarpsN) == 0);

  /// A warp's operands for 32 bytes of k. Each entry of b serves two groups of eight columns.
  struct Fragments {
    uint32_t a[Down][4], b[Across / 2][4];
  };

  const F& functor;
  Ring ring{functor};
  int lane = thread_index() % 32;
  int warp_row = thread_index() / 32 / WarpsN * WarpM;
  int warp_column = thread_index() / 32 % WarpsN * WarpN;
  Total sums[Down][Across][4] = {};
  /// If Split, the products with a low part. For float8, the sums of the slices so far.
  float spare[Down][Across][4] = {};

  INGOT_DEVICE void run() {
    release_next();
    ring.start();
    Fragments fragments[2];
    load(fragments[0], 0);
    INGOT_NO_UNROLL
    for (int slice = 0; slice < Ring::Slices; ++slice) {
      INGOT_UNROLL
      for (int step = 0; step < 4; ++step) {
        // After the last slice this loads stale fragments, which nothing uses.
        if (step == 3) ring.advance(slice);
        load(fragments[(step + 1) % 2], (step + 1) % 4);
        if (2 * step * Ring::PacketSize < F::K) multiply(fragments[step % 2]);
      }
      if constexpr (is_float8_v<Element>) promote();
    }
    finish();
  }

  INGOT_DEVICE void load(Fragments& to, int step) const {
    const char* a = ring.tile_a() + warp_row * 128 + Ring::offset(lane % 16, 2 * step + lane / 16);
    const char* b = ring.tile_b() + (warp_column + lane / 16 * 8) * 128 +
                    Ring::offset(lane % 8, 2 * step + lane / 8 % 2);
    INGOT_UNROLL
    for (int i = 0; i < Down; ++i) load_matrices(to.a[i], a + i * 16 * 128);
    INGOT_UNROLL
    for (int j = 0; j < Across / 2; ++j) load_matrices(to.b[j], b + j * 16 * 128);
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

  INGOT_DEVICE void multiply(const Fragments& exact) {
    const Fragments high =
        transform(exact, [](uint32_t bits) { return Tf32 ? round_to_tf32(bits) : bits; });
    if constexpr (Split) {
      multiply_split(high, transform(exact, [](uint32_t bits) { return below_tf32(bits); }));
    } else {
      INGOT_UNROLL
      for (int t = 0; t < Down * Across; ++t) {
        add_product(sums[t / Across][t % Across], high, t / Across, high, t % Across);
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

  INGOT_DEVICE void finish() const {
    INGOT_UNROLL
    for (int i = 0; i < Down; ++i) {
      Total strip[WarpN / 2];
      INGOT_UNROLL
      for (int e = 0; e < WarpN / 2; ++e) {
        strip[e] = sums[i][e / 4][e % 4];
        if constexpr (is_float8_v<Element>) strip[e] = spare[i][e / 4][e % 4];
        if constexpr (Split) strip[e] = corrected(strip[e], spare[i][e / 4][e % 4]);
      }
      FragmentEpilogue<F, WarpN>(functor, ring.batch, ring.first_row + warp_row + 16 * i,
                                 ring.first_column + warp_column)
          .run(strip);
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, 1)
void contract_mma(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, MmaConfig Config>
void launch_contract_mma(const F& functor, const Context& context) {
  using Kernel = portable::MmaProduct<F, Config.tile_m, Config.tile_n, Config.warps_m,
                                      Config.warps_n, Config.stages, Config.split_tf32>;
  launch(portable::contract_mma<Kernel, F>,
         {.blocks_x = Kernel::Ring::Blocks,
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::Ring::SharedBytes},
         context, functor);
}

}  // namespace ingot::rt
