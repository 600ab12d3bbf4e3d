// The rule for operators that have none of their own. It imports the operator at the capacities,
// and follows each varying axis through the primitives that this gives.
#pragma once

#include "frontend/sizes/sized.h"

namespace ingot::frontend {

/// What an operator may do with an axis whose size varies. Anything else is refused.
enum class Reach : uint8_t {
  Elementwise,
  /// Also sum it, take its mean or extreme, and join it to another. Its function may use the
  /// capacity as a number only to divide a sum by.
  Folds,
  /// Also index it, which its function does by the true size.
  Samples,
};

Outputs follow_sizes(const Call& call, Reach reach);

}  // namespace ingot::frontend
