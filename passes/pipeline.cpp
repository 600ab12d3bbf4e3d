#include "passes/pipeline.h"

#include "passes/fusion/plan.h"
#include "passes/lowering/lowering.h"
#include "passes/memory/memory.h"
#include "passes/memory/state.h"

namespace ingot {

Program lower_graph(const Graph& graph, const PipelineOptions& options) {
  Program program = lower(graph, plan_fusion(graph, options), options);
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
