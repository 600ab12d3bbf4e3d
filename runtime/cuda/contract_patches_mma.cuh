// A shallow convolution, of which a block computes a patch for a few channels. A thin layer stages
// its input in shared memory, and the patch stays there if a depthwise convolution or a pool
// follows. See "Convolutions in patches" in docs/kernels.md.
#pragma once

#include "runtime/cuda/held_packets.cuh"
#include "runtime/cuda/input_patch.cuh"
#include "runtime/cuda/patch_grid.cuh"
#include "runtime/cuda/residency.h"
#include "runtime/functor.h"

namespace ingot::rt {

/// The compiler builds all but `strips` and `multiprocessors` into the functor too.
struct PatchConfig {
  /// Of the results. With windows, tiles overlap to fit them. A shared functor has them as members.
  int tile_y = 0, tile_x = 0;
  int tile_n = 32;  ///< Channels: a multiple of four times the functor's Lanes.
  int run = 1;      ///< Results above each other that a thread computes together.
  int lanes = 8;    ///< And their channels.
  int warps = 4;
  int strips = 1;  ///< Of 16 pixels, that a warp multiplies at once. Two halve the reads of B.
  /// If given, the grid is as large as so many hold at once, and each block takes many tiles.
  int multiprocessors = 0;
};

namespace portable {

inline constexpr int PieceWords = 32 * 4;

template <class F>
constexpr int staged_bytes() {
  if constexpr (requires { typename F::Staged; }) {
    return sizeof(typename F::Staged);
  } else {
    return 0;
  }
}

/// The tensor cores as a warp uses them alone. The weights lie in pieces, each of which has a
/// packet for every lane.
struct WarpCores {
  /// Whose sums and weights fit in registers together.
  static constexpr int MostColumns = 64;

  static INGOT_DEVICE int leading_warp(int thread) { return thread / 32; }

  static INGOT_DEVICE void copy_packet(uint32_t* piece, int lane, const auto* from, bool exists) {
    copy_async(piece + 4 * lane, from, exists);
  }
  static INGOT_DEVICE void end_copies() { commit_copies(); }

  template <class Kernel, int Blocks, int Strips, int Groups>
  static INGOT_DEVICE void multiply(
      Sum<typename Kernel::Element> (&sums)[Blocks][Strips][Groups][4], const uint32_t* pieces,
      int lane, auto packet_of_a) {
    // Beside so many sums, loads that ptxas moves ahead of an unrolled loop would spill.
    constexpr bool Rolled = Kernel::StagesInput && Blocks * Groups >= 8;
    INGOT_UNROLL_BY(Rolled ? 1 : Kernel::Packets)
    for (int packet = 0; packet < Kernel::Packets; ++packet) {
      Packet<uint32_t, 4> a[2 * Strips];
      INGOT_UNROLL
      for (int row = 0; row < 2 * Strips; ++row) a[row] = packet_of_a(row, packet);
      uint32_t fragments[2 * Strips][4];
      INGOT_UNROLL
      for (int i = 0; i < 8 * Strips; ++i) {
        const int step = i / 4;
        fragments[step][i % 4] = moved(a[step % Strips * 2 + i % 2][step / Strips * 2 + i / 2 % 2]);
      }
      INGOT_UNROLL
      for (int group = 0; group < Groups * Blocks; ++group) {
        const auto b =
            load_packet<4>(pieces + (group * Kernel::Packets + packet) * PieceWords + 4 * lane);
        INGOT_UNROLL
        for (int step = 0; step < 2 * Strips; ++step) {
          const int strip = step % Strips, word = step / Strips * 2;
          if (!Rolled && !Kernel::has_terms(packet, word)) break;
          mma<typename Kernel::Element, typename Kernel::Weight>(
              sums[group / Groups][strip][group % Groups], fragments[step], b[word], b[word + 1]);
        }
      }
    }
  }
};

/// A sum may take its terms in any order, so lane 4g + t takes the packets t, t + 4, ... of A's
/// rows g and g + 8 and of B's row g, just as they lie in memory.
template <class F, class Cores, int TileN, int Run, int Lanes, int Warps, int Strips, bool Persists>
struct PatchProduct {
  using Element = typename F::Element;
  using Weight = ElementOfB<F>;
  static constexpr int Threads = 32 * Warps, PacketSize = 16 / sizeof(Element);
  using Input = InputPatch<F>;
  static constexpr bool StagesInput = Input::CellBytes > 0, HasWindows = staged_bytes<F>() > 0;
  static constexpr int TilesN = (F::N - 1) / TileN + 1;
  static constexpr int RoundPixels = 16 * Strips * Warps;
  static constexpr int Packets = (F::K - 1) / (4 * PacketSize) + 1;
  /// An item is what one thread folds at a time. So many share a pixel.
  static constexpr int PixelItems = TileN / Lanes;
  static constexpr int WeightBytes = Packets * TileN * 64;
  /// Four lanes hold a block of columns between them, which is so many instructions wide.
  static constexpr int BlockN = 4 * F::Lanes, Groups = BlockN / 8;
  /// Blocks that a warp sums at once. A from memory waits in registers instead.
  static constexpr int Together = StagesInput && TileN <= Cores::MostColumns ? TileN / BlockN : 1;
  static constexpr int Resident = !StagesInput && Packets * Strips > 6 ? 1 : 512 / Threads;
  static_assert(F::Parts == 1 && TileN % BlockN == 0);
  static_assert(F::Lanes == 8 || (F::Lanes >= 2 && !HasWindows));

  using Grid = PatchGrid<std::conditional_t<shared_v<F>, Divisor, unsigned>>;

  static INGOT_FN constexpr int input_offset(const Grid& grid) {
    return WeightBytes + grid.pixels * TileN * staged_bytes<F>();
  }
  static constexpr int shared_bytes(const Grid& grid) {
    return input_offset(grid) + grid.cells * Input::CellBytes;
  }

  /// Whether any lane has terms in this word of its packet, or a later one.
  static INGOT_FN constexpr bool has_terms(int packet, int word) {
    return (16 * packet + word) * PacketSize < 4 * Input::Depth;
  }

  const F& functor;
  const Grid& grid;
  int job;
  int thread = Persists ? opaque_thread_index(Threads) : thread_index();
  int turn = at_turn(functor, job, live_batch(functor, grid.images) * grid.tiles);
  int image = quotient<unsigned>(turn, grid.by_tiles);
  unsigned tile = turn - image * grid.tiles;
  int first_column = tile % TilesN * TileN;
  int g = thread % 32 / 4, t = thread % 4;

  /// The windows load their own weights, and then wait for the patch.
  template <bool Fills>
  struct Team {
    const PatchProduct& block;
    static constexpr int member = 0;

    INGOT_DEVICE void await_inputs() const {
      if constexpr (Fills) block.fill_patch();
    }
  };

  static INGOT_DEVICE void run(const F& functor, const Grid& grid) {
    const int jobs = live_batch(functor, grid.images) * grid.tiles;
    if (skips_v<F> && block_x() >= jobs) return;
    release_next();
    PatchProduct{functor, grid, block_x()}.copy_weights();
    INGOT_NO_UNROLL
    for (int job = block_x();; job += blocks_x()) {
      PatchProduct{functor, grid, job}.compute();
      if (!Persists || job + blocks_x() >= jobs) break;
      // With windows, their own barrier keeps the next input from overtaking this one's readers.
      if constexpr (!HasWindows) sync_block();
    }
  }

  INGOT_DEVICE void compute() const {
    if constexpr (!HasWindows) {
      fill_patch();
    } else if constexpr (F::HoldsTaps) {
      // Spare threads help to fill the patch, and store nothing.
      const bool active = thread < items() && has_channels(thread);
      fold<true>(active ? thread : 0, active);
    } else {
      fill_patch();
      INGOT_NO_UNROLL
      for (int item = thread; item < items(); item += Threads) {
        if (has_channels(item)) fold<false>(item, true);
      }
    }
  }

  INGOT_DEVICE int items() const { return unsigned(grid.tile_y) / Run * grid.tile_x * PixelItems; }

  INGOT_DEVICE bool has_channels(unsigned item) const {
    return F::N % TileN == 0 || first_column + item % PixelItems * Lanes < F::N;
  }

  /// The functor is told the item's first packet of results, and where its first window starts.
  template <bool Fills>
  INGOT_DEVICE void fold(unsigned item, bool active) const {
    const unsigned packet = item % PixelItems, x = modulo(item / PixelItems, grid.by_tile_x);
    const unsigned y = quotient(item / PixelItems, grid.by_tile_x) * Run;
    const int pixel = (tile_top() + y) * grid.output_width + tile_left() + x;
    const int corner = y * F::Windows.stride_y * grid.patch_x + x * F::Windows.stride_x;
    functor.fold_windows(image, pixel * (F::N / Lanes) + first_column / Lanes + packet, active,
                         Team<Fills>{*this}, patch() + corner * TileN + packet * Lanes);
  }

  static INGOT_DEVICE auto* patch() {
    return reinterpret_cast<typename F::Staged*>(shared_memory() + WeightBytes);
  }

  /// Of eight columns of B.
  static INGOT_DEVICE uint32_t* piece(int group, int packet) {
    return reinterpret_cast<uint32_t*>(shared_memory()) + (group * Packets + packet) * PieceWords;
  }

  INGOT_DEVICE int depth(int packet) const { return (4 * packet + t) * PacketSize; }
  INGOT_DEVICE bool has_depth(int packet) const {
    return (packet + 1) * 4 * PacketSize <= F::K || depth(packet) < F::K;
  }

  INGOT_DEVICE void copy_weights() const {
    for (int i = thread / 32; i < TileN / 8 * Packets; i += Warps) {
      const int column = op_min(first_column + i / Packets * 8 + g, F::Columns - 1);
      const int packet = i % Packets;
      Cores::copy_packet(piece(i / Packets, packet), thread % 32,
                         functor.address_b(0, column, has_depth(packet) ? depth(packet) : 0),
                         has_depth(packet));
    }
    Cores::end_copies();
  }

  /// Tiles of windows are spread evenly, so that none reaches beyond the results.
  INGOT_DEVICE int tile_top() const {
    const unsigned line = quotient(tile / TilesN, grid.by_across);
    return HasWindows ? quotient(line * grid.last_top, grid.by_gaps_down) : line * grid.tile_y;
  }
  INGOT_DEVICE int tile_left() const {
    const unsigned place = modulo(tile / TilesN, grid.by_across);
    return HasWindows ? quotient(place * grid.last_left, grid.by_gaps_across) : place * grid.tile_x;
  }
  INGOT_DEVICE int top() const { return tile_top() * F::Windows.stride_y - F::Windows.pad_top; }
  INGOT_DEVICE int left() const { return tile_left() * F::Windows.stride_x - F::Windows.pad_left; }

  /// A place in the patch, and its row of the product if it lies inside the image.
  struct Pixel {
    int slot, m;
    bool inside;
  };

  INGOT_DEVICE Pixel pixel_at(unsigned slot) const {
    const unsigned y = top() + quotient(slot, grid.by_patch_x),
                   x = left() + modulo(slot, grid.by_patch_x);
    const bool inside =
        y < unsigned(grid.height) && x < unsigned(grid.width) && slot < unsigned(grid.pixels);
    return {int(slot), inside ? int(y * grid.width + x) : 0, inside};
  }

  INGOT_DEVICE void fill_patch() const {
    await_previous();
    char* const input = shared_memory() + input_offset(grid);
    if constexpr (StagesInput)
      Input::template fill<Threads>(functor, grid, input, thread, image, top(), left());
    INGOT_NO_UNROLL
    for (int round = 0; round < grid.pixels; round += RoundPixels) {
      const int first = round + thread / 32 * 16 * Strips;
      Pixel pixels[2 * Strips];
      [[maybe_unused]] Packet<uint32_t, 4> held[2 * Strips][Packets];
      [[maybe_unused]] const char* corners[2 * Strips];
      INGOT_UNROLL
      for (int row = 0; row < 2 * Strips; ++row) {
        pixels[row] = pixel_at(first + 8 * row + g);
        if constexpr (StagesInput) {
          corners[row] = Input::corner(grid, input, op_min(pixels[row].slot, grid.pixels - 1));
        } else {
          load_row(pixels[row], held[row]);
        }
      }
      if (round == 0) {
        await_copies<0>();
        sync_block();
      }
      if (round + Cores::leading_warp(thread) * 16 * Strips >= grid.pixels) break;
      const auto a = [&](int row, int packet) {
        if constexpr (StagesInput) {
          return Input::packet(grid, corners[row], packet, t);
        } else {
          return held[row][packet];
        }
      };
      INGOT_UNROLL
      for (int block = 0; block < TileN / BlockN; block += Together) multiply(block, pixels, a);
    }
    if constexpr (HasWindows) sync_block();
  }

  INGOT_DEVICE void load_row(Pixel at, Packet<uint32_t, 4> (&to)[Packets]) const {
    INGOT_UNROLL
    for (int packet = 0; packet < Packets; ++packet) {
      const int k = has_depth(packet) ? depth(packet) : 0;
      to[packet] = load_if(functor.address_a(image, at.m, k),
                           at.inside && has_depth(packet) && functor.has_a(image, at.m, k));
    }
  }

  /// The first of the neighbours that this lane gets of a block of columns.
  INGOT_DEVICE int column(int block) const { return first_column + BlockN * block + F::Lanes * t; }

  template <class PacketOfA>
  INGOT_DEVICE void multiply(int block, const Pixel (&pixels)[2 * Strips],
                             PacketOfA packet_of_a) const {
    typename F::Fetched fetched[Together][2 * Strips];
    INGOT_UNROLL
    for (int i = 0; i < Together * 2 * Strips; ++i) {
      fetched[i % Together][i / Together] = functor.fetch(
          image, pixels[i / Together].m, op_min(column(block + i % Together), F::N - F::Lanes));
    }
    // Or ptxas loads B so early that two strips spill.
    if constexpr (Strips > 1 && HasWindows && !StagesInput) sync_warp();
    Sum<Element> sums[Together][Strips][Groups][4] = {};
    Cores::template multiply<PatchProduct>(sums, piece(Groups * block, 0), thread % 32,
                                           packet_of_a);
    INGOT_UNROLL
    for (int i = 0; i < Together * 2 * Strips; ++i) {
      const int own = i % Together, row = i / Together;
      Sum<Element> values[1][F::Lanes];
      INGOT_LANES(F::Lanes) values[0][lane] = sums[own][row / 2][lane / 2][row % 2 * 2 + lane % 2];
      finish(block + own, pixels[row], values, fetched[own][row]);
    }
  }

  INGOT_DEVICE void finish(int block, Pixel at, const Sum<Element> (&values)[1][F::Lanes],
                           const typename F::Fetched& fetched) const {
    const int n = column(block);
    if constexpr (HasWindows) {
      auto* const to = patch() + at.slot * TileN + 32 * block + 8 * t;
      if (at.inside) {
        functor.finish(image, at.m, op_min(n, F::N - 8), values, to, fetched);
      } else if (at.slot < grid.pixels) {
        Packet<typename F::Staged, 8> border;
        INGOT_LANES(8) border[lane] = functor.border();
        store_packet(to, border);
      }
    } else if (at.inside && (F::N % TileN == 0 || n < F::N)) {
      functor.finish(image, at.m, n, values, fetched);
    }
  }
};

template <class Kernel>
constexpr int resident_blocks(const typename Kernel::Grid& grid) {
  return resident_with(Kernel::shared_bytes(grid), Kernel::Resident);
}

template <class Kernel, int TileY, int TileX, class F>
INGOT_KERNEL(Kernel::Threads,
             (resident_blocks<Kernel>(constant_grid<Kernel::TilesN, F>(TileY, TileX))))
void contract_patches(INGOT_PARAMETER F functor) {
  constexpr auto Grid = constant_grid<Kernel::TilesN, F>(TileY, TileX);
  Kernel::run(functor, Grid);
}

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_patches_shared(INGOT_PARAMETER F functor,
                             INGOT_PARAMETER typename Kernel::Grid grid) {
  Kernel::run(functor, grid);
}

template <class F, class Cores, PatchConfig Config>
void launch_patches(const F& functor, const Context& context) {
  using Kernel = PatchProduct<F, Cores, Config.tile_n, Config.run, Config.lanes, Config.warps,
                              Config.strips, (Config.multiprocessors > 0)>;
  const auto shape = [](const typename Kernel::Grid& grid) {
    int blocks = grid.images * grid.tiles;
    if constexpr (Config.multiprocessors > 0) {
      // With a multiple of the tiles across the channels, a block keeps its weights.
      const int held = resident_blocks<Kernel>(grid) * Config.multiprocessors;
      blocks = op_min(blocks, op_max(held / Kernel::TilesN, 1) * Kernel::TilesN);
    }
    return LaunchShape{.blocks_x = unsigned(blocks),
                       .threads = Kernel::Threads,
                       .shared_bytes = Kernel::shared_bytes(grid)};
  };
  if constexpr (shared_v<F>) {
    const auto grid = given_grid<Kernel::TilesN>(functor);
    launch(contract_patches_shared<Kernel, F>, shape(grid), context, functor, grid);
  } else {
    static_assert(Config.tile_y % Config.run == 0);
    launch(contract_patches<Kernel, Config.tile_y, Config.tile_x, F>,
           shape(constant_grid<Kernel::TilesN, F>(Config.tile_y, Config.tile_x)), context, functor);
  }
}

}  // namespace portable

template <class F, PatchConfig Config>
void launch_contract_patches_mma(const F& functor, const Context& context) {
  portable::launch_patches<F, portable::WarpCores, Config>(functor, context);
}

}  // namespace ingot::rt
