// What can be known, while compiling, of the small run-time values that decide sizes.
#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

/// Larger tensors are data, not lists of sizes.
inline constexpr int64_t kMostSizes = 64;

inline Value input_of(Value x, size_t i) { return {x.builder, x.node().inputs[i]}; }

/// Bounds on every element of a value. Either end may be infinite.
struct Interval {
  double low = 0, high = 0;
};

Interval interval_of(Value x);

/// A value's elements as simplified scalars, so that a size which went through Shape, Concat and
/// Gather is the same node when it comes back.
std::vector<Value> elements_of(Value x);
/// The one element of x, as an int64.
Value integer_scalar(Value x);
std::optional<int64_t> constant_integer(Value scalar);

/// x, as a constant if it is small and the same in every run, or in canonical form if it is one
/// int64.
Value folded(Value x);
/// Whether a Bool scalar is true in every run.
bool is_proved(Value condition);
/// Of two int64 scalars, if the division leaves no remainder in any run.
std::optional<Value> exact_quotient(Value dividend, Value divisor);

/// Whether x follows from a count, a search, a loop or a random draw.
bool depends_on_search(Value x);
/// Whether x follows from that or from a range, and not just from inputs that could be frozen.
bool depends_on_data(Value x);
/// Whether x follows from the true size of a dimension that has a range.
bool depends_on_dimensions(Value x);
/// Whether x depends on nothing else.
bool follows_from_dimensions(Value x);
/// The position of the dimension whose true size the scalar is.
std::optional<int> dimension_of(Value scalar);
/// Whether x changes with the steps of a loop that is being imported.
bool depends_on_step(Value x);

}  // namespace ingot::frontend
