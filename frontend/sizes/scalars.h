// What can be known, while compiling, of the small run-time values that decide sizes.
#pragma once

#include <map>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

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

/// a - b, if that is the same in every run.
std::optional<int64_t> constant_difference(Value a, Value b);

/// A number times some scalars, each to a power.
struct Monomial {
  int64_t coefficient = 1;
  std::map<NodeId, int> powers;

  void multiply(Value scalar);
  /// Nothing, unless the division is exact in every run.
  std::optional<Value> divided_by(Builder& builder, const Monomial& divisor) const;
  bool operator==(const Monomial&) const = default;
};

/// Whether x follows from a count, a search or a loop, and not just from a few input values that
/// could be frozen.
bool depends_on_data(Value x);
/// Whether x follows from the true size of a dimension that has a range.
bool depends_on_dimensions(Value x);
/// The position of the dimension whose true size the scalar is.
std::optional<int> dimension_of(Value scalar);
/// Whether x changes with the steps of a loop that is being imported.
bool depends_on_step(Value x);

}  // namespace ingot::frontend
