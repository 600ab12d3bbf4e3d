// A shallow convolution, of which a block computes a patch for a few channels. A thin layer stages
// its input in shared memory, and the patch stays there if a depthwise convolution or a pool
// follows. See "Convolutions in patches" in docs/kernels.md.
#pragma once

#include "runtime/cuda/held_packets.cuh"
#include "runtime/cuda/patch_grid.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

/// The compiler builds all but `strips` into the functor too.
struct PatchConfig {
  /// Of the results. With windows, tiles overlap to fit them. A shared functor has them as members.
  int tile_y = 0, tile_x = 0;
  int tile_n = 32;  ///< Channels: a multiple of four times the functor's Lanes.
  int run = 1;      ///< Results above each other that a thread computes together.
  int lanes = 8;    ///< And their channels.
  int warps = 4;
  int strips = 1;  ///< Of 16 pixels, that a warp multiplies at once. Two halve the reads of B.
};

namespace portable {

/// The pixels under a patch of a thin layer's results. Each has a few cells of channels.
template <class F>
struct InputPatch {
  static constexpr int Depth = F::K, CellBytes = 0;
};

template <class F>
  requires requires { F::Input; }
struct InputPatch<F> {
  using Element = typename F::Element;
  static constexpr int CellChannels = cell_channels(F::Input.channels, sizeof(Element));
  static constexpr int CellBytes = CellChannels * sizeof(Element), Words = CellBytes / 4;
  static constexpr int PixelCells = (F::Input.channels - 1) / CellChannels + 1;
  static constexpr int PixelBytes = PixelCells * CellBytes, WindowWidth = F::Input.window_width;
  static constexpr int WindowCells = F::Input.window_height * WindowWidth * PixelCells;
  static constexpr int Depth = WindowCells * CellChannels;
  using Cell = Packet<uint32_t, Words>;

  /// For the patch whose first result is at (top, left).
  template <int Threads>
  static INGOT_DEVICE void fill(const F& functor, const auto& grid, char* memory, int image,
                                int top, int left) {
    constexpr int Batch = F::CellsAtOnce;
    const unsigned line_cells = grid.staged_width * PixelCells;
    INGOT_NO_UNROLL
    for (int first = 0; first < grid.cells; first += Batch * Threads) {
      Cell cells[Batch];
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const unsigned slot = first + i * Threads + thread_index();
        const unsigned line = quotient(slot, grid.by_line_cells);
        const unsigned y = top * F::Input.stride_y - F::Input.pad_top + line;
        const unsigned x =
            left * F::Input.stride_x - F::Input.pad_left + (slot - line * line_cells) / PixelCells;
        const bool inside = y < unsigned(grid.input_height) && x < unsigned(grid.input_width) &&
                            slot < unsigned(grid.cells);
        Packet<Element, CellChannels> channels;
        functor.cell(image, inside ? y : 0, inside ? x * PixelCells + slot % PixelCells : 0,
                     &channels[0]);
        cells[i] = bit_cast<Cell>(channels);
        INGOT_LANES(Words) cells[i][lane] = inside ? cells[i][lane] : 0;
      }
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const int slot = first + i * Threads + thread_index();
        if (slot < grid.cells)
          store_packet(reinterpret_cast<uint32_t*>(memory) + slot * Words, cells[i]);
      }
    }
  }

  /// Where the window of the patch's result number `slot` starts.
  static INGOT_DEVICE const char* corner(const auto& grid, const char* memory, unsigned slot) {
    return memory +
           (quotient(slot, grid.by_patch_x) * (F::Input.stride_y * grid.staged_width * PixelBytes) +
            modulo(slot, grid.by_patch_x) * (F::Input.stride_x * PixelBytes));
  }

  /// Packet 4 * number + t of a window. Cells beyond the last are zeros. It must not branch: each
  /// load would compute its whole address again.
  static INGOT_DEVICE Packet<uint32_t, 4> packet(const auto& grid, const char* corner, int number,
                                                 unsigned t) {
    const bool is_whole = 16 * (number + 1) <= WindowCells * Words;
    Packet<uint32_t, 4> words;
    INGOT_UNROLL
    for (int word = 0; word < 4; word += Words) {
      const unsigned wanted = (16 * number + 4 * t + word) / Words;
      const bool exists = is_whole || wanted < WindowCells;
      const unsigned place = exists ? wanted : 0, tap = place / PixelCells;
      const int gap = F::Input.dilation_y * grid.staged_width - WindowWidth * F::Input.dilation_x;
      const int offset = int(tap / WindowWidth) * (gap * PixelBytes) +
                         tap * (F::Input.dilation_x * PixelBytes) + place % PixelCells * CellBytes;
      const auto cell = load_packet<Words>(reinterpret_cast<const uint32_t*>(corner + offset));
      INGOT_LANES(Words) words[word + lane] = exists ? cell[lane] : 0;
    }
    return words;
  }
};

template <class F>
constexpr int staged_bytes() {
  if constexpr (requires { typename F::Staged; }) {
    return sizeof(typename F::Staged);
  } else {
    return 0;
  }
}

/// A sum may take its terms in any order, so lane 4g + t takes the packets t, t + 4, ... of A's
/// rows g and g + 8 and of B's row g, just as they lie in memory.
template <class F, int TileN, int Run, int Lanes, int Warps, int Strips>
struct PatchProduct {
  using Element = typename F::Element;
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
  static constexpr int Together = StagesInput ? TileN / BlockN : 1;
  static constexpr int Resident = !StagesInput && Packets * Strips > 6 ? 1 : 512 / Threads;
  static_assert(F::Parts == 1 && TileN % BlockN == 0);
  static_assert(F::Lanes == 8 || (F::Lanes >= 2 && !HasWindows));

  using Grid = PatchGrid<std::conditional_t<shared_v<F>, Divisor, unsigned>>;

  static INGOT_FN int input_offset(const Grid& grid) {
    return WeightBytes + grid.pixels * TileN * staged_bytes<F>();
  }
  static int shared_bytes(const Grid& grid) {
    return input_offset(grid) + grid.cells * Input::CellBytes;
  }

  const F& functor;
  const Grid& grid;
  int turn = at_turn(functor, block_x(), live_batch(functor, grid.images) * grid.tiles);
  int image = quotient<unsigned>(turn, grid.by_tiles);
  unsigned tile = turn - image * grid.tiles;
  int first_column = tile % TilesN * TileN;
  int g = thread_index() % 32 / 4, t = thread_index() % 4;

  /// The windows load their own weights, and then wait for the patch.
  template <bool Fills>
  struct Team {
    const PatchProduct& block;
    static constexpr int member = 0;

    INGOT_DEVICE void await_inputs() const {
      if constexpr (Fills) block.fill_patch();
    }
  };

  INGOT_DEVICE void run() const {
    if (skips_v<F> && image >= live_batch(functor, grid.images)) return;
    release_next();
    copy_weights();
    if constexpr (!HasWindows) {
      fill_patch();
    } else if constexpr (F::OneRound) {
      // Spare threads help to fill the patch, and store nothing.
      const bool active = thread_index() < items() && has_channels(thread_index());
      fold<true>(active ? thread_index() : 0, active);
    } else {
      fill_patch();
      INGOT_NO_UNROLL
      for (int item = thread_index(); item < items(); item += Threads) {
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
      Input::template fill<Threads>(functor, grid, input, image, top(), left());
    INGOT_NO_UNROLL
    for (int round = 0; round < grid.pixels; round += RoundPixels) {
      const int first = round + thread_index() / 32 * 16 * Strips;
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
      if (first >= grid.pixels) break;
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
    Sum<Element> sums[Together][Strips][Groups][4] = {};
    INGOT_UNROLL
    for (int packet = 0; packet < Packets; ++packet) {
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
      for (int group = 0; group < Groups * Together; ++group) {
        const auto b = load_packet<4>(weights(Groups * block + group, packet));
        INGOT_UNROLL
        for (int step = 0; step < 2 * Strips; ++step) {
          const int strip = step % Strips, word = step / Strips * 2;
          if ((16 * packet + word) * PacketSize >= 4 * Input::Depth) break;
          mma<Element, ElementOfB<F>>(sums[group / Groups][strip][group % Groups], fragments[step],
                                      b[word], b[word + 1]);
        }
      }
    }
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

template <class Kernel, int TileY, int TileX, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_patches_mma(INGOT_PARAMETER F functor) {
  constexpr auto Grid = constant_grid<Kernel::TilesN, F>(TileY, TileX);
  Kernel{functor, Grid}.run();
}

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_patches_mma_shared(INGOT_PARAMETER F functor,
                                 INGOT_PARAMETER typename Kernel::Grid grid) {
  Kernel{functor, grid}.run();
}

}  // namespace portable

template <class F, PatchConfig Config>
void launch_contract_patches_mma(const F& functor, const Context& context) {
  using Kernel = portable::PatchProduct<F, Config.tile_n, Config.run, Config.lanes, Config.warps,
                                        Config.strips>;
  const auto shape = [](const typename Kernel::Grid& grid) {
    return LaunchShape{.blocks_x = unsigned(grid.images * grid.tiles),
                       .threads = Kernel::Threads,
                       .shared_bytes = Kernel::shared_bytes(grid)};
  };
  if constexpr (shared_v<F>) {
    const auto grid = portable::given_grid<Kernel::TilesN>(functor);
    launch(portable::contract_patches_mma_shared<Kernel, F>, shape(grid), context, functor, grid);
  } else {
    static_assert(Config.tile_y % Config.run == 0);
    launch(portable::contract_patches_mma<Kernel, Config.tile_y, Config.tile_x, F>,
           shape(portable::constant_grid<Kernel::TilesN, F>(Config.tile_y, Config.tile_x)), context,
           functor);
  }
}

}  // namespace ingot::rt
