#include "cli/driver/ladder.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

namespace ingot {
namespace {

double token_cost(const Sizes& sizes) { return 100 + static_cast<double>(sizes[0] * sizes[1]); }

/// Over every size, with the best split that there is.
double true_waste(const LadderProblem& problem, const Ladder& ladder) {
  const auto [rows, lengths] = std::pair(problem.ranges[0], problem.ranges[1]);
  double total = 0, count = 0;
  for (int64_t length = lengths.low; length <= lengths.high; length += lengths.step) {
    std::vector<double> least{0};
    for (int64_t row = 1; row <= rows.high; ++row, ++count) {
      least.push_back(INFINITY);
      for (const Sizes& rung : ladder.rungs) {
        if (rung[1] < length || (problem.rows < 0 && rung[0] < row)) continue;
        least[row] =
            std::min(least[row], token_cost(rung) + least[std::max<int64_t>(row - rung[0], 0)]);
      }
      total += least[row] / token_cost({row, length});
    }
  }
  return total / count - 1;
}

TEST_CASE("a ladder holds every size, and wastes less with more rungs or with splitting") {
  const auto waste_with = [](size_t rungs, int rows) {
    const LadderProblem problem{{{1, 32}, {5, 251, 3}}, rows, token_cost, rungs};
    const Ladder ladder = choose_ladder(problem);
    CHECK(ladder.rungs.size() == rungs);
    for (const Sizes& rung : ladder.rungs) CHECK(problem.ranges[1].holds(rung[1]));
    return true_waste(problem, ladder);
  };
  const double one = waste_with(1, 0), twelve = waste_with(12, 0), unsplit = waste_with(12, -1);
  CHECK(std::isfinite(one));
  CHECK(twelve < one / 4);
  CHECK(twelve < unsplit / 1.5);
  CHECK(unsplit < 1);
}

TEST_CASE("exact rungs take every size with no padding but spare rows") {
  const LadderProblem problem{{{1, 32}, {64, 256, 64}}, 0, token_cost, 9};
  const Ladder ladder = choose_exact_rungs(problem);
  CHECK(combination_count(problem) == 4);
  CHECK(ladder.rungs.size() <= 9);
  for (const int64_t length : {64, 128, 192, 256})
    CHECK(std::ranges::count(ladder.rungs, length, [](const Sizes& rung) { return rung[1]; }) >= 2);
}

TEST_CASE("lone requests get rungs of their own while there is room") {
  LadderProblem problem{{{1, 64}, {1, 512}}, 0, token_cost, 200, 0.05}, lone = problem;
  lone.ranges[0].high = 1;
  const Ladder before = choose_ladder(problem);
  Ladder after = before;
  add_lone_rungs(problem, after);
  CHECK(std::ranges::includes(after.rungs, before.rungs));
  CHECK(true_waste(lone, before) > 0.07);
  CHECK(true_waste(lone, after) < 0.05);

  problem.most_rungs = before.rungs.size();
  after = before;
  add_lone_rungs(problem, after);
  CHECK(after.rungs == before.rungs);
}

TEST_CASE("sizes that cost alike get one rung") {
  const auto cost = [](const Sizes& sizes) { return 1000 + static_cast<double>(sizes[0]); };
  CHECK(choose_ladder({{{0, 100}}, -1, cost, 16, 0.1}).rungs == std::vector<Sizes>{{100}});
}

}  // namespace
}  // namespace ingot
