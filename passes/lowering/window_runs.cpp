#include "passes/lowering/window_runs.h"

#include <numeric>
#include <set>

#include "ir/multiples.h"
#include "passes/lowering/layout.h"

namespace ingot {
namespace {

/// Beside a multiplication: loading and widening a value, and what each result takes at the end.
constexpr double kLoad = 2, kResult = 3;
/// Interleaved and overlapping runs have more to work out, and must save this share.
constexpr double kLeastSaving = 0.15;

double instructions(const WindowLine& line, const WindowRun& run) {
  std::set<int64_t> loads;
  for (int64_t member = 0; member < run.length; ++member) {
    for (int64_t tap = 0; tap < line.taps; ++tap)
      loads.insert(member * run.spacing * line.stride + tap * line.gap);
  }
  const auto taps = static_cast<double>(line.taps);
  return static_cast<double>(run.count()) * (static_cast<double>(run.length) * (taps + kResult) +
                                             (static_cast<double>(loads.size()) + taps) * kLoad);
}

}  // namespace

int64_t WindowRun::count() const { return ceil_div(extent, length * spacing) * spacing; }

Index WindowRun::place(const Index& run, int64_t member) const {
  return evenly_spread(run / spacing, extent, length * spacing) + run % spacing + member * spacing;
}

WindowRun dividing_run(int64_t extent, int64_t most) {
  while (extent % most != 0) --most;
  return {extent, most};
}

WindowRun quickest_run(const WindowLine& line, int64_t most) {
  WindowRun best = dividing_run(line.extent, most);
  double least = instructions(line, best) * (1 - kLeastSaving);
  // Dilated windows share taps only with those a whole gap away.
  for (const int64_t spacing : {int64_t{1}, line.gap / std::gcd(line.gap, line.stride)}) {
    for (int64_t length = 2; length <= most && length * spacing <= line.extent; ++length) {
      const WindowRun run{line.extent, length, spacing};
      if (const double cost = instructions(line, run); cost < least) {
        least = cost;
        best = run;
      }
    }
  }
  return best;
}

}  // namespace ingot
