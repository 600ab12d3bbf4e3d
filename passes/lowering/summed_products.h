// The operands of a product that takes in another. See "Sums of products" in docs/kernels.md.
#pragma once

#include <array>

#include "passes/lowering/operands.h"

namespace ingot {

class SummedProducts {
 public:
  /// `space` is that of the group's anchor.
  SummedProducts(Lowering& lowering, const Group& group, const ProductSpace& space);

  /// Gives the kernel its depth and both parts of A, and `space` their order of rows.
  void prepare_a(ProductKernel& kernel, ProductSpace& space);
  /// As prepare_weights(), with both products' weights in each row.
  Operand prepare_b(int shuffled_lanes, int64_t& columns) const;

 private:
  Lowering& lowering_;
  std::array<WeightTerm, 2> terms_;  ///< In the order of k.
};

}  // namespace ingot
