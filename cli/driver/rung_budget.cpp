#include "cli/driver/rung_budget.h"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/shared_kernels.h"
#include "codegen/step_costs.h"
#include "runtime/model.h"

namespace ingot {
namespace {

/// Prices count products: that many take nvcc 150 seconds on two cores. Other kernels take less.
constexpr double kBudget = 620, kPlainKernel = 0.3;
/// What the compiler itself gets through, on one core, in the time of one product.
constexpr double kNodesCompiled = 2500, kWeightBytesCompiled = 150e6;
/// Rungs' own kernels and passes may take this share. The kernels that they share take the rest.
constexpr double kOwnShare = 0.45;
/// With fewer tilings than this for each product, more rungs would gain little.
constexpr double kFewestTilings = 3;
/// A step takes about 230 bytes of tables, and a few kilobytes of a captured graph.
constexpr size_t kMostSteps = 37'000;
/// On the CPU, a short wait for the compiler matters more than the last tenth.
constexpr size_t kMostCpuRungs = 24, kMostTunedRungs = 64;
/// A rung is worth its own kernels if its steps take less than this on average, in microseconds,
/// and each kernel serves at least so many of them.
constexpr double kShortStep = 8, kFewestUses = 4;
/// Of what is left of the budget.
constexpr double kShortRungsShare = 0.8;

struct Price {
  double own = 0, shared = 0, shared_products = 0;
  std::set<std::string> kernels = {};

  void add(const Program& program, const std::vector<Step>& steps, bool may_share) {
    for (const Step& step : steps) {
      if (const auto* loop = std::get_if<LoopKernel>(&step.kernel)) {
        add(program, loop->steps, false);
        continue;
      }
      const bool is_shared = may_share && can_be_shared(program, step);
      const Functor functor = print_outline(program, step, is_shared);
      if (!kernels
               .insert(to_string(is_shared ? step.choice.shared() : step.choice) + functor.members)
               .second)
        continue;
      const bool is_tiled = std::holds_alternative<ProductKernel>(step.kernel) ||
                            std::holds_alternative<AttentionKernel>(step.kernel);
      (is_shared ? shared : own) += is_tiled ? 1 : kPlainKernel;
      if (is_shared && is_tiled) ++shared_products;
    }
  }
};

}  // namespace

RungBudget budget_for(const Program& rung, int64_t nodes, bool is_tuned) {
  Price price;
  price.add(rung, rung.steps, !is_tuned);
  const auto apart =
      static_cast<size_t>(kBudget / std::max(price.own + price.shared, kPlainKernel));
  if (!rung.target.is_gpu()) return {std::min(apart, kMostCpuRungs)};
  if (is_tuned) return {std::min(apart, kMostTunedRungs)};

  const double own = price.own + static_cast<double>(nodes) / kNodesCompiled +
                     static_cast<double>(rung.weight_bytes) / kWeightBytesCompiled;
  const double for_own = std::min(std::max(kBudget * kOwnShare, kBudget - 16 * price.shared),
                                  kBudget - kFewestTilings * price.shared);
  const auto by_price = static_cast<size_t>(std::max(for_own, 0.0) / std::max(own, 0.01));
  const size_t rungs = std::min({std::max(by_price, apart), rt::MostVariants,
                                 kMostSteps / std::max<size_t>(rung.steps.size(), 1)});
  if (price.shared_products == 0) return {rungs};
  const double for_shared = std::max(kBudget - own * static_cast<double>(rungs), price.shared);
  const double tilings_for_a_price = price.shared_products / price.shared;
  return {.rungs = rungs,
          .tilings = static_cast<size_t>(for_shared * tilings_for_a_price),
          .tilings_for_a_rung = own * tilings_for_a_price};
}

void spend_on_short_rungs(std::vector<Variant>& variants, const RungBudget& budget,
                          size_t tilings) {
  if (tilings == 0 || tilings >= budget.tilings) return;
  double left = kShortRungsShare * static_cast<double>(budget.tilings - tilings);
  std::multimap<double, Variant*> by_time;
  for (Variant& variant : variants) by_time.emplace(rough_cost(variant.program), &variant);
  for (const auto& [time, variant] : by_time) {
    const Program& program = variant->program;
    const auto steps = static_cast<double>(program.steps.size());
    if (time > kShortStep * steps) return;
    Price price;
    price.add(program, program.steps, false);
    left -= price.own;
    if (left < 0 || price.own * kFewestUses > steps) return;
    variant->has_own_kernels = true;
  }
}

void RungBudget::settle_for(size_t fewer) {
  if (fewer >= rungs) return;
  tilings += static_cast<size_t>(static_cast<double>(rungs - fewer) * tilings_for_a_rung);
  rungs = fewer;
}

}  // namespace ingot
