// Finds constants that depend only on the distance between two neighbouring axes.
#pragma once

#include <optional>

#include "ir/graph/tensor.h"
#include "ir/index/index.h"

namespace ingot {

/// Two axes, of which only the difference `keys - queries` matters.
struct Diagonals {
  int queries, keys;

  /// The shape with one element for each diagonal, along `keys`.
  Shape shortened(Shape shape) const;
  /// Where each element of `shape` lies in that.
  Coords places(const Shape& shape) const;
};

/// The tensor in the shortened shape, if it is the same all along each diagonal of `axis` and the
/// axis after it.
std::optional<Tensor> diagonals_of(const Tensor& tensor, int axis);

}  // namespace ingot
