#include "passes/pipeline.h"

#include <algorithm>

#include "ir/graph/random_key.h"
#include "passes/fusion/plan.h"
#include "passes/lowering/lowering.h"
#include "passes/memory/memory.h"
#include "passes/memory/state.h"

namespace ingot {

namespace {

/// The kernels read the random key as they read an input, but it is no port of the program.
Program lower_with_key(const Graph& graph, const PipelineOptions& options) {
  const auto key = std::ranges::find_if(graph.nodes, is_random_key);
  if (key == graph.nodes.end()) return lower(graph, plan_fusion(graph, options), options);
  Graph listed = graph;
  listed.inputs.push_back({"", static_cast<NodeId>(key - graph.nodes.begin())});
  Program program = lower(listed, plan_fusion(listed, options), options);
  program.random_key = program.inputs.back().buffer;
  program.inputs.pop_back();
  return program;
}

}  // namespace

Program lower_graph(const Graph& graph, const PipelineOptions& options) {
  Program program = lower_with_key(graph, options);
  if (!graph.varying.dimensions.empty()) {
    program.varying = graph.varying;
    program.true_sizes = program.inputs.back().buffer;
    program.inputs.pop_back();
  }
  // Lowering stores every value that it computes; only now is it known which ones are read.
  prune_stores(program);
  keep_states(program, options);
  plan_memory(program);
  find_index_limits(program);
  if (options.dump) options.dump("kernels", to_text(program));
  return program;
}

Program compile_graph(Graph graph, const PipelineOptions& options) {
  return lower_graph(optimize_graph(std::move(graph), options), options);
}

}  // namespace ingot
