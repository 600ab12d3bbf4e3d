// The size of one axis: a fixed capacity, a count that a run gives, and where the true elements
// lie.
#pragma once

#include "frontend/sizes/scalars.h"

namespace ingot::frontend {

struct Extent;
using Extents = std::vector<Extent>;

/// The true elements of a packed axis lie at its front. Merging or joining axes moves nothing, so
/// it leaves padding between them, and the axis is then scattered.
struct Extent {
  int64_t capacity = 0;
  std::optional<Value> count = {};  ///< An int64 scalar in canonical form, from 0 to the capacity.
  /// Of a scattered axis: its factors, the outermost first, or the pieces that lie end to end.
  Extents parts = {};
  bool lies_in_pieces = false;

  Value size(Builder& builder) const;
  bool is_one() const { return !count && capacity == 1; }
  bool is_scattered() const { return !parts.empty(); }
  /// Formulas with a term for each piece fuse, but beyond this they are too long.
  bool has_many_pieces() const { return lies_in_pieces && parts.size() > 8; }
  Extent packed() const { return {capacity, count}; }
  bool same_size(const Extent& other) const;
  /// The same size, with each true element in the same place. A packed axis's capacity may differ.
  bool same_places(const Extent& other) const;
};

Shape capacities(const Extents& axes);
Value total_size(Builder& builder, const Extents& axes);

/// The axes as one, in row-major order, and the axes one after another.
Extent merged(Builder& builder, const Extents& axes);
Extent end_to_end(Builder& builder, const Extents& pieces);
/// Axes of these sizes that hold the same elements in the same places as `axes`, if there are any.
std::optional<Extents> regrouped(Builder& builder, const Extents& axes,
                                 const std::vector<Value>& sizes);

/// A position along a packed axis, and the count at which its padding starts.
struct Limit {
  Index position;
  Value count;
};

/// What must all hold for the element at `position` to be a true one. Nothing for pieces.
std::optional<std::vector<Limit>> limits_of(const Extent& extent, const Index& position);
/// The same as Bool values of this shape, over whose variables `position` is.
std::vector<Value> presence(Builder& builder, const Extent& extent, const Shape& shape,
                            const Index& position);
/// Where true element number `rank` lies. A larger rank, too, gives a place within the capacity.
Value place_of(const Extent& extent, Value rank);
/// The reverse: how many true elements lie before the one at `place`.
Value rank_at(const Extent& extent, Value place);
/// The narrowest type for the positions among so many elements.
DType position_type(int64_t elements);

}  // namespace ingot::frontend
