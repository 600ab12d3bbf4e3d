#include "cli/driver/rungs.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <set>

#include "cli/driver/ladder.h"
#include "cli/driver/log.h"
#include "codegen/functors.h"
#include "codegen/step_costs.h"
#include "ir/error.h"
#include "runtime/model.h"

namespace ingot {
namespace {

/// The different kernels in a program. That many take about two minutes to build on two cores.
constexpr size_t kKernelBudget = 400;
constexpr size_t kMostRungs = 64;
constexpr double kEnoughWaste = 0.12;

std::vector<Region> combinations(const std::vector<DimSizes>& dims,
                                 std::vector<SizeRange> (*choices)(const DimSizes&)) {
  std::vector<Region> all(1);
  for (const DimSizes& dim : dims) {
    std::vector<Region> longer;
    for (const Region& start : all) {
      for (const SizeRange& range : choices(dim)) {
        longer.emplace_back(start).push_back({dim.name, range});
        if (longer.size() > rt::MostVariants) return longer;
      }
    }
    all = std::move(longer);
  }
  return all;
}

std::vector<SizeRange> listed_sizes(const DimSizes& dim) {
  std::vector<SizeRange> choices;
  choices.reserve(dim.sizes.size());
  for (const int64_t size : dim.sizes) choices.push_back({size, size});
  if (choices.empty() && dim.range) choices.push_back(*dim.range);
  return choices;
}

std::vector<SizeRange> all_sizes(const DimSizes& dim) {
  std::vector<SizeRange> choices;
  if (dim.range) choices.push_back(*dim.range);
  for (const int64_t size : dim.sizes) {
    if (!dim.range || !dim.range->holds(size)) choices.push_back({size, size});
  }
  return choices;
}

void add_kernels(const Program& program, const std::vector<Step>& steps,
                 std::set<std::string>& kernels) {
  for (const Step& step : steps) {
    if (const auto* loop = std::get_if<LoopKernel>(&step.kernel)) {
      add_kernels(program, loop->steps, kernels);
    } else {
      kernels.insert(to_string(step.choice) + print_functor(program, step).members);
    }
  }
}

/// A static build's time, as a fixed part and a part that grows as a power of each dimension.
/// It is fitted to the cost model at the top, and with each dimension halved.
class CostCurve {
 public:
  CostCurve(const VariantGraph& top, LoadedModel& loaded, const ModelOptions& wanted,
            const PipelineOptions& pipeline) {
    const Program program = compile_graph(top.graph, pipeline);
    std::set<std::string> kernels;
    add_kernels(program, program.steps, kernels);
    kernels_ = std::max<size_t>(kernels.size(), 1);
    const double total = rough_cost(program);
    fixed_ = std::max(std::min(fixed_cost(program), total), 1.0);
    growing_ = std::max(total - fixed_, 1e-6);
    for (size_t dim = 0; dim < top.region.size(); ++dim) {
      const auto [low, high, step] = top.region[dim].range;
      highs_.push_back(static_cast<double>(high));
      powers_.push_back(1);
      if (low == high) continue;
      std::vector<DimValue> half = top.dims;
      half[dim].size = high - std::max<int64_t>(high / 2 / step, 1) * step;
      try {
        const Program smaller =
            compile_graph(loaded.import(wanted.import_at(half)).graph, pipeline);
        const double share = (rough_cost(smaller) - fixed_cost(smaller)) / growing_;
        const double power =
            std::log(share) / std::log(static_cast<double>(half[dim].size) / highs_[dim]);
        if (std::isfinite(power)) powers_[dim] = std::clamp(power, 0.0, 3.0);
      } catch (const InputError&) {
        continue;  // The model does not take that size, and linear growth is a fair guess.
      }
    }
  }

  size_t kernels() const { return kernels_; }

  double operator()(const Sizes& sizes) const {
    double part = growing_;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const auto size = static_cast<double>(sizes[dim]);
      if (size != highs_[dim]) part *= std::pow(size / highs_[dim], powers_[dim]);
    }
    return fixed_ + part;
  }

 private:
  size_t kernels_ = 0;
  double fixed_ = 0, growing_ = 0;
  std::vector<double> highs_, powers_;
};

/// Each dimension that varies triples the rungs that a region deserves.
double weight_of(const Region& region) {
  double weight = 1;
  for (const auto& [name, range] : region) weight *= range.low < range.high ? 3 : 1;
  return weight;
}

/// The largest first, and those that differ only in their rows together.
std::vector<Region> rungs_at(std::vector<Sizes> capacities, const Region& region, int rows) {
  std::ranges::sort(capacities, std::greater{}, [rows](Sizes sizes) {
    if (rows >= 0) std::rotate(sizes.begin() + rows, sizes.begin() + rows + 1, sizes.end());
    return sizes;
  });
  std::vector<Region> rungs;
  for (const Sizes& sizes : capacities) {
    Region& rung = rungs.emplace_back(region);
    for (int dim = 0; dim < std::ssize(sizes); ++dim) {
      rung[dim].range.high = sizes[dim];
      if (dim == rows || rung[dim].range.low == sizes[dim])
        rung[dim].range = {sizes[dim], sizes[dim]};
    }
  }
  return rungs;
}

}  // namespace

std::vector<Region> regions_of(const std::vector<DimSizes>& dims) {
  std::vector<Region> regions = combinations(dims, listed_sizes);
  for (Region& region : combinations(dims, all_sizes)) {
    if (std::ranges::count(regions, region) == 0) regions.push_back(std::move(region));
  }
  if (regions.size() > rt::MostVariants) {
    throw InputError(std::format(
        "--dim asks for more than {} variants; give fewer values, or a range as NAME=LOW..HIGH",
        rt::MostVariants));
  }
  return regions;
}

std::vector<std::vector<Region>> choose_rungs(const ModelGraphs& model, LoadedModel& loaded,
                                              const ModelOptions& wanted,
                                              const PipelineOptions& pipeline) {
  PipelineOptions probing = pipeline;
  probing.dump = nullptr;
  probing.states = model.states;
  double weights = 0;
  for (const VariantGraph& top : model.variants) {
    weights += is_static(top.region) ? 0 : weight_of(top.region);
  }
  // Each region has one rung, and a share of the others.
  auto spare = static_cast<double>(rt::MostVariants - model.variants.size());
  const auto limit_rungs = [&](size_t most) {
    const auto ranged = std::ranges::count(
        model.variants, false, [](const VariantGraph& top) { return is_static(top.region); });
    spare = std::clamp(static_cast<double>(most) - static_cast<double>(ranged), 0.0, spare);
  };
  limit_rungs(wanted.rungs > 0 ? wanted.rungs : kMostRungs);

  std::vector<std::vector<Region>> ladders;
  for (const VariantGraph& top : model.variants) {
    LadderProblem problem{.enough_waste = wanted.rungs > 0 ? 0 : kEnoughWaste};
    Ladder ladder{{{}}};
    for (const auto& [name, range] : top.region) {
      if (name == model.row_dimension && range.low < range.high) {
        problem.rows = static_cast<int>(problem.ranges.size());
      }
      problem.ranges.push_back(range);
      ladder.rungs[0].push_back(range.high);
    }
    const auto share = [&] { return static_cast<size_t>(spare * weight_of(top.region) / weights); };
    if (!is_static(top.region) && (share() > 0 || problem.rows >= 0)) {
      const CostCurve curve(top, loaded, wanted, probing);
      if (wanted.rungs == 0) limit_rungs(kKernelBudget / curve.kernels());
      problem.cost = curve;
      problem.most_rungs = 1 + share();
      ladder = choose_ladder(problem);
      progress(
          std::format("{} for {}: by the cost model, a run takes {:.0f}% longer on average "
                      "than in a build for its sizes alone",
                      counted(ladder.rungs.size(), "rung"), to_string(top.region),
                      100 * std::max(ladder.waste, 0.0)));
    }
    ladders.push_back(rungs_at(std::move(ladder.rungs), top.region, problem.rows));
  }
  return ladders;
}

}  // namespace ingot
