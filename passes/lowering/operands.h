// Puts the operands of a product where its template can load them as aligned packets along k.
#pragma once

#include <span>

#include "ir/multiples.h"
#include "passes/lowering/lowering.h"
#include "passes/lowering/packed_weights.h"

namespace ingot {

/// How a Contract's variables (its axes, then the reduced ones) make up b, m, n and k.
struct ProductSpace {
  Shape extents;
  AxisOrder batch, m, n;
  /// k is `k_outer`, then `k_inner` flattened and padded to `inner_extent`.
  AxisOrder k_outer, k_inner;
  int64_t inner_extent = 1;
  /// Whether the template takes elements along k one by one. prepare_activations() clears it where
  /// they come in whole packets anyway.
  bool any_depth = false;

  int64_t size(const AxisOrder& axes) const { return extent_of(extents, axes); }
  int64_t depth() const { return size(k_outer) * inner_extent; }
  /// The variables at (b, row of `rows`, k); the guard excludes k's padding. One more coordinate
  /// at the end is the position within the padded inner part.
  IndexMap point(const Index& b, const AxisOrder& rows, const Index& row, const Index& k) const;
};

/// A dense row-major buffer of `shape`, read at `map`, which is over ProductSpace::point().
struct Access {
  BufferId buffer = -1;
  Shape shape;
  IndexMap map;
};

/// `map` at `point`, with the guards of both.
IndexMap guarded(const IndexMap& map, const IndexMap& point);

Access access_to(const Storage& storage, const IndexMap& map);

/// Orders k and m to suit the activations, and copies those only if nothing else helps.
Access prepare_activations(Lowering& lowering, NodeId id, const IndexMap& map, ProductSpace& space);

/// The operand at (kBatch, kRow, kColumn), or nothing if its packets are not whole and aligned.
std::optional<Operand> as_operand(Lowering& lowering, const Access& access,
                                  const ProductSpace& space, const AxisOrder& rows);

/// The second operand. Constants are packed, in the column order for `shuffled_lanes` if positive.
Operand prepare_weights(Lowering& lowering, const std::vector<NodeId>& parts, const IndexMap& map,
                        const ProductSpace& space, int shuffled_lanes, int64_t& columns);

/// A product whose second operand is a constant.
struct WeightTerm {
  const Node* product = nullptr;
  ProductSpace space;
};

/// Likewise for products of the same columns, one after another along k.
Operand prepare_joined_weights(Lowering& lowering, std::span<const WeightTerm> terms,
                               int shuffled_lanes, int64_t& columns);

/// Whether prepare_weights() would use the bytes of a value or a table where they already are.
bool is_stored_in_rows(Lowering& lowering, NodeId id, const IndexMap& map,
                       const ProductSpace& space);

/// The second operand in the CPU's panels. See "Products" in docs/cpu.md.
Operand prepare_panels(Lowering& lowering, const std::vector<NodeId>& parts, const IndexMap& map,
                       const ProductSpace& space, int64_t& columns);

/// The length of the longest pieces along k that are each contiguous, or else all padding.
int64_t contiguous_run(const Operand& operand, const ProductKernel& kernel);

/// As prepare_weights(), from quantised weights, which a kernel unpacks into a temporary.
Operand unpack_weights(Lowering& lowering, const PackedWeights& weights,
                       const std::vector<NodeId>& parts, const ProductSpace& space,
                       int shuffled_lanes, int64_t& columns);

}  // namespace ingot
