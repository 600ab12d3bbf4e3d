#include "cli/driver/tiling_pool.h"

#include <algorithm>

#include "passes/pipeline.h"

namespace ingot {
namespace {

/// With more room than this, each product gets a static build's tiling. What the cost model takes
/// for a tie may be none.
constexpr double kAmpleRoom = 0.6;
/// After that, the share of its time that a product may lose is this, over the room that is left.
constexpr double kLeastTolerance = 0.003;

/// A problem less the sizes in which rungs differ.
std::string family_of(std::string problem) {
  problem = problem.substr(0, problem.find(kFurtherChoices));
  for (const char* field : {" m=", " image=", " results="}) {
    const size_t start = problem.find(field);
    if (start == std::string::npos) continue;
    const size_t end = problem.find(' ', start + 1);
    // An image's channels come last, and stay.
    problem.erase(start, (field[1] == 'i' ? problem.rfind('x', end) : end) - start);
  }
  return problem;
}

}  // namespace

size_t TilingPool::pick(const std::string& problem, const std::vector<TemplateChoice>& candidates) {
  if (!problem.starts_with("patches ") &&
      (!problem.starts_with("product ") || problem.find("a=computed") != std::string::npos))
    return 0;
  const auto [picked, is_new] = picked_.try_emplace(problem, 0);
  if (!is_new) return picked->second;

  std::set<std::string>& known = known_[family_of(problem)];
  const auto best_known = std::ranges::find_if(candidates, [&](const TemplateChoice& choice) {
    return known.contains(to_string(choice.shared()));
  });
  if (best_known != candidates.end()) {
    const double loss = best_known->cost / candidates[0].cost - 1;
    const double room = 1 - static_cast<double>(count_) / static_cast<double>(most_);
    if (room <= kAmpleRoom && loss * room <= kLeastTolerance)
      return picked->second = best_known - candidates.begin();
  }
  if (known.insert(to_string(candidates[0].shared())).second) ++count_;
  return 0;
}

}  // namespace ingot
