#include "passes/pipeline.h"

#include <algorithm>
#include <set>

#include "ir/graph/random_key.h"
#include "ir/program/boxes.h"
#include "passes/fusion/plan.h"
#include "passes/lowering/lowering.h"
#include "passes/memory/cache_use.h"
#include "passes/memory/memory.h"
#include "passes/memory/pairs.h"
#include "passes/memory/side_by_side.h"
#include "passes/memory/state.h"
#include "passes/memory/whole_heads.h"
#include "passes/memory/whole_rows.h"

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

/// Options that also note every candidate of every problem, as the lines of a tuning file.
PipelineOptions listing_candidates(PipelineOptions options, std::string& lines) {
  options.pick = [&lines, problems = std::set<std::string>(), pick = options.pick](
                     const std::string& problem,
                     const std::vector<TemplateChoice>& candidates) mutable {
    if (problems.insert(problem).second) {
      for (const TemplateChoice& choice : candidates)
        lines += problem + " -> " + to_string(choice) + "\n";
    }
    return pick ? pick(problem, candidates) : 0;
  };
  return options;
}

}  // namespace

Program lower_graph(const Graph& graph, const PipelineOptions& given) {
  std::string candidates;
  const PipelineOptions options = given.dump ? listing_candidates(given, candidates) : given;
  Program program = lower_with_key(graph, options);
  if (!graph.varying.dimensions.empty()) {
    program.varying = graph.varying;
    program.true_sizes = program.inputs.back().buffer;
    program.inputs.pop_back();
  }
  // Lowering stores every value that it computes; only now is it known which ones are read.
  prune_stores(program);
  if (options.optimize) {
    attend_in_products(program, options);
    pair_products(program, options);
    fold_whole_rows(program, options);
  }
  keep_states(program, options);
  settle_boxes(program, program.steps);
  if (options.optimize && options.target.is_gpu()) {
    run_side_by_side(program);
    alternate_directions(program);
    mark_passing_weights(program);
  }
  plan_memory(program);
  find_index_limits(program);
  if (options.dump) options.dump("kernels", to_text(program) + "\n" + candidates);
  return program;
}

Program compile_graph(Graph graph, const PipelineOptions& options) {
  return lower_graph(optimize_graph(std::move(graph), options), options);
}

}  // namespace ingot
