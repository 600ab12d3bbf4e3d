#include "cli/driver/tiling_pool.h"

#include <algorithm>

#include "passes/pipeline.h"

namespace ingot {
namespace {

/// The share of its time that a product may lose while the pool is empty.
constexpr double kLeastTolerance = 0.003;

}  // namespace

size_t TilingPool::pick(const std::string& problem, const std::vector<TemplateChoice>& candidates) {
  const size_t rows = problem.find(" m=");
  if (!problem.starts_with("product ") || problem.find("a=computed") != std::string::npos) return 0;
  const auto [picked, is_new] = picked_.try_emplace(problem, 0);
  if (!is_new) return picked->second;

  const std::string sizes = problem.substr(0, problem.find(kFurtherChoices));
  std::set<std::string>& known =
      known_[sizes.substr(0, rows) + sizes.substr(sizes.find(' ', rows + 1))];
  const auto best_known = std::ranges::find_if(
      candidates, [&](const TemplateChoice& choice) { return known.contains(to_string(choice)); });
  const double room = 1 - static_cast<double>(count_) / static_cast<double>(most_);
  if (best_known != candidates.end() &&
      (best_known->cost - candidates[0].cost) * room <= kLeastTolerance * candidates[0].cost) {
    return picked->second = best_known - candidates.begin();
  }
  known.insert(to_string(candidates[0]));
  ++count_;
  return 0;
}

}  // namespace ingot
