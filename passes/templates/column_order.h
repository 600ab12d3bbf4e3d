// The order of a constant B's columns (see "Column order" in docs/kernels.md). Each template has
// its own, but variants share weights, so a product adapts to the order of an earlier variant.
#pragma once

#include "passes/lowering/operands.h"
#include "passes/templates/templates.h"

namespace ingot {

class ColumnOrder {
 public:
  /// `kernel` has its sizes, and B has so many `matrices`. `origin` names the product, which is the
  /// same in every variant.
  ColumnOrder(const PipelineOptions& options, const ProductKernel& kernel, int64_t matrices,
              const std::string& origin);

  /// For a template that computes A, and so can walk k in any order.
  void adopt_depth(ProductSpace& space) const;
  /// For choose_product().
  LaneWishes wishes() const;
  /// Settles the order. Returns the lanes of the epilogue.
  int settle(const ProductChoice& choice, const ProductSpace& space);

  /// The lanes that B is shuffled for, or 0.
  int stored_lanes() const { return stored_; }
  /// Lets a template that counts columns in the plain order find them in the packed B.
  void address_columns(ProductKernel& kernel) const;
  /// The `column` that the functor's address_b takes for the epilogue's column `n` of a part.
  Index addressed_column(const Index& n, const Index& part) const;
  /// The column of the result that the template's epilogue calls `n`.
  Index result_column(const Index& n) const;

 private:
  int readable_lanes() const;

  const PipelineOptions& options_;
  int64_t n_;
  int parts_;
  std::string key_;
  std::optional<int> earlier_;
  AxisOrder earlier_depth_;
  bool is_small_ = false, has_own_order_ = false;
  int stored_ = 0;
  int read_ = 0;  ///< The lanes that the template takes B to be shuffled for, or 0.
};

}  // namespace ingot
