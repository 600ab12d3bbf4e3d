#include "passes/memory/side_by_side.h"

#include <algorithm>
#include <bitset>

#include "passes/memory/memory.h"

namespace ingot {
namespace {

/// A step overtakes at most this many, which bounds the memory that cannot be used again.
constexpr int kWindow = 63;
/// A longer kernel fills the GPU by itself.
constexpr double kLongestMicroseconds = 4;
/// See "Graphs with branches" in docs/kernels.md.
constexpr size_t kMostBranches = 4;

/// Bit d stands for the step that comes d + 1 earlier. Whatever a step within the window waits for
/// lies within a second window.
using Earlier = std::bitset<2 * kWindow + 2>;

struct Access {
  Footprint buffers;
  bool runs_alone = false;
};

Access access_of(const Program& program, const Step& step) {
  Access access{Footprint(step)};
  // Of a table or a shared buffer, a step may touch little, so its results say more of its size.
  double bytes = 0;
  for (const BufferId id : access.buffers.writes)
    bytes += 2.0 * static_cast<double>(program.buffers[id].bytes());
  if (const auto* product = std::get_if<ProductKernel>(&step.kernel))
    bytes += static_cast<double>(product->columns * product->k * size_of(product->element));
  const Target& target = program.target;
  const double microseconds =
      std::max(bytes / (1e3 * target.gigabytes_per_second),
               step.operations / target.tensor_rate / target.multiprocessors / target.megahertz);
  access.runs_alone = microseconds > kLongestMicroseconds ||
                      std::holds_alternative<LoopKernel>(step.kernel) ||
                      std::holds_alternative<RecurrenceKernel>(step.kernel) ||
                      std::holds_alternative<LibraryKernel>(step.kernel);
  return access;
}

bool must_follow(const Access& later, const Access& earlier) {
  return later.runs_alone || earlier.runs_alone ||
         !later.buffers.is_independent_of(earlier.buffers);
}

/// `ends` has the steps that none waits for yet, oldest first. A step that would start one branch
/// too many continues the oldest.
void join_a_branch(int step, std::vector<int>& awaited, std::vector<int>& ends) {
  std::erase_if(ends, [&](int end) { return std::ranges::count(awaited, end) > 0; });
  if (ends.size() == kMostBranches) {
    awaited.push_back(ends.front());
    ends.erase(ends.begin());
  }
  ends.push_back(step);
}

}  // namespace

void run_side_by_side(Program& program) {
  std::vector<Access> accesses;
  std::vector<Earlier> unordered;
  std::vector<int> ends;
  for (Step& step : program.steps) {
    const auto position = static_cast<int>(accesses.size());
    const Access& own = accesses.emplace_back(access_of(program, step));
    Earlier open = ~(~Earlier() << position);
    std::vector<int> awaited;
    for (int d = 0; (open >> d).any(); ++d) {
      if (!open[d]) continue;
      const int other = position - 1 - d;
      if (d < kWindow && !must_follow(own, accesses[other])) {
        step.overtakes = d + 1;
        continue;
      }
      awaited.push_back(other);
      open &= unordered[other] << (d + 1) | ~(~Earlier() << d);
    }
    unordered.push_back(open);
    join_a_branch(position, awaited, ends);
    if (position > 0 && awaited != std::vector{position - 1}) step.awaited = std::move(awaited);
  }
}

}  // namespace ingot
