#include "ir/error.h"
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

void require_tensor_cores(const Graph& graph, const Target& target) {
  for (const Node& node : graph.nodes) {
    if (!target.is_turing() || node.op != Op::Contract || node.dtype != DType::BF16) continue;
    throw InputError("node '" + node.origin + "' multiplies in bfloat16, which " + target.name +
                     " lacks; export the model in float16, or in float32 for --precision fp16");
  }
}

Graph run_passes(Graph graph, const PipelineOptions& options, const NodeNames& kept) {
  // A pass that changes nothing gives back the very nodes that it took.
  const Node* taken = nullptr;
  const auto take = [&] {
    taken = graph.nodes.data();
    return std::move(graph);
  };
  const auto step = [&](const char* pass, Graph result) {
    graph = std::move(result);
    if (graph.nodes.data() != taken) verify(graph);
    if (options.dump) options.dump(pass, to_text(graph));
  };
  const DType storage = storage_for(options.precision);
  PipelineOptions quiet = options;
  quiet.dump = nullptr;

  require_tensor_cores(graph, options.target);
  graph = change_loop_bodies(std::move(graph),
                             [&](const Graph& body) { return run_passes(body, quiet, kept); });
  // Even at -O0, where a copy of the weights for each token would not fit in memory.
  step("route_experts", route_experts(take(), options.target));
  if (options.optimize) {
    // While zero points and scales are still as the importer wrote them.
    step("byte_products", find_byte_products(take(), options.target, storage));
    step("move_quantizers", move_quantizers(take()));
    step("merge_scatters", merge_scatters(take()));
    const NodeNames updates = state_updates(graph, options.states);
    step("invert_scatters", invert_scatters(take(), updates));
    step("shorten_sorts", shorten_sorts(take()));
    // Sinking broadcasts and recognising masks first leaves the folder only small tensors.
    step("simplify", simplify(take()));
    step("band_masks", find_band_masks(take()));
    step("fold_constants", fold_constants(take()));
    // Folding uncovers ones, zeros, fixed conditions and masks that were computed some other way.
    step("simplify", simplify(take()));
    step("fold_constants", fold_constants(take()));
    step("band_masks", find_band_masks(take()));
    step("fold_diagonals", fold_diagonals(take()));
    step("batch_branches", batch_branches(take(), kept));
    step("pack_weights", pack_weights(take()));
    // Before the precision drops, so that each weight is rounded once.
    step("fold_scales", fold_scales(take(), storage, kept));
  }
  if (storage != DType::F32) {
    step("precision", lower_precision(take(), storage, kept));
    if (options.optimize) step("simplify", simplify(take()));
  }
  if (options.optimize) step("multiply_before_enlarging", multiply_before_enlarging(take()));
  if (options.optimize) step("turn_attention", turn_attention(take()));
  // While reductions still keep the channels on an axis of their own.
  if (options.optimize && options.target.is_gpu()) step("pad_channels", pad_channels(take()));
  if (options.optimize) step("split_planes", split_planes(take(), options.target.is_gpu()));
  if (options.optimize && options.target.is_gpu()) {
    step("widen_groups", widen_groups(take()));
    step("pad_heads", pad_heads(take()));
  }
  if (options.optimize) step("split_reductions", split_reductions(take()));
  if (options.optimize) step("split_scans", split_scans(take(), options.target.is_gpu()));
  // Late, because they copy weights, which are now at their smallest.
  if (options.optimize && !options.cublaslt) step("split_gates", split_gates(take()));
  if (options.optimize) step("merge_products", merge_products(take()));
  // After that, so that variants have the same weights whether or not they are trimmed.
  if (options.optimize) step("trim_unread", trim_unread(take()));
  // What it leaves after a product would keep that from being merged.
  if (options.optimize && options.target.is_gpu() && !options.cublaslt)
    step("defer_norms", defer_norms(take()));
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
