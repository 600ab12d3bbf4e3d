#include "cli/driver/variants.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>
#include <set>

#include "cli/calibration/quantize_model.h"
#include "cli/driver/any_size.h"
#include "cli/driver/decoder_variants.h"
#include "cli/driver/joined_lengths.h"
#include "cli/driver/log.h"
#include "cli/driver/rungs.h"
#include "cli/driver/states.h"
#include "cli/driver/step_entries.h"
#include "cli/driver/tiling_pool.h"
#include "ir/error.h"
#include "passes/memory/shared_weights.h"
#include "passes/memory/state.h"
#include "passes/rewrites/graph_passes.h"
#include "runtime/host/text.h"
#include "runtime/model.h"

namespace ingot {
namespace {

/// A state has its own memory for each of its shapes.
constexpr int64_t kMostStateShapes = 64;

/// Runs `work`, and names the variant in its error if there are several.
template <class F>
auto for_variant(const std::string& label, bool several, F work) {
  try {
    return work();
  } catch (const OpenDimensions&) {
    throw;
  } catch (const InputError& error) {
    if (!several) throw;
    throw InputError("for " + label + ": " + error.what());
  }
}

/// The largest variant packs the weights as suits it best, and the others adapt. With a pool of
/// tilings, each next one is the least like those before, so that the pool serves all sizes.
std::vector<size_t> order_of_compiling(const ModelGraphs& model) {
  std::vector<double> sizes;
  for (const VariantGraph& variant : model.variants) {
    double& size = sizes.emplace_back(1);
    for (const DimValue& dim : variant.dims) size *= static_cast<double>(dim.size);
  }
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return sizes[index]; });
  std::vector<double> distances(sizes.size(), HUGE_VAL);
  for (auto next = order.begin(); model.budget.tilings > 0 && next != order.end(); ++next) {
    std::iter_swap(next, std::ranges::max_element(next, order.end(), {},
                                                  [&](size_t index) { return distances[index]; }));
    for (size_t i = 0; i < sizes.size(); ++i)
      distances[i] =
          std::min(distances[i], std::abs(std::log1p(sizes[i]) - std::log1p(sizes[*next])));
  }
  return order;
}

std::string label_of(const VariantGraph& variant) {
  return variant.region.empty() ? to_string(variant.dims) : to_string(variant.region);
}

void require_fixed_size(const Graph& rung, const StatePair& state) {
  const auto output = std::ranges::find(rung.outputs, state.output, &GraphOutput::name);
  const auto position = static_cast<size_t>(output - rung.outputs.begin());
  if (position >= rung.varying.output_shapes.size()) return;
  for (const SizeFormula& size : rung.varying.output_shapes[position]) {
    if (size.kind == SizeFormula::Kind::Number) continue;
    throw InputError(
        std::format("--state {}={}: the output's size changes with the range, but "
                    "state keeps its shape; narrow the range, or list its sizes",
                    state.input, state.output));
  }
}

/// For each variant, the patterns that name one of its nodes. One that names none anywhere goes to
/// all of them, which refuse it.
std::vector<std::vector<std::string>> kept_patterns(const ModelGraphs& model,
                                                    const PipelineOptions& options) {
  std::vector<std::string> patterns = options.keep_fp32;
  if (options.precision == Precision::Fp16 || options.precision == Precision::Bf16)
    patterns.insert(patterns.end(), model.keep_fp32.begin(), model.keep_fp32.end());
  std::vector<std::vector<std::string>> kept(model.variants.size());
  for (const std::string& pattern : patterns) {
    const auto has_it = [&](const VariantGraph& one) { return names_a_node(one.graph, pattern); };
    const bool is_unknown = std::ranges::none_of(model.variants, has_it);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (is_unknown || has_it(model.variants[i])) kept[i].push_back(pattern);
    }
  }
  return kept;
}

class VariantImporter {
 public:
  VariantImporter(ModelOptions wanted, const PipelineOptions& pipeline)
      : wanted_(std::move(wanted)), pipeline_(pipeline), loaded_(wanted_.path) {}

  ModelGraphs run() {
    if (wanted_.has_ranges() && !wanted_.states.empty()) list_sizes_of_state();
    const std::vector<Region> regions = regions_of(wanted_.dims);
    several_ = regions.size() > 1;
    for (const Region& region : regions) {
      const std::vector<DimValue> top = top_of(region);
      model_.variants.push_back(
          {top, import(to_string(top), wanted_.import_at(top)), {}, {}, region});
    }
    model_.states = state_pairs(wanted_.states, model_.variants[0].graph);
    for (const VariantGraph& variant : model_.variants) check_state(variant);
    find_row_dimension(model_, loaded_, wanted_);
    find_padded_dimension(model_, loaded_, wanted_);
    if (wanted_.has_ranges()) replace_tops_by_rungs();
    return std::move(model_);
  }

 private:
  Graph import(const std::string& label, const ImportOptions& options) {
    ImportResult imported = for_variant(label, several_, [&] { return loaded_.import(options); });
    for (const std::string& notice : imported.notices) {
      if (noticed_.insert(notice).second) rt::print_notice(notice);
    }
    model_.provenance = provenance_of(wanted_.path, imported);
    model_.onnx_nodes = imported.onnx_nodes;
    return std::move(imported.graph);
  }

  /// Turns each range that would change a state's shape into a list.
  void list_sizes_of_state() {
    const std::vector<ValueInfo> inputs =
        named_inputs(loaded_, wanted_.import_at(wanted_.first_sizes()));
    for (const StateOption& state : wanted_.states) {
      const auto input = std::ranges::find(inputs, state.input, &ValueInfo::name);
      for (auto& [name, sizes, range] : wanted_.dims) {
        if (!range || axis_named(*input, name) < 0) continue;
        if ((range->high - range->low) / range->step >= kMostStateShapes) {
          throw InputError(std::format(
              "the state '{}' has the dimension '{}', so each of its sizes needs a state and "
              "kernels of its own; give it at most {} sizes or, if the state is a language "
              "model's cache, add --max-length N",
              state.input, name, kMostStateShapes));
        }
        for (int64_t size = range->low; size <= range->high; size += range->step) {
          if (std::ranges::count(sizes, size) == 0) sizes.push_back(size);
        }
        range.reset();
      }
    }
  }

  void check_state(const VariantGraph& variant) const {
    for_variant(label_of(variant), several_, [&] {
      check_states(variant.graph, model_.states);
      for (const StatePair& state : model_.states) require_fixed_size(variant.graph, state);
    });
  }

  void replace_tops_by_rungs() {
    several_ = true;
    const auto [ladders, budget] = choose_rungs(model_, loaded_, wanted_, pipeline_);
    model_.budget = budget;
    const std::vector<VariantGraph> tops = std::exchange(model_.variants, {});
    for (size_t i = 0; i < tops.size(); ++i) {
      for (const Region& rung : ladders[i]) add_rung(tops[i], rung, rung == ladders[i][0]);
    }
    for (const auto& [name, sizes, range] : wanted_.dims) {
      if (!range) continue;
      model_.ranges.push_back(
          {name, name == wanted_.any_size ? SizeRange{1, rt::MostRows} : *range, sizes});
    }
  }

  /// A model may refuse some sizes within a range. A rung is then left out, unless it is the one
  /// that holds them all.
  void add_rung(const VariantGraph& top, const Region& rung, bool is_needed) {
    if (std::ranges::count(model_.variants, rung, &VariantGraph::region) > 0) return;
    VariantGraph variant = rung_of(top, rung, model_.row_dimension);
    try {
      if (!is_static(top.region))
        variant.graph = import(to_string(rung), import_for(variant, wanted_));
    } catch (const InputError&) {
      if (is_needed) throw;
      progress("leaving out the rung " + to_string(rung) + ", which the model does not take");
      return;
    }
    check_state(variant);
    model_.variants.push_back(std::move(variant));
  }

  ModelOptions wanted_;
  const PipelineOptions& pipeline_;
  LoadedModel loaded_;
  ModelGraphs model_;
  std::set<std::string> noticed_;
  bool several_ = false;
};

}  // namespace

ModelGraphs import_graphs(const ModelOptions& wanted, const PipelineOptions& pipeline) {
  if (!wanted.is_decoder()) progress("reading " + wanted.path);
  ModelGraphs model = wanted.is_decoder() ? import_decoder_variants(wanted, pipeline)
                                          : VariantImporter(wanted, pipeline).run();
  if (wanted.quantization) quantize_model(wanted, model);
  if (wanted.is_decoder() && pipeline.optimize)
    model.variants[0].graph = skip_unchosen_experts(std::move(model.variants[0].graph));
  if (wanted.slots > 1) add_step_entries(model, wanted.slots, pipeline.target);
  return model;
}

Bundle compile_variants(ModelGraphs model, PipelineOptions options, const Tuner& tuner) {
  const size_t count = model.variants.size();
  const std::vector<std::vector<std::string>> kept = kept_patterns(model, options);
  SharedWeights weights;
  std::map<std::string, WeightOrder> weight_orders;
  std::vector<Variant> variants(count);
  TilingPool pool(model.budget.tilings);
  for (const size_t index : order_of_compiling(model)) {
    VariantGraph& variant = model.variants[index];
    progress("optimizing " + counted(model.onnx_nodes, "node") + " for " + options.target.name +
             (count > 1 ? ", " + label_of(variant) : ""));
    options.weight_orders = weight_orders;
    options.keep_fp32 = kept[index];
    options.is_rung = variant.is_rung && count > 1;
    options.states = model.states;
    std::erase_if(options.states, [&](const StatePair& state) {
      return std::ranges::count(variant.graph.inputs, state.input, &GraphInput::name) == 0;
    });
    Program program = for_variant(label_of(variant), count > 1, [&] {
      const Graph graph = optimize_graph(std::move(variant.graph), options);
      PipelineOptions last = tuner ? with_choices(options, tuner(graph, options)) : options;
      if (model.budget.tilings > 0 && variant.is_rung)
        last.pick = std::bind_front(&TilingPool::pick, &pool);
      last.note_weight_order = [&](const std::string& product, const WeightOrder& order) {
        weight_orders.emplace(product, order);
      };
      return lower_graph(graph, last);
    });
    if (count > 1) weights.place(program);
    give_rows(program, variant);
    variants[index] = {variant.dims, std::move(program), variant.entry};
  }
  spend_on_short_rungs(variants, model.budget, pool.size());
  Bundle bundle(std::move(variants));
  bundle.properties = std::move(model.properties);
  bundle.row_dimension = model.row_dimension;
  bundle.row_obstacle = model.row_obstacle;
  bundle.ranges = std::move(model.ranges);
  if (bundle.properties.contains("max_length")) note_caching_steps(bundle);
  return bundle;
}

}  // namespace ingot
