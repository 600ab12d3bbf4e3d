// Which weights a kernel prefetches for the product after it. See "The next weights" in
// docs/kernels.md.
#pragma once

#include <optional>

#include "ir/program/program.h"

namespace ingot {

struct Prefetch {
  enum class Kind : uint8_t { Weights, SpreadWeights, Keys };

  size_t offset = 0, bytes = 0;  ///< In the weights, or for keys and values in the arena.
  Kind kind = Kind::Weights;
};

/// For a step whose functor is Followed. In a rung, that does not depend on a product's rows, so
/// that tall and short ones can still share a kernel.
std::optional<Prefetch> next_weights_of(const Program& program, size_t step, bool is_rung);

}  // namespace ingot
