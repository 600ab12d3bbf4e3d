// Tensors whose sizes depend on data. Each is held at a fixed capacity, with a run-time count for
// each such axis. The elements beyond a count, its padding, may hold anything.
#pragma once

#include "frontend/sizes/scalars.h"

namespace ingot::frontend {

struct Extent {
  int64_t capacity = 0;
  std::optional<Value> count = {};  ///< An int64 scalar, from 0 to the capacity.

  Value size(Builder& builder) const;
  bool is_one() const { return !count && capacity == 1; }
  bool same_size(const Extent& other) const;
};

using Extents = std::vector<Extent>;

struct Sized {
  Sized(const Operand& operand);
  /// `value` has the capacities' shape.
  Sized(Value value, Extents axes);
  operator Operand() const;

  /// Bool, to be broadcast: where the elements are not padding.
  Value present() const;
  Value filled(Scalar padding) const;
  Value filled(double padding) const { return filled(Scalar::of(value.dtype(), padding)); }
  /// The true shape, as an int64 vector.
  Value shape() const;
  /// With the true elements at the front, in row-major order.
  Value dense() const;

  Value value;
  Extents axes;
};

Shape capacities(const Extents& axes);
Value total_size(Builder& builder, const Extents& axes);

/// The capacity for a size that nothing bounds.
int64_t open_capacity(const Call& call);
/// Room for any value that `count` can take, up to `most`, unless that is more than --capacity.
/// That does not limit what is `rearranged` from a tensor whose capacity it has already decided.
Extent extent_for(const Call& call, Value count, int64_t most = INT64_MAX, bool rearranged = false);
/// The same size in a capacity that may be too small for it, which the run then reports.
Extent squeezed_into(const Call& call, const Extent& extent, int64_t capacity);

/// Pads or crops.
Value with_capacity(Value x, int axis, int64_t capacity);
/// x with these extents. The run fails if its sizes are different.
Sized conformed(Sized x, const Extents& axes);
Extents broadcast_extents(const std::vector<Extents>& all);
/// x ready to be broadcast to `axes`: each of its axes has that extent or the fixed size 1.
Sized stretched(Sized x, const Extents& axes);
Sized reshaped(const Sized& x, const Extents& axes);

}  // namespace ingot::frontend
