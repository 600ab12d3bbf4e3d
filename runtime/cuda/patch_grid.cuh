// How a convolution in patches divides its images among the blocks.
#pragma once

#include "runtime/functor.h"

namespace ingot::rt::portable {

/// A block computes a tile of the windows' results from a patch of the product's. `By` is Divisor
/// in a shared kernel, which is given its grid. In any other, the grid is a constant.
template <class By>
struct PatchGrid {
  int images, height, width;  ///< Of the product's results.
  int output_width;           ///< Of the windows'.
  int tile_y, tile_x, patch_x, pixels;
  int across, tiles;        ///< Of one image.
  int last_top, last_left;  ///< Where the last tile starts, if tiles overlap.
  By by_tile_x, by_patch_x, by_across, by_tiles, by_gaps_down, by_gaps_across;
  // A thin layer's input, and the part of it that lies under a patch.
  int input_height = 0, input_width = 0, staged_width = 0, cells = 0;
  By by_line_cells = By(1);

  constexpr PatchGrid(const ImageOperand& windows, int lines, int columns, int tiles_n)
      : images(windows.images),
        height(windows.height),
        width(windows.width),
        output_width(windows.output_width),
        tile_y(lines),
        tile_x(columns),
        patch_x(columns_under(windows, columns)),
        pixels(lines_under(windows, lines) * patch_x),
        across((output_width - 1) / columns + 1),
        tiles(((windows.output_height - 1) / lines + 1) * across * tiles_n),
        last_top(windows.output_height - lines),
        last_left(output_width - columns),
        by_tile_x(tile_x),
        by_patch_x(patch_x),
        by_across(across),
        by_tiles(tiles),
        by_gaps_down(last_top > 0 ? (windows.output_height - 1) / lines : 1),
        by_gaps_across(last_left > 0 ? across - 1 : 1) {}

  constexpr PatchGrid staging(const ImageOperand& input, int element_bytes) const {
    PatchGrid grid = *this;
    grid.input_height = input.height;
    grid.input_width = input.width;
    grid.staged_width = columns_under(in_whole_loads(input, element_bytes), patch_x);
    grid.cells = cells_under(input, pixels / patch_x, patch_x, element_bytes);
    grid.by_line_cells = By(grid.cells / lines_under(input, pixels / patch_x));
    return grid;
  }
};

/// For a shared functor, on the host.
template <int TilesN, class F>
PatchGrid<Divisor> given_grid(const F& functor) {
  const PatchGrid<Divisor> grid(with_sizes(F::Windows, functor.windows), functor.tile_y,
                                functor.tile_x, TilesN);
  if constexpr (requires { F::Input; }) {
    return grid.staging(with_sizes(F::Input, functor.image), sizeof(typename F::Element));
  } else {
    return grid;
  }
}

template <int TilesN, class F>
constexpr PatchGrid<unsigned> constant_grid(int tile_y, int tile_x) {
  const PatchGrid<unsigned> grid(F::Windows, tile_y, tile_x, TilesN);
  if constexpr (requires { F::Input; }) {
    return grid.staging(F::Input, sizeof(typename F::Element));
  } else {
    return grid;
  }
}

}  // namespace ingot::rt::portable
