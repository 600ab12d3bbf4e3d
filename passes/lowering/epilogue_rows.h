// Lets a tensor-core product do the work of small row kernels on either side of it. See "Rows in
// the epilogue" in docs/kernels.md.
#pragma once

#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"

namespace ingot {

/// The lanes with which four threads hold a block of columns, and the threads for a row's values.
constexpr int kBlockLanes = 8, kRowValueTeam = 2;

/// A group of a few short reductions whose results the epilogue of `product` reads, or -1.
int short_rows_before(const Lowering& lowering, int product);

/// Computes what `epilogue` has left to its row, from the inputs of the group `rows`.
RowsKernel row_values_kernel(Lowering& lowering, const BodyBuilder& epilogue, int rows);

/// Whether the group after `product` only folds blocks of its columns. `point` is where the product
/// is computed, with kBlockLanes lanes.
bool folds_blocks_of(Lowering& lowering, int product, const Coords& point);

/// Adds that group to the epilogue, which has computed the product's own members.
void fold_blocks(Lowering& lowering, BodyBuilder& epilogue, int product, const Coords& point,
                 const Pace& pace);

}  // namespace ingot
