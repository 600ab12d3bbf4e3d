#include "cli/driver/any_size.h"

#include <algorithm>

#include "cli/driver/log.h"
#include "frontend/onnx/model.h"
#include "frontend/sizes/size_trace.h"
#include "ir/error.h"
#include "passes/analysis/independent_rows.h"
#include "runtime/host/text.h"
#include "runtime/model.h"

namespace ingot {
namespace {

static_assert(rt::MostRows <= kProbeSizes.back());

/// The first axis of an input that has the dimension, or SIZE_MAX.
size_t axis_of(const ValueInfo& input, const std::string& dimension) {
  if (!input.shape) return SIZE_MAX;
  const auto found = std::ranges::find(*input.shape, dimension, &Dimension::symbol);
  return found == input.shape->end() ? SIZE_MAX : found - input.shape->begin();
}

/// Those with several sizes, the outermost first.
std::vector<std::string> candidates(const LoadedModel& model, const ModelOptions& wanted) {
  std::vector<std::string> names;
  for (const auto& [name, sizes] : wanted.dims) {
    if (wanted.any_size.empty() ? sizes.size() > 1 : name == wanted.any_size) {
      names.push_back(name);
    }
  }
  if (!wanted.any_size.empty() && names.empty()) {
    throw InputError("--any-size " + wanted.any_size + " needs sizes to compile for; add --dim " +
                     wanted.any_size + "=1,8");
  }
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    size_t outermost = SIZE_MAX;
    for (const ValueInfo& input : model.model().graph.inputs) {
      outermost = std::min(outermost, axis_of(input, name));
    }
    return outermost;
  });
  return names;
}

/// For the variant's sizes of the other dimensions. The axes follow `variant`'s own inputs.
RowProof prove(const LoadedModel& model, ImportOptions options, const VariantGraph& variant,
               const std::string& dimension) {
  // What holds for any values of an input holds for one number, which would have to be multiplied
  // out.
  for (const ValueInfo& input : model.model().graph.inputs) {
    const auto given = options.consts.find(input.name);
    if (given != options.consts.end() && !std::holds_alternative<Tensor>(given->second) &&
        axis_of(input, dimension) != SIZE_MAX) {
      options.consts.erase(given);
    }
  }
  for (const auto& [name, size] : variant.dims) options.dims[name] = size;
  std::vector<SizeTrace> traces;
  for (const int64_t size : kProbeSizes) {
    options.dims[dimension] = size;
    try {
      traces.push_back(trace_import(model, options));
    } catch (const InputError& error) {
      const std::string reason = error.what();
      return {rt::text("at size %ld, %s", size, reason.substr(0, reason.find('\n')).c_str())};
    }
  }
  if (std::string obstacle = find_uneven_node(traces); !obstacle.empty()) return {obstacle};
  const Graph& probe = traces[2].graph;
  RowProof proof =
      prove_independent_rows({probe, kProbeSizes[2]}, {traces[3].graph, kProbeSizes[3]});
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

/// Sets the variants' axes, or returns the obstacle.
std::string try_dimension(ModelGraphs& graphs, const LoadedModel& model,
                          const ImportOptions& options, const std::string& dimension) {
  if (!graphs.states.empty()) return "the program has state";
  std::map<std::string, RowProof> proofs;
  std::vector<const RowProof*> of_variant;
  for (const VariantGraph& variant : graphs.variants) {
    std::vector<DimValue> others = variant.dims;
    const auto own = std::ranges::find(others, dimension, &DimValue::name);
    if (own->size < 1 || own->size > rt::MostRows) {
      return rt::text("the size %ld is outside 1 to %ld", own->size, rt::MostRows);
    }
    others.erase(own);
    const auto [entry, is_new] = proofs.try_emplace(to_string(others));
    if (is_new) entry->second = prove(model, options, variant, dimension);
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

void find_row_dimension(ModelGraphs& graphs, const LoadedModel& model, const ModelOptions& wanted) {
  if (wanted.exact_shapes) return;
  std::string obstacles;
  for (const std::string& dimension : candidates(model, wanted)) {
    const std::string obstacle = try_dimension(graphs, model, wanted.import, dimension);
    if (obstacle.empty()) {
      progress("the rows of '" + dimension + "' are independent, so the program takes any size");
      graphs.row_dimension = dimension;
      return;
    }
    obstacles += obstacles.empty() ? "" : ", and ";
    obstacles += "the rows of '" + dimension + "' are not proved independent (" + obstacle + ")";
  }
  if (obstacles.empty()) return;
  if (!wanted.any_size.empty()) throw InputError("--any-size: " + obstacles);
  progress("only the listed sizes will run, since " + obstacles);
  graphs.row_obstacle = obstacles;
}

}  // namespace ingot
