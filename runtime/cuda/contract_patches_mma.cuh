// A shallow convolution, of which a block computes a patch for a few channels. A thin layer stages
// its input in shared memory, and the patch stays there if a depthwise convolution or a pool
// follows. See "Convolutions in patches" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

/// The compiler builds all but `warps` and `strips` into the functor too.
struct PatchConfig {
  int tile_y = 8, tile_x = 8;  ///< Of the results. With windows, tiles overlap to fit them.
  int tile_n = 32;             ///< Channels: a multiple of four times the functor's Lanes.
  int run = 1;                 ///< Results above each other that a thread computes together.
  int lanes = 8;               ///< And their channels.
  int warps = 4;
  int strips = 1;  ///< Of 16 pixels, that a warp multiplies at once. Two halve the reads of B.
};

namespace portable {

/// The sizes of a thin layer's input and of the product's results, and the tiles of an image. Only
/// a thin layer with no windows can be shared, and has them as members.
template <class F, int TileY, int TileX, int TilesN>
struct PatchGrid {
  static constexpr int images = F::Batch, height = F::Windows.height, width = F::Windows.width;
  static constexpr int output_height = F::Windows.output_height,
                       output_width = F::Windows.output_width;
  static constexpr int down = (output_height - 1) / TileY + 1,
                       across = (output_width - 1) / TileX + 1, tiles = down * across * TilesN;

  explicit PatchGrid(const F& /*functor*/) {}
  static INGOT_METHOD bool has_input(unsigned y, unsigned x) {
    return y < F::Input.height && x < F::Input.width;
  }
  static INGOT_METHOD int image_of(int turn) { return quotient(turn, tiles); }
  static INGOT_METHOD int line_of(int patch) { return quotient(patch, across); }
};

template <class F, int TileY, int TileX, int TilesN>
  requires shared_v<F>
struct PatchGrid<F, TileY, TileX, TilesN> {
  ImageSizes input;
  int images = input.images, height = input.output_height.value, width = input.output_width.value;
  int across = (width - 1) / TileX + 1, tiles = ((height - 1) / TileY + 1) * across * TilesN;
  Divisor by_across{across}, by_tiles{tiles};

  explicit PatchGrid(const F& functor) : input(functor.image) {}
  INGOT_METHOD bool has_input(unsigned y, unsigned x) const {
    return y < unsigned(input.height) && x < unsigned(input.width);
  }
  INGOT_METHOD int image_of(int turn) const { return quotient(turn, by_tiles); }
  INGOT_METHOD int line_of(int patch) const { return quotient(patch, by_across); }
};

/// The pixels under a patch of a thin layer's results. Each has a few cells of channels.
template <class F, int PatchY, int PatchX>
struct InputPatch {
  static constexpr int Depth = F::K, Bytes = 0;
};

template <class F, int PatchY, int PatchX>
  requires requires { F::Input; }
struct InputPatch<F, PatchY, PatchX> {
  using Element = typename F::Element;
  static constexpr int CellChannels = cell_channels(F::Input.channels, sizeof(Element));
  static constexpr int CellBytes = CellChannels * sizeof(Element), Words = CellBytes / 4;
  static constexpr int PixelCells = (F::Input.channels - 1) / CellChannels + 1;
  static constexpr int PixelBytes = PixelCells * CellBytes, WindowWidth = F::Input.window_width;
  static constexpr int WindowCells = F::Input.window_height * WindowWidth * PixelCells;
  static constexpr int Width = columns_under(F::Input, PatchX), LineCells = Width * PixelCells;
  static constexpr int Cells = lines_under(F::Input, PatchY) * LineCells;
  static constexpr int Depth = WindowCells * CellChannels, Bytes = Cells * CellBytes;
  using Cell = Packet<uint32_t, Words>;

  /// For the patch whose first result is at (top, left).
  template <int Threads>
  static INGOT_DEVICE void fill(const F& functor, const auto& grid, char* memory, int image,
                                int top, int left) {
    constexpr int Each = (Cells - 1) / Threads + 1, Rounds = (Each - 1) / 8 + 1;
    constexpr int Batch = (Each - 1) / Rounds + 1;
    INGOT_NO_UNROLL
    for (int first = 0; first < Cells; first += Batch * Threads) {
      Cell cells[Batch];
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const unsigned slot = first + i * Threads + thread_index();
        const unsigned y = top * F::Input.stride_y - F::Input.pad_top + slot / LineCells;
        const unsigned x =
            left * F::Input.stride_x - F::Input.pad_left + slot % LineCells / PixelCells;
        const bool inside = grid.has_input(y, x) && slot < Cells;
        Packet<Element, CellChannels> channels;
        functor.cell(image, inside ? y : 0, inside ? x * PixelCells + slot % PixelCells : 0,
                     &channels[0]);
        cells[i] = bit_cast<Cell>(channels);
        INGOT_LANES(Words) cells[i][lane] = inside ? cells[i][lane] : 0;
      }
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const int slot = first + i * Threads + thread_index();
        if (slot < Cells)
          store_packet(reinterpret_cast<uint32_t*>(memory) + slot * Words, cells[i]);
      }
    }
  }

  /// Where the window of the patch's result number `slot` starts.
  static INGOT_DEVICE const char* corner(const char* memory, unsigned slot) {
    return memory + (slot / PatchX * (F::Input.stride_y * Width * PixelBytes) +
                     slot % PatchX * (F::Input.stride_x * PixelBytes));
  }

  /// Packet 4 * number + t of a window. Cells beyond the last are zeros. It must not branch: each
  /// load would compute its whole address again.
  static INGOT_DEVICE Packet<uint32_t, 4> packet(const char* corner, int number, unsigned t) {
    const bool is_whole = 16 * (number + 1) <= WindowCells * Words;
    Packet<uint32_t, 4> words;
    INGOT_UNROLL
    for (int word = 0; word < 4; word += Words) {
      const unsigned wanted = (16 * number + 4 * t + word) / Words;
      const bool exists = is_whole || wanted < WindowCells;
      const unsigned place = exists ? wanted : 0, tap = place / PixelCells;
      constexpr int LineGap = F::Input.dilation_y * Width - WindowWidth * F::Input.dilation_x;
      const int offset = int(tap / WindowWidth) * (LineGap * PixelBytes) +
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
template <class F, int TileY, int TileX, int TileN, int Run, int Lanes, int Warps, int Strips>
struct PatchProduct {
  using Element = typename F::Element;
  static constexpr int Threads = 32 * Warps, PacketSize = 16 / sizeof(Element);
  static constexpr int PatchY = lines_under(F::Windows, TileY),
                       PatchX = columns_under(F::Windows, TileX);
  using Input = InputPatch<F, PatchY, PatchX>;
  static constexpr bool StagesInput = Input::Bytes > 0, HasWindows = staged_bytes<F>() > 0;
  static constexpr int TilesN = (F::N - 1) / TileN + 1;
  static constexpr int Pixels = PatchY * PatchX, RoundPixels = 16 * Strips * Warps;
  static constexpr int Packets = (F::K - 1) / (4 * PacketSize) + 1;
  static constexpr int Items = TileY / Run * TileX * (TileN / Lanes);
  static constexpr int WeightBytes = Packets * TileN * 64;
  static constexpr int InputOffset = WeightBytes + Pixels * TileN * staged_bytes<F>();
  static constexpr int SharedBytes = InputOffset + Input::Bytes;
  /// Four lanes hold a block of columns between them, which is so many instructions wide.
  static constexpr int BlockN = 4 * F::Lanes, Groups = BlockN / 8;
  /// Blocks that a warp sums at once. A from memory waits in registers instead.
  static constexpr int Together = StagesInput ? TileN / BlockN : 1;
  static constexpr int Resident = !StagesInput && Packets * Strips > 6 ? 1 : 512 / Threads;
  static_assert(F::Parts == 1 && TileN % BlockN == 0 && TileY % Run == 0);
  static_assert(F::Lanes == 8 || (F::Lanes >= 2 && !HasWindows));

  using Grid = PatchGrid<F, TileY, TileX, TilesN>;

  const F& functor;
  const Grid& grid;
  int turn = at_turn(functor, block_x(), live_batch(functor, grid.images) * grid.tiles);
  int image = grid.image_of(turn);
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
    } else if constexpr (Items <= Threads) {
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

  /// Tiles of windows are spread evenly, as in the functor.
  static INGOT_DEVICE int spread(unsigned index, unsigned count, int length, int extent) {
    return count > 1 ? index * (extent - length) / (count - 1) : 0;
  }

  INGOT_DEVICE int top() const {
    const int line = grid.line_of(tile / TilesN);
    if constexpr (HasWindows) {
      return spread(line, Grid::down, TileY, Grid::output_height) * F::Windows.stride_y -
             F::Windows.pad_top;
    } else {
      return line * TileY;
    }
  }
  INGOT_DEVICE int left() const {
    const int place = tile / TilesN - grid.line_of(tile / TilesN) * grid.across;
    if constexpr (HasWindows) {
      return spread(place, Grid::across, TileX, Grid::output_width) * F::Windows.stride_x -
             F::Windows.pad_left;
    } else {
      return place * TileX;
    }
  }

  /// A place in the patch, and its row of the product if it lies inside the image.
  struct Pixel {
    int slot, m;
    bool inside;
  };

  INGOT_DEVICE Pixel pixel_at(unsigned slot) const {
    const unsigned y = top() + slot / PatchX, x = left() + slot % PatchX;
    const bool inside = y < unsigned(grid.height) && x < unsigned(grid.width) && slot < Pixels;
    return {int(slot), inside ? int(y * grid.width + x) : 0, inside};
  }

  INGOT_DEVICE void fill_patch() const {
    await_previous();
    char* const input = shared_memory() + InputOffset;
    if constexpr (StagesInput)
      Input::template fill<Threads>(functor, grid, input, image, top(), left());
    INGOT_NO_UNROLL
    for (int round = 0; round < Pixels; round += RoundPixels) {
      const int first = round + thread_index() / 32 * 16 * Strips;
      Pixel pixels[2 * Strips];
      [[maybe_unused]] Packet<uint32_t, 4> held[2 * Strips][Packets];
      [[maybe_unused]] const char* corners[2 * Strips];
      INGOT_UNROLL
      for (int row = 0; row < 2 * Strips; ++row) {
        pixels[row] = pixel_at(first + 8 * row + g);
        if constexpr (StagesInput) {
          corners[row] = Input::corner(input, op_min(pixels[row].slot, Pixels - 1));
        } else {
          load_row(pixels[row], held[row]);
        }
      }
      if (round == 0) {
        await_copies<0>();
        sync_block();
      }
      if (first >= Pixels) break;
      const auto a = [&](int row, int packet) {
        if constexpr (StagesInput) {
          return Input::packet(corners[row], packet, t);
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
      // A fragment's registers are neighbours, and its rows' are too. ptxas would repeat a plain
      // move for each instruction, but it does not know this zero.
      uint32_t fragments[2 * Strips][4];
      INGOT_UNROLL
      for (int i = 0; i < 8 * Strips; ++i) {
        const int step = i / 4;
        fragments[step][i % 4] =
            a[step % Strips * 2 + i % 2][step / Strips * 2 + i / 2 % 2] ^ block_z();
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
      } else if (at.slot < Pixels) {
        Packet<typename F::Staged, 8> border;
        INGOT_LANES(8) border[lane] = functor.border();
        store_packet(to, border);
      }
    } else if (at.inside && (F::N % TileN == 0 || n < F::N)) {
      functor.finish(image, at.m, n, values, fetched);
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, Kernel::Resident)
void contract_patches_mma(INGOT_PARAMETER F functor, INGOT_PARAMETER typename Kernel::Grid grid) {
  Kernel{functor, grid}.run();
}

}  // namespace portable

template <class F, PatchConfig Config>
void launch_contract_patches_mma(const F& functor, const Context& context) {
  using Kernel = portable::PatchProduct<F, Config.tile_y, Config.tile_x, Config.tile_n, Config.run,
                                        Config.lanes, Config.warps, Config.strips>;
  const typename Kernel::Grid grid(functor);
  launch(portable::contract_patches_mma<Kernel, F>,
         {.blocks_x = unsigned(grid.images * grid.tiles),
          .threads = Kernel::Threads,
          .shared_bytes = Kernel::SharedBytes},
         context, functor, grid);
}

}  // namespace ingot::rt
