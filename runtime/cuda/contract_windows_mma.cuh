// A shallow convolution, and the depthwise convolution or pool that follows it. A block computes a
// patch of the image between them, for a few channels, and keeps it in shared memory. See "Windows
// after a product" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

/// The compiler builds all but `warps` and `strips` into the functor too.
struct WindowsConfig {
  int tile_y = 8, tile_x = 8;  ///< Of the results. Tiles that do not divide them overlap.
  int tile_n = 32;             ///< Channels: a multiple of 32.
  int run = 1;                 ///< Results above each other that a thread computes together.
  int lanes = 8;               ///< And their channels.
  int warps = 4;
  int strips = 1;  ///< Of 16 pixels, that a warp multiplies at once. Two halve the reads of B.
};

namespace portable {

/// A sum may take its terms in any order, so lane 4g + t takes the packets t, t + 4, ... of A's
/// rows g and g + 8 and of B's row g, just as they lie in memory.
template <class F, int TileY, int TileX, int TileN, int Run, int Lanes, int Warps, int Strips>
struct WindowsProduct {
  using Element = typename F::Element;
  using Staged = typename F::Staged;
  static constexpr int Threads = 32 * Warps, PacketSize = 16 / sizeof(Element);
  static constexpr int Height = F::Windows.height, Width = F::Windows.width;
  static constexpr int PatchY = (TileY - 1) * F::Windows.stride_y +
                                (F::Windows.window_height - 1) * F::Windows.dilation_y + 1;
  static constexpr int PatchX =
      (TileX - 1) * F::Windows.stride_x + (F::Windows.window_width - 1) * F::Windows.dilation_x + 1;
  static constexpr int TilesY = (F::Windows.output_height - 1) / TileY + 1;
  static constexpr int TilesX = (F::Windows.output_width - 1) / TileX + 1;
  static constexpr int TilesN = (F::N - 1) / TileN + 1, Tiles = TilesY * TilesX * TilesN;
  static constexpr int Pixels = PatchY * PatchX, RoundPixels = 16 * Strips * Warps;
  static constexpr int Packets = (F::K - 1) / (4 * PacketSize) + 1;
  static constexpr int Items = TileY / Run * TileX * (TileN / Lanes);
  static constexpr int WeightBytes = Packets * TileN * 64;
  static constexpr int SharedBytes = WeightBytes + Pixels * TileN * sizeof(Staged);
  static constexpr int Resident = Packets * Strips > 6 || Threads > 256 ? 1 : 512 / Threads;
  static_assert(F::Lanes == 8 && F::Parts == 1 && TileN % 32 == 0 && TileY % Run == 0);

  const F& functor;
  unsigned turn = at_turn(functor, block_x(), live_batch(functor, F::Batch) * Tiles);
  int image = turn / Tiles, tile = turn % Tiles, first_column = tile % TilesN * TileN;
  int g = thread_index() % 32 / 4, t = thread_index() % 4;

  /// The windows load their own weights, and then wait for the patch.
  template <bool Fills>
  struct Team {
    const WindowsProduct& block;
    static constexpr int member = 0;

    INGOT_DEVICE void await_inputs() const {
      if constexpr (Fills) block.fill_patch();
    }
  };

  INGOT_DEVICE void run() const {
    if (skips_v<F> && image >= live_batch(functor, F::Batch)) return;
    release_next();
    copy_weights();
    if constexpr (Items <= Threads) {
      // Spare threads help to fill the patch, and store nothing.
      const bool active = thread_index() < Items && has_channels(thread_index());
      functor.fold_windows(image, tile * Items + (active ? thread_index() : 0), active,
                           Team<true>{*this}, patch());
    } else {
      fill_patch();
      INGOT_NO_UNROLL
      for (int item = thread_index(); item < Items; item += Threads) {
        if (has_channels(item))
          functor.fold_windows(image, tile * Items + item, true, Team<false>{*this}, patch());
      }
    }
  }

  INGOT_DEVICE bool has_channels(int item) const {
    return F::N % TileN == 0 || first_column + item % (TileN / Lanes) * Lanes < F::N;
  }

  static INGOT_DEVICE Staged* patch() {
    return reinterpret_cast<Staged*>(shared_memory() + WeightBytes);
  }

  /// This lane's share of eight columns of B.
  INGOT_DEVICE uint32_t* weights(int group, int packet) const {
    return reinterpret_cast<uint32_t*>(shared_memory()) +
           ((group * Packets + packet) * 32 + 4 * g + t) * 4;
  }

  INGOT_DEVICE int depth(int packet) const { return (4 * packet + t) * PacketSize; }
  INGOT_DEVICE bool has_depth(int packet) const {
    return (packet + 1) * 4 * PacketSize <= F::K || depth(packet) < F::K;
  }

  INGOT_DEVICE void copy_weights() const {
    for (int i = thread_index() / 32; i < TileN / 8 * Packets; i += Warps) {
      const int column = op_min(first_column + i / Packets * 8 + g, F::Columns - 1);
      const int packet = i % Packets;
      copy_async(weights(i / Packets, packet),
                 functor.address_b(0, column, has_depth(packet) ? depth(packet) : 0),
                 has_depth(packet));
    }
    commit_copies();
  }

  /// The tiles are spread evenly, as in the functor.
  template <int Count, int Room>
  static INGOT_DEVICE int start_of(unsigned index) {
    return Count > 1 ? index * Room / (Count > 1 ? Count - 1 : 1) : 0;
  }

  /// A pixel of the patch, and the image's nearest.
  struct Pixel {
    int slot, nearest;
    bool inside;
  };

  INGOT_DEVICE Pixel pixel_at(unsigned slot) const {
    const int y = start_of<TilesY, F::Windows.output_height - TileY>(tile / TilesN / TilesX) *
                      F::Windows.stride_y -
                  F::Windows.pad_top + slot / PatchX;
    const int x = start_of<TilesX, F::Windows.output_width - TileX>(tile / TilesN % TilesX) *
                      F::Windows.stride_x -
                  F::Windows.pad_left + slot % PatchX;
    const bool inside = unsigned(y) < Height && unsigned(x) < Width && slot < Pixels;
    return {int(slot), inside ? y * Width + x : 0, inside};
  }

  INGOT_DEVICE void fill_patch() const {
    await_previous();
    INGOT_NO_UNROLL
    for (int round = 0; round < Pixels; round += RoundPixels) {
      const int first = round + thread_index() / 32 * 16 * Strips;
      Pixel pixels[2 * Strips];
      Packet<uint32_t, 4> a[2 * Strips][Packets];
      INGOT_UNROLL
      for (int row = 0; row < 2 * Strips; ++row) {
        const Pixel at = pixels[row] = pixel_at(first + 8 * row + g);
        INGOT_UNROLL
        for (int packet = 0; packet < Packets; ++packet) {
          const int k = has_depth(packet) ? depth(packet) : 0;
          a[row][packet] =
              load_if(functor.address_a(image, at.nearest, k),
                      at.inside && has_depth(packet) && functor.has_a(image, at.nearest, k));
        }
      }
      if (round == 0) {
        await_copies<0>();
        sync_block();
      }
      if (first >= Pixels) break;
      INGOT_UNROLL
      for (int block = 0; block < TileN / 32; ++block) multiply(block, pixels, a);
    }
    sync_block();
  }

  /// For 32 columns, of which this lane gets eight neighbours.
  INGOT_DEVICE void multiply(int block, const Pixel (&pixels)[2 * Strips],
                             const Packet<uint32_t, 4> (&a)[2 * Strips][Packets]) const {
    const int n = op_min(first_column + 32 * block + 8 * t, F::N - 8);
    typename F::Fetched fetched[2 * Strips];
    INGOT_UNROLL
    for (int row = 0; row < 2 * Strips; ++row)
      fetched[row] = functor.fetch(image, pixels[row].nearest, n);
    Sum<Element> sums[Strips][4][4] = {};
    INGOT_UNROLL
    for (int i = 0; i < 4 * Packets; ++i) {
      const int packet = i / 4, group = i % 4;
      const auto b = load_packet<4>(weights(4 * block + group, packet));
      INGOT_UNROLL
      for (int step = 0; step < 2 * Strips; ++step) {
        const auto &upper = a[step / 2 * 2][packet], &lower = a[step / 2 * 2 + 1][packet];
        const int word = step % 2 * 2;
        mma<Element, ElementOfB<F>>(sums[step / 2][group],
                                    {upper[word], lower[word], upper[word + 1], lower[word + 1]},
                                    b[word], b[word + 1]);
      }
    }
    INGOT_UNROLL
    for (int row = 0; row < 2 * Strips; ++row) {
      Sum<Element> values[1][8];
      INGOT_UNROLL
      for (int e = 0; e < 8; ++e) values[0][e] = sums[row / 2][e / 2][row % 2 * 2 + e % 2];
      Staged* const to = patch() + pixels[row].slot * TileN + 32 * block + 8 * t;
      if (pixels[row].inside) {
        functor.finish(image, pixels[row].nearest, n, values, to, fetched[row]);
      } else if (pixels[row].slot < Pixels) {
        Packet<Staged, 8> border;
        INGOT_LANES(8) border[lane] = functor.border();
        store_packet(to, border);
      }
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_windows_mma(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, WindowsConfig Config>
void launch_contract_windows_mma(const F& functor, const Context& context) {
  using Kernel = portable::WindowsProduct<F, Config.tile_y, Config.tile_x, Config.tile_n,
                                          Config.run, Config.lanes, Config.warps, Config.strips>;
  launch(portable::contract_windows_mma<Kernel, F>,
         {.blocks_x = F::Batch * Kernel::Tiles,
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes},
         context, functor);
}

}  // namespace ingot::rt
