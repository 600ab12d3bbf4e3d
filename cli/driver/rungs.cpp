#include "cli/driver/rungs.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "cli/driver/ladder.h"
#include "cli/driver/log.h"
#include "cli/driver/rung_budget.h"
#include "codegen/step_costs.h"
#include "ir/error.h"
#include "passes/memory/spare_rows.h"
#include "runtime/model.h"

namespace ingot {
namespace {

/// On a GPU rungs are cheap, since they share their kernels.
constexpr double kEnoughWaste = 0.08, kEnoughGpuWaste = 0.04;
/// Where masks cost more than this share, each capacity also gets a rung that has none.
constexpr double kCheapMasks = 0.04;
/// Listed sizes share no kernels, so there may be fewer of them than of rungs.
constexpr size_t kMostRegions = 256;
/// Microseconds for the call, the copies and the wait.
constexpr double kRunOverhead = 50;

std::vector<Region> combinations(const std::vector<DimSizes>& dims,
                                 std::vector<SizeRange> (*choices)(const DimSizes&)) {
  std::vector<Region> all(1);
  for (const DimSizes& dim : dims) {
    std::vector<Region> longer;
    for (const Region& start : all) {
      for (const SizeRange& range : choices(dim)) {
        longer.emplace_back(start).push_back({dim.name, range});
        if (longer.size() > kMostRegions) return longer;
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

/// A static build's time, as a fixed part and a part that grows as a power of each dimension.
/// It is fitted to the cost model at the top, and with each dimension halved.
class CostCurve {
 public:
  CostCurve(const VariantGraph& top, LoadedModel& loaded, const ModelOptions& wanted,
            const PipelineOptions& pipeline) {
    const Program program = compile_graph(top.graph, pipeline);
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

  double operator()(const Sizes& sizes) const {
    double part = growing_;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const auto size = static_cast<double>(sizes[dim]);
      if (size != highs_[dim]) part *= std::pow(size / highs_[dim], powers_[dim]);
    }
    return fixed_ + part;
  }

 private:
  double fixed_ = 0, growing_ = 0;
  std::vector<double> highs_, powers_;
};

/// Each dimension that varies triples the rungs that a region deserves.
double weight_of(const Region& region) {
  double weight = 1;
  for (const auto& [name, range] : region) weight *= range.low < range.high ? 3 : 1;
  return weight;
}

/// The largest first, and those that differ only in their rows together. If `exact`, each takes
/// only its capacities, but for its rows.
std::vector<Region> rungs_at(std::vector<Sizes> capacities, const Region& region, int rows,
                             bool exact) {
  std::ranges::sort(capacities, std::greater{}, [rows](Sizes sizes) {
    if (rows >= 0) std::rotate(sizes.begin() + rows, sizes.begin() + rows + 1, sizes.end());
    return sizes;
  });
  std::vector<Region> rungs;
  for (const Sizes& sizes : capacities) {
    Region& rung = rungs.emplace_back(region);
    for (int dim = 0; dim < std::ssize(sizes); ++dim) {
      rung[dim].range.high = sizes[dim];
      if (exact || dim == rows || rung[dim].range.low == sizes[dim])
        rung[dim].range = {sizes[dim], sizes[dim]};
    }
  }
  return rungs;
}

LadderProblem problem_for(const Region& region, const std::string& row_dimension) {
  LadderProblem problem;
  for (const auto& [name, range] : region) {
    if (name == row_dimension && range.low < range.high) {
      problem.rows = static_cast<int>(problem.ranges.size());
    }
    problem.ranges.push_back(range);
  }
  return problem;
}

const VariantGraph& widest_top(const ModelGraphs& model) {
  const auto weight = [](const VariantGraph& top) { return weight_of(top.region); };
  return *std::ranges::max_element(model.variants, {}, weight);
}

/// The rung that holds the most sizes. If there is none, the error comes again, with its sizes,
/// when the rungs are compiled.
std::optional<Program> widest_rung(const ModelGraphs& model, LoadedModel& loaded,
                                   const ModelOptions& wanted, const PipelineOptions& pipeline) {
  const VariantGraph rung = whole_rung(widest_top(model), model.row_dimension);
  try {
    Program program = compile_graph(loaded.import(import_for(rung, wanted)).graph, pipeline);
    give_rows(program, rung);
    return program;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void note_idling(const Program& rung, LadderProblem& problem) {
  if (rung.live_rows < 0) return;
  for (const Step& step : rung.steps) problem.idle_time += step.limit.per_row > 0 ? kLeastWork : 0;
  const double fixed = fixed_cost(rung), growing = std::max(rough_cost(rung) - fixed, 1e-6);
  const double kept = rough_cost(rung, true) - fixed - problem.idle_time;
  problem.idle_share = std::clamp(kept / growing, kIdleShare, 1.0);
}

void note_masks(const Program& rung, LadderProblem& problem) {
  Sizes top;
  for (const SizeRange& range : problem.ranges) top.push_back(range.high);
  problem.mask_share = std::clamp(rough_cost(rung) / problem.cost(top) - 1, 0.0, 1.0);
}

/// Rungs with padding, which the same capacities without it may join. Or, if there is room and that
/// is quicker, one rung with padding and an exact one for every size.
std::vector<Region> ladder_for(LadderProblem problem, const Region& region, bool may_add_exact) {
  const size_t most = problem.most_rungs;
  const bool doubles = may_add_exact && most > 1 && problem.mask_share > kCheapMasks;
  if (doubles) problem.most_rungs /= 2;
  Ladder ladder = choose_ladder(problem);
  add_lone_rungs(problem, ladder);
  std::vector<Region> rungs = rungs_at(ladder.rungs, region, problem.rows, false);

  problem.most_rungs = most - 1;
  const bool fits = combination_count(problem) < static_cast<double>(most);
  const bool is_slow = problem.mask_share > 0 && ladder.waste > problem.enough_waste;
  const Ladder exact = fits && is_slow ? choose_exact_rungs(problem) : ladder;
  const bool is_better = exact.waste < ladder.waste;
  if (is_better) {
    rungs.resize(1);
    ladder = exact;
  }
  if (is_better || doubles) {
    for (const Region& rung : rungs_at(ladder.rungs, region, problem.rows, true)) {
      if (std::ranges::count(rungs, rung) == 0) rungs.push_back(rung);
    }
  }
  progress(std::format(
      "{} for {}: by the cost model, a run takes {:.0f}% longer on average "
      "than in a build for its sizes alone",
      counted(rungs.size(), "rung"), to_string(region), 100 * std::max(ladder.waste, 0.0)));
  return rungs;
}

}  // namespace

std::vector<Region> regions_of(const std::vector<DimSizes>& dims) {
  std::vector<Region> regions = combinations(dims, listed_sizes);
  for (Region& region : combinations(dims, all_sizes)) {
    if (std::ranges::count(regions, region) == 0) regions.push_back(std::move(region));
  }
  if (regions.size() > kMostRegions) {
    throw InputError(std::format(
        "--dim asks for more than {} variants; give fewer values, or a range as NAME=LOW..HIGH",
        kMostRegions));
  }
  return regions;
}

Rungs choose_rungs(const ModelGraphs& model, LoadedModel& loaded, const ModelOptions& wanted,
                   const PipelineOptions& pipeline) {
  PipelineOptions probing = pipeline;
  probing.dump = nullptr;
  probing.states = model.states;
  double weights = 0;
  size_t ranged = 0;
  for (const VariantGraph& top : model.variants) {
    if (is_static(top.region)) continue;
    weights += weight_of(top.region);
    ++ranged;
  }
  // Each region has one rung, and a share of the others.
  const std::optional<Program> widest = widest_rung(model, loaded, wanted, probing);
  RungBudget budget =
      widest ? budget_for(*widest, widest_top(model).graph.size(), wanted.is_tuned) : RungBudget{};
  const size_t most = wanted.rungs > 0 ? wanted.rungs : budget.rungs;
  const size_t spare =
      std::min(std::max(most, ranged) - ranged, rt::MostVariants - model.variants.size());

  std::vector<std::vector<Region>> ladders;
  for (const VariantGraph& top : model.variants) {
    LadderProblem problem = problem_for(top.region, model.row_dimension);
    if (!is_static(top.region)) {
      problem.most_rungs +=
          static_cast<size_t>(static_cast<double>(spare) * weight_of(top.region) / weights);
    }
    if (problem.most_rungs == 1 && problem.rows < 0) {
      ladders.push_back({top.region});
      continue;
    }
    if (wanted.rungs == 0) {
      problem.enough_waste = pipeline.target.is_gpu() ? kEnoughGpuWaste : kEnoughWaste;
      problem.overhead = kRunOverhead;
    }
    if (widest) note_idling(*widest, problem);
    problem.cost = CostCurve(top, loaded, wanted, probing);
    if (widest && pipeline.target.is_gpu() && &top == &widest_top(model))
      note_masks(*widest, problem);
    ladders.push_back(ladder_for(problem, top.region, wanted.rungs == 0));
  }
  size_t chosen = 0;
  for (const std::vector<Region>& ladder : ladders) chosen += ladder.size();
  budget.settle_for(chosen);
  return {ladders, budget};
}

VariantGraph rung_of(VariantGraph top, const Region& rung, const std::string& row_dimension) {
  for (size_t dim = 0; dim < rung.size(); ++dim) {
    const auto& [name, range] = top.region[dim];
    if (name == row_dimension && range.low < range.high) top.rung_rows = rung[dim].range.high;
  }
  top.is_rung = !is_static(top.region);
  top.dims = top_of(rung);
  top.region = rung;
  return top;
}

VariantGraph whole_rung(const VariantGraph& top, const std::string& row_dimension) {
  Region region = top.region;
  for (auto& [name, range] : region) {
    if (name == row_dimension) range.low = range.high;
  }
  return rung_of(top, region, row_dimension);
}

ImportOptions import_for(const VariantGraph& rung, const ModelOptions& wanted) {
  ImportOptions options = wanted.import_for(rung.region);
  const auto note = [&](const auto& ports, const std::vector<int>& axes) {
    for (size_t i = 0; i < axes.size() && i < ports.size(); ++i) {
      if (axes[i] == 0) options.rows_apart.insert(ports[i].name);
    }
  };
  note(rung.graph.inputs, rung.input_row_axes);
  note(rung.graph.outputs, rung.output_row_axes);
  return options;
}

void give_rows(Program& program, const VariantGraph& variant) {
  const auto note = [](std::vector<Port>& ports, const std::vector<int>& axes) {
    for (size_t i = 0; i < axes.size() && i < ports.size(); ++i) ports[i].row_axis = axes[i];
  };
  note(program.inputs, variant.input_row_axes);
  note(program.outputs, variant.output_row_axes);
  // The CPU loses nothing by small pieces.
  if (variant.rung_rows > 1 && program.target.is_gpu()) skip_spare_rows(program, variant.rung_rows);
}

}  // namespace ingot
