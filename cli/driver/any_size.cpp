#include "cli/driver/any_size.h"

#include <algorithm>
#include <climits>

#include "cli/driver/log.h"
#include "frontend/importer/operators.h"
#include "frontend/sizes/even_sizes.h"
#include "ir/error.h"
#include "passes/analysis/independent_rows.h"
#include "runtime/host/text.h"
#include "runtime/model.h"

namespace ingot {
namespace {

static_assert(rt::MostRows <= kProbeSizes.back());

/// Those with several sizes, the outermost first.
std::vector<std::string> candidates(const LoadedModel& model, const ModelOptions& wanted) {
  std::vector<std::string> names;
  for (const DimSizes& dim : wanted.dims) {
    if (wanted.any_size.empty() ? !dim.is_fixed() : dim.name == wanted.any_size) {
      names.push_back(dim.name);
    }
  }
  if (!wanted.any_size.empty() && names.empty()) {
    throw InputError("--any-size " + wanted.any_size + " needs sizes to compile for; add --dim " +
                     wanted.any_size + "=1,8");
  }
  const std::vector<ValueInfo> inputs = named_inputs(model, wanted.import_at(wanted.first_sizes()));
  const auto outermost_axis = [&](const std::string& name) {
    int outermost = INT_MAX;
    for (const ValueInfo& input : inputs) {
      if (const int axis = axis_named(input, name); axis >= 0)
        outermost = std::min(outermost, axis);
    }
    return outermost;
  };
  std::ranges::stable_sort(names, {}, outermost_axis);
  // A range needs no splitting, so heights and widths are not worth a proof.
  std::erase_if(names, [&](const std::string& name) {
    return name != wanted.any_size && outermost_axis(name) > 1 &&
           std::ranges::find(wanted.dims, name, &DimSizes::name)->range;
  });
  return names;
}

/// For the sizes that `options` gives the other dimensions. The axes follow `variant`'s own inputs.
RowProof prove(const LoadedModel& model, ImportOptions options, const VariantGraph& variant,
               const std::string& dimension) {
  // What holds for any values of an input holds for one number, which would have to be multiplied
  // out.
  for (const ValueInfo& input : named_inputs(model, options)) {
    const auto given = options.consts.find(input.name);
    if (given != options.consts.end() && !std::holds_alternative<Tensor>(given->second) &&
        axis_named(input, dimension) >= 0) {
      options.consts.erase(given);
    }
  }
  std::vector<Graph> probes;
  try {
    require_even_sizes(model, options, dimension);
    for (const int64_t size : kProbeSizes) {
      options.dims[dimension] = size;
      probes.push_back(import_probe(model, options));
    }
  } catch (const InputError& error) {
    const std::string reason = error.what();
    return {reason.substr(0, reason.find('\n'))};
  }
  const Graph& probe = probes[0];
  RowProof proof = prove_independent_rows({probe, kProbeSizes[0]}, {probes[1], kProbeSizes[1]});
  if (!proof.obstacle.empty()) return proof;
  std::vector<int> axes;
  for (const GraphInput& input : variant.graph.inputs) {
    const auto same = std::ranges::find(probe.inputs, input.name, &GraphInput::name);
    axes.push_back(proof.input_axes.at(same - probe.inputs.begin()));
    if (input.frozen && axes.back() >= 0) return {"input '" + input.name + "' is frozen"};
  }
  if (std::ranges::count(axes, -1) == std::ssize(axes)) return {"no input is left that has it"};
  proof.input_axes = std::move(axes);
  return proof;
}

/// The bottom of a region, and sizes inside it that are no round numbers.
std::vector<std::vector<DimValue>> lesser_sizes(const Region& region) {
  std::vector<std::vector<DimValue>> points;
  for (const int sevenths : {0, 3}) {
    std::vector<DimValue>& point = points.emplace_back();
    for (const auto& [name, range] : region) {
      const int64_t steps = (range.high - range.low) / range.step * sevenths / 7;
      point.push_back({name, range.low + steps * range.step});
    }
  }
  return points;
}

bool takes(LoadedModel& model, const ImportOptions& options) {
  try {
    model.import(options);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// For all sizes in `others`. Without control flow the same operators run at each of them, so the
/// proof is made at the top, at the bottom, where axes of one element vanish, and in between.
RowProof prove_for_region(LoadedModel& model, const ModelOptions& wanted, const VariantGraph& top,
                          const Region& others, const std::string& dimension) {
  RowProof proof = prove(model, wanted.import_at(top.dims), top, dimension);
  if (!proof.obstacle.empty() || is_static(others)) return proof;
  const frontend::OperatorCensus census(model.model());
  if (census.counts.contains("If") || census.counts.contains("Loop")) {
    return {"its If or Loop may act otherwise at some size of another range"};
  }
  for (std::vector<DimValue> point : lesser_sizes(others)) {
    point.push_back({dimension, 1});
    if (!takes(model, wanted.import_at(point))) continue;
    const RowProof there = prove(model, wanted.import_at(point), top, dimension);
    point.pop_back();
    if (!there.obstacle.empty()) return {"for " + to_string(point) + ", " + there.obstacle};
    if (there.input_axes != proof.input_axes || there.output_axes != proof.output_axes) {
      return {"for " + to_string(point) + ", they lie along other axes"};
    }
  }
  return proof;
}

/// Sets the variants' axes, or returns the obstacle.
std::string try_dimension(ModelGraphs& graphs, LoadedModel& model, const ModelOptions& wanted,
                          const std::string& dimension) {
  if (!graphs.states.empty()) return "the program has state";
  std::map<std::string, RowProof> proofs;
  std::vector<const RowProof*> of_variant;
  for (const VariantGraph& variant : graphs.variants) {
    Region others = variant.region;
    const auto own = std::ranges::find(others, dimension, &VaryingDimension::name);
    for (const int64_t size : {own->range.low, own->range.high}) {
      if (size >= 1 && size <= rt::MostRows) continue;
      return rt::text("the size %ld is outside 1 to %ld", size, rt::MostRows);
    }
    others.erase(own);
    const auto [entry, is_new] = proofs.try_emplace(to_string(others));
    if (is_new) entry->second = prove_for_region(model, wanted, variant, others, dimension);
    if (!entry->second.obstacle.empty()) return entry->second.obstacle;
    of_variant.push_back(&entry->second);
  }
  for (size_t i = 0; i < of_variant.size(); ++i) {
    graphs.variants[i].input_row_axes = of_variant[i]->input_axes;
    graphs.variants[i].output_row_axes = of_variant[i]->output_axes;
  }
  return "";
}

}  // namespace

void find_row_dimension(ModelGraphs& graphs, LoadedModel& model, const ModelOptions& wanted) {
  if (wanted.exact_shapes) return;
  std::string obstacles;
  for (const std::string& dimension : candidates(model, wanted)) {
    const std::string obstacle = try_dimension(graphs, model, wanted, dimension);
    if (obstacle.empty()) {
      progress("the rows of '" + dimension + "' are independent, so " +
               (wanted.has_ranges() ? "runs are split along it" : "the program takes any size"));
      graphs.row_dimension = dimension;
      return;
    }
    obstacles += obstacles.empty() ? "" : ", and ";
    obstacles += "the rows of '" + dimension + "' are not proved independent (" + obstacle + ")";
  }
  if (obstacles.empty()) return;
  if (!wanted.any_size.empty()) throw InputError("--any-size: " + obstacles);
  progress((wanted.has_ranges() ? "runs are not split, since "
                                : "only the listed sizes will run, since ") +
           obstacles);
  graphs.row_obstacle = obstacles;
}

}  // namespace ingot
