// How many rungs a model can afford, so that its build stays short and its program small.
#pragma once

#include "ir/program/bundle.h"

namespace ingot {

struct RungBudget {
  size_t rungs = 1;
  /// How many pairs of a product and a tiling they may have between them. Zero if they are too few
  /// to need such a limit.
  size_t tilings = 0;
  double tilings_for_a_rung = 0;  ///< As many take as long to build as one more rung.

  /// Spends on tilings what a ladder of fewer rungs leaves over.
  void settle_for(size_t fewer);
};

/// `rung` is like the others, and its graph had this many nodes. Tuning takes minutes for each
/// rung, and its choices share nothing.
RungBudget budget_for(const Program& rung, int64_t nodes, bool is_tuned);

/// A shared kernel takes about 0.15 microseconds longer, which the shortest rungs feel. They get
/// kernels of their own from what the `tilings` that were used leave of the budget.
void spend_on_short_rungs(std::vector<Variant>& variants, const RungBudget& budget, size_t tilings);

}  // namespace ingot
