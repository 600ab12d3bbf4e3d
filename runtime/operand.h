// How an operand lies in memory, for templates that load it with the copy engine. Strides count
// elements, and are multiples of 16 bytes.
#pragma once

#include <cstdint>

namespace ingot::rt {

/// Reachable through the functor's address function alone.
struct GatheredOperand {};

/// Element (b, row, k) is at base + b * batch_stride + row * row_stride + k.
struct MatrixOperand {
  int64_t row_stride;
  int64_t batch_stride;  ///< 0 if all batches share the matrix.
};

/// Windows over a channels-last image. Rows are (image, output y, output x) and k is (window y,
/// window x, channel). A pixel's channels fill a multiple of 64 bytes. Each of a batch is a group
/// of a convolution, whose channels follow the last group's.
struct ImageOperand {
  int images, height, width, channels;
  int64_t pixel_stride;  ///< At least the channels of all groups.
  int output_height, output_width;
  int window_height, window_width;
  int stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
};

/// What windows cover of their image, to give so many lines or columns.
constexpr int lines_under(const ImageOperand& windows, int lines) {
  return (lines - 1) * windows.stride_y + (windows.window_height - 1) * windows.dilation_y + 1;
}
constexpr int columns_under(const ImageOperand& windows, int columns) {
  return (columns - 1) * windows.stride_x + (windows.window_width - 1) * windows.dilation_x + 1;
}

/// A thin layer's input is staged in cells of so many channels: four, or those of 16 bytes.
constexpr int cell_channels(int channels, int element_bytes) {
  return channels <= 4 ? 4 : 16 / element_bytes;
}

/// Where every window starts at a multiple of so many short cells, one load takes them together.
constexpr int cells_in_a_load(const ImageOperand& input, int element_bytes) {
  int cells = input.channels <= 4 && input.dilation_x == 1 ? 4 / element_bytes : 1;
  while (input.stride_x % cells != 0) cells /= 2;
  return cells;
}

/// With windows that are wide enough for whole loads.
constexpr ImageOperand in_whole_loads(ImageOperand input, int element_bytes) {
  const int cells = cells_in_a_load(input, element_bytes);
  input.window_width = (input.window_width + cells - 1) / cells * cells;
  return input;
}

/// The cells under so many lines and columns of a thin layer's results.
constexpr int cells_under(const ImageOperand& input, int lines, int columns, int element_bytes) {
  const int each = (input.channels - 1) / cell_channels(input.channels, element_bytes) + 1;
  return lines_under(input, lines) * columns_under(in_whole_loads(input, element_bytes), columns) *
         each;
}

/// Element (b, row, d) of an attention operand is at
/// base + b / inner * outer_stride + b % inner / share * inner_stride + row * row_stride + d.
struct HeadsOperand {
  int inner;
  int share;  ///< How many neighbouring heads read the same data.
  int64_t outer_stride, inner_stride, row_stride;  ///< A stride is 0 if its index is always 0.
};

/// Weights that stay quantised in memory. See "Packed weights" in docs/kernels.md.
struct PackedOperand {
  int bits;    ///< 2, 4 or 8
  int block;   ///< How many neighbours along k share a scale and a zero point.
  float zero;  ///< The zero point, unless each block has its own.
};

}  // namespace ingot::rt
