// Which weights a kernel prefetches for the product after it. See "The next weights" in
// docs/kernels.md.
#pragma once

#include <string>

#include "ir/program/program.h"

namespace ingot {

/// The NextWeights of a step whose functor is Followed, or else empty. The tiled products of a rung
/// have none, since they share their launches.
std::string next_weights_of(const Program& program, size_t step, bool is_rung);

}  // namespace ingot
