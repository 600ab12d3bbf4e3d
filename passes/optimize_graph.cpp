#include "ir/graph/loop.h"
#include "ir/graph/text.h"
#include "passes/analysis/state_updates.h"
#include "passes/pipeline.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {

namespace {

DType storage_for(Precision precision) {
  if (precision == Precision::Fp16) return DType::F16;
  return precision == Precision::Bf16 ? DType::BF16 : DType::F32;
}

Graph run_passes(Graph graph, const PipelineOptions& options, const NodeNames& kept) {
  const auto step = [&](const char* pass, Graph result) {
    graph = std::move(result);
    verify(graph);
    if (options.dump) options.dump(pass, to_text(graph));
  };
  const DType storage = storage_for(options.precision);
  PipelineOptions quiet = options;
  quiet.dump = nullptr;

  graph = change_loop_bodies(std::move(graph),
                             [&](const Graph& body) { return run_passes(body, quiet, kept); });
  if (options.optimize) {
    // While zero points and scales are still as the importer wrote them.
    step("byte_products", find_byte_products(graph, options.target, storage));
    step("move_quantizers", move_quantizers(graph));
    step("merge_scatters", merge_scatters(graph));
    step("invert_scatters", invert_scatters(graph, state_updates(graph, options.states)));
    step("shorten_sorts", shorten_sorts(graph));
    // Sinking broadcasts and recognising masks first leaves the folder only small tensors.
    step("simplify", simplify(graph));
    step("band_masks", find_band_masks(graph));
    step("fold_constants", fold_constants(graph));
    // Folding uncovers ones, zeros, fixed conditions and masks that were computed some other way.
    step("simplify", simplify(graph));
    step("fold_constants", fold_constants(graph));
    step("band_masks", find_band_masks(graph));
    step("batch_branches", batch_branches(graph, kept));
    step("pack_weights", pack_weights(graph));
    // Before the precision drops, so that each weight is rounded once.
    step("fold_scales", fold_scales(graph, storage, kept));
  }
  if (storage != DType::F32) {
    step("precision", lower_precision(graph, storage, kept));
    if (options.optimize) step("simplify", simplify(graph));
  }
  if (options.optimize) step("split_planes", split_planes(graph));
  if (options.optimize && options.target.is_gpu()) {
    step("widen_groups", widen_groups(graph));
    step("fold_strides", fold_strides(graph));
    step("pad_heads", pad_heads(graph));
  }
  if (options.optimize) step("split_reductions", split_reductions(graph));
  if (options.optimize) step("split_scans", split_scans(graph, options.target.is_gpu()));
  // Last, because it copies weights, which are now at their smallest.
  if (options.optimize) step("merge_products", merge_products(graph));
  return graph;
}

}  // namespace

Graph optimize_graph(Graph graph, const PipelineOptions& options) {
  verify(graph);
  NodeNames kept = nodes_to_keep(graph, options.keep_fp32, storage_for(options.precision));
  // A decoder's caches are the compiler's own, and have the right type already.
  std::vector<StatePair> visible = options.states;
  std::erase_if(visible, [](const StatePair& state) { return state.internal; });
  kept.merge(state_updates(graph, visible));
  return run_passes(std::move(graph), options, kept);
}

}  // namespace ingot
