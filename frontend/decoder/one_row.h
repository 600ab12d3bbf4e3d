#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

/// The slice of one element at the run-time position `row` of an axis. It is taken before the last
/// product that makes `x`, so that the product is computed for that row alone.
Value one_row(Value x, int axis, Value row);

}  // namespace ingot::frontend
