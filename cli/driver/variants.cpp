#include "cli/driver/variants.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "cli/driver/any_size.h"
#include "cli/driver/decoder_variants.h"
#include "cli/driver/log.h"
#include "cli/driver/states.h"
#include "ir/error.h"
#include "passes/memory/shared_weights.h"
#include "passes/memory/state.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

constexpr size_t MostVariants = 256;

/// The last dimension changes fastest.
std::vector<std::vector<DimValue>> combinations(const std::vector<DimSizes>& dims) {
  std::vector<std::vector<DimValue>> all(1);
  for (const auto& [name, sizes] : dims) {
    if (all.size() * sizes.size() > MostVariants) {
      throw InputError(
          rt::text("--dim asks for more than %zu variants; give fewer values", MostVariants));
    }
    std::vector<std::vector<DimValue>> longer;
    for (const std::vector<DimValue>& start : all) {
      for (const int64_t size : sizes) longer.emplace_back(start).push_back({name, size});
    }
    all = std::move(longer);
  }
  return all;
}

/// Runs `work`, and names the variant in its error if there are several.
template <class F>
auto for_variant(const std::vector<DimValue>& dims, size_t variants, F work) {
  try {
    return work();
  } catch (const InputError& error) {
    if (variants == 1) throw;
    throw InputError("for " + to_string(dims) + ": " + error.what());
  }
}

ImportResult import_with_hint(LoadedModel& loaded, const ImportOptions& options,
                              const ModelOptions& wanted) {
  try {
    return loaded.import(options);
  } catch (const InputError& error) {
    const std::string said = error.what();
    if (wanted.states.empty() || said.find("open dimensions") == std::string::npos) throw;
    throw InputError(said + "\nor, if the state is a language model's cache, add --max-length N");
  }
}

/// The largest variant packs the weights as suits it best, and the others adapt.
std::vector<size_t> largest_first(const std::vector<VariantGraph>& variants) {
  std::vector<size_t> order(variants.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) {
    double size = 1;
    for (const DimValue& dim : variants[index].dims) size *= static_cast<double>(dim.size);
    return size;
  });
  return order;
}

void set_row_axes(std::vector<Port>& ports, const std::vector<int>& axes) {
  for (size_t i = 0; i < axes.size() && i < ports.size(); ++i) ports[i].row_axis = axes[i];
}

ModelGraphs import_variants(const ModelOptions& wanted) {
  const std::vector<std::vector<DimValue>> all = combinations(wanted.dims);
  progress("reading " + wanted.path);
  LoadedModel loaded(wanted.path);
  ModelGraphs model;
  std::set<std::string> noticed;
  for (const std::vector<DimValue>& dims : all) {
    ImportResult imported = for_variant(
        dims, all.size(), [&] { return import_with_hint(loaded, wanted.import_at(dims), wanted); });
    for (const std::string& notice : imported.notices) {
      if (noticed.insert(notice).second) rt::print_notice(notice);
    }
    model.provenance = provenance_of(wanted.path, imported);
    model.onnx_nodes = imported.onnx_nodes;
    model.variants.push_back({dims, std::move(imported.graph)});
  }
  model.states = state_pairs(wanted.states, model.variants[0].graph);
  for (const VariantGraph& variant : model.variants) {
    for_variant(variant.dims, all.size(), [&] { check_states(variant.graph, model.states); });
  }
  find_row_dimension(model, loaded, wanted);
  return model;
}

}  // namespace

ModelGraphs import_graphs(const ModelOptions& wanted, const PipelineOptions& pipeline) {
  return wanted.is_decoder() ? import_decoder_variants(wanted, pipeline) : import_variants(wanted);
}

Bundle compile_variants(ModelGraphs model, PipelineOptions options, const Tuner& tuner) {
  const size_t count = model.variants.size();
  options.states = std::move(model.states);
  SharedWeights weights;
  std::map<std::string, WeightOrder> weight_orders;
  std::vector<Variant> variants(count);
  for (const size_t index : largest_first(model.variants)) {
    VariantGraph& variant = model.variants[index];
    progress("optimizing " + counted(model.onnx_nodes, "node") + " for " + options.target.name +
             (count > 1 ? ", " + to_string(variant.dims) : ""));
    options.weight_orders = weight_orders;
    Program program = for_variant(variant.dims, count, [&] {
      const Graph graph = optimize_graph(std::move(variant.graph), options);
      PipelineOptions last = tuner ? with_choices(options, tuner(graph, options)) : options;
      last.note_weight_order = [&](const std::string& product, const WeightOrder& order) {
        weight_orders.emplace(product, order);
      };
      return lower_graph(graph, last);
    });
    if (count > 1) weights.place(program);
    set_row_axes(program.inputs, variant.input_row_axes);
    set_row_axes(program.outputs, variant.output_row_axes);
    variants[index] = {variant.dims, std::move(program)};
  }
  Bundle bundle(std::move(variants));
  bundle.properties = std::move(model.properties);
  bundle.row_dimension = model.row_dimension;
  bundle.row_obstacle = model.row_obstacle;
  return bundle;
}

}  // namespace ingot
