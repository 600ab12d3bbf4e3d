// Chooses the capacities at which a range of sizes is compiled.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph/varying.h"

namespace ingot {

/// One for each dimension.
using Sizes = std::vector<int64_t>;

struct LadderProblem {
  std::vector<SizeRange> ranges;
  /// The dimension along which a run can be split over rungs, or -1.
  int rows = -1;
  /// The time of a static build for these sizes, and so of a rung with these capacities.
  std::function<double(const Sizes&)> cost;
  size_t most_rungs = 1;
  /// No rung is added once runs take, on average, this much longer than static builds would.
  double enough_waste = 0;
  /// What every run takes besides, so that a tiny model's waste counts for little.
  double overhead = 0;
  /// Of the time that its rows add, a rung that skips them all keeps this share, and this much
  /// more.
  double idle_share = 1, idle_time = 0;
  /// A rung that takes several sizes needs this share more time, for its masks.
  double mask_share = 0;
};

struct Ladder {
  std::vector<Sizes> rungs;  ///< Their capacities, in ascending order. They hold every size.
  double waste = 0;          ///< As LadderProblem::enough_waste.
};

/// The same problem always gives the same ladder.
Ladder choose_ladder(const LadderProblem& problem);
/// A lone request is the commonest run, but counts for little in an average over all sizes. So
/// while there is room, runs with the fewest rows get rungs until they too waste little enough.
void add_lone_rungs(LadderProblem problem, Ladder& ladder);

/// How many combinations of sizes there are, apart from the rows.
double combination_count(const LadderProblem& problem);
/// Rungs that take just one of those each, and so have no padding but spare rows. There must be
/// room for a rung for each.
Ladder choose_exact_rungs(const LadderProblem& problem);

}  // namespace ingot
