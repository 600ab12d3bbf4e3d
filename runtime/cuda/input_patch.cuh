// A thin layer's input in shared memory. See "Convolutions in patches" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt::portable {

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
  static constexpr int PixelBytes = PixelCells * CellBytes;
  static constexpr int LoadCells = cells_in_a_load(F::Input, sizeof(Element));
  static constexpr int WindowWidth = in_whole_loads(F::Input, sizeof(Element)).window_width;
  static constexpr int LineCells = WindowWidth * PixelCells;
  static constexpr int WindowCells = F::Input.window_height * LineCells;
  static constexpr int Depth = WindowCells * CellChannels;
  using Cell = Packet<uint32_t, Words>;

  /// For the patch whose first result is at (top, left).
  template <int Threads>
  static INGOT_DEVICE void fill(const F& functor, const auto& grid, char* memory, int thread,
                                int image, int top, int left) {
    constexpr int Batch = F::CellsAtOnce;
    const unsigned line_cells = grid.staged_width * PixelCells;
    INGOT_NO_UNROLL
    for (int first = 0; first < grid.cells; first += Batch * Threads) {
      Cell cells[Batch];
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        const unsigned slot = first + i * Threads + thread;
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
        const int slot = first + i * Threads + thread;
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

  /// Packet 4 * number + t of a window. Cells that the window lacks are zeros. It must not branch:
  /// each load would compute its whole address again.
  static INGOT_DEVICE Packet<uint32_t, 4> packet(const auto& grid, const char* corner, int number,
                                                 unsigned t) {
    const bool is_whole = 16 * (number + 1) <= WindowCells * Words;
    Packet<uint32_t, 4> words;
    INGOT_UNROLL
    for (int word = 0; word < 4; word += LoadCells * Words) {
      // With the constant lines apart, packets that start alike share one register for the rest.
      const unsigned first = (16U * number + word) / Words, own = t * (4 / Words);
      const bool exists = is_whole || first + own < WindowCells;
      const unsigned rest = first % LineCells + own, place = rest % LineCells;
      const int line_bytes = F::Input.dilation_y * grid.staged_width * PixelBytes;
      const int within = int(rest / LineCells) * line_bytes +
                         place / PixelCells * (F::Input.dilation_x * PixelBytes) +
                         place % PixelCells * CellBytes;
      const char* const from = exists ? corner + within + first / LineCells * line_bytes : corner;
      const auto cells = load_packet<LoadCells * Words>(reinterpret_cast<const uint32_t*>(from));
      const bool ends_line = place / PixelCells + LoadCells == WindowWidth;
      INGOT_LANES(LoadCells * Words) {
        const bool is_extra = lane / Words >= LoadCells - (WindowWidth - F::Input.window_width);
        words[word + lane] = exists && !(is_extra && ends_line) ? cells[lane] : 0;
      }
    }
    return words;
  }
};

}  // namespace ingot::rt::portable
