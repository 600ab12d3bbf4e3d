#include "ir/index/affine.h"

#include <algorithm>

#include "ir/error.h"

namespace ingot {

bool map_uses(const IndexMap& map, int id) {
  return std::ranges::any_of(map.coords, [&](const Index& index) { return index.uses(id); }) ||
         std::ranges::any_of(map.guards, [&](const Guard& guard) { return guard.index.uses(id); });
}

std::optional<Index> affine_form(const std::vector<int64_t>& values, const Shape& shape) {
  if (values.empty()) return std::nullopt;
  const std::vector<int64_t> strides = row_major_strides(shape);
  Index index = values[0];
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const int64_t stride = strides[axis];
    const int64_t step = values[stride] - values[0];
    // The later axes are checked in the first slice alone: each other slice is a shifted copy.
    for (int64_t i = stride; i < stride * shape[axis]; ++i) {
      if (values[i] - values[i - stride] != step) return std::nullopt;
    }
    index = index + Index::variable(axis, shape[axis]) * step;
  }
  return index;
}

std::vector<int64_t> resolve_indices(const Tensor& indices, int64_t extent) {
  std::vector<int64_t> positions = indices.integers();
  const int64_t lowest = is_unsigned(indices.dtype) ? 0 : -extent;
  for (int64_t& position : positions) {
    if (position < lowest || position >= extent) {
      throw InputError("index " + std::to_string(position) +
                       " is out of range for an axis of size " + std::to_string(extent));
    }
    if (position < 0) position += extent;
  }
  return positions;
}

}  // namespace ingot
