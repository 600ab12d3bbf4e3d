#include "passes/analysis/diagonals.h"

#include <cstring>

namespace ingot {

Shape Diagonals::shortened(Shape shape) const {
  shape[keys] += shape[queries] - 1;
  shape[queries] = 1;
  return shape;
}

Coords Diagonals::places(const Shape& shape) const {
  Coords coords = variables(shape);
  coords[keys] = coords[keys] - coords[queries] + (shape[queries] - 1);
  coords[queries] = 0;
  return coords;
}

std::optional<Tensor> diagonals_of(const Tensor& tensor, int axis) {
  if (tensor.count() == 0) return {};
  const size_t cell = row_major_strides(tensor.shape)[axis + 1] * size_of(tensor.dtype);
  const size_t row = tensor.shape[axis + 1] * cell, matrix = tensor.shape[axis] * row;
  for (size_t at = 0; at < tensor.byte_size(); at += row) {
    const std::byte* start = tensor.data() + at;
    if (at % matrix != 0 && std::memcmp(start + cell, start - row, row - cell) != 0) return {};
  }
  Tensor result = Tensor::zeros(tensor.dtype, Diagonals{axis, axis + 1}.shortened(tensor.shape));
  std::byte* to = result.mutable_data();
  for (size_t first = 0; first < tensor.byte_size(); first += matrix, to += row) {
    for (size_t below = matrix - row; below > 0; below -= row, to += cell)
      std::memcpy(to, tensor.data() + first + below, cell);
    std::memcpy(to, tensor.data() + first, row);
  }
  return result;
}

}  // namespace ingot
