// Runs a view backwards, so that a kernel that holds an element knows where its consumers want it.
#pragma once

#include <optional>

#include "ir/graph/graph.h"

namespace ingot {

/// The coordinates in `view` of the source's element at `source_coords`. Axes along which the view
/// repeats take their values from `spare`, whose range must be exactly that large. The answer is a
/// guess from the view's strides: the caller confirms it by running the view forwards.
std::optional<Coords> invert_view(const Node& view, const Shape& source_shape,
                                  const Coords& source_coords, const Index& spare);

}  // namespace ingot
