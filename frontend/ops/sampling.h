// What AffineGrid gives, once the sizes of its image are settled.
#pragma once

#include "frontend/sizes/sized.h"

namespace ingot::frontend {

Sized affine_grid(const Call& call, const Extents& image);

}  // namespace ingot::frontend
