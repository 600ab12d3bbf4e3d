// From an imported Graph to a Program.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/program/program.h"
#include "ir/program/target.h"

namespace ingot {

/// How a product's weights are packed. See passes/templates/column_order.h.
struct WeightOrder {
  int lanes = 0;
  std::vector<int> depth;  ///< The variables that are summed over, slowest first.
};

/// Starts a problem's last part, if it has all the candidates of the part before, and more.
constexpr std::string_view kFurtherChoices = " with ";

struct PipelineOptions {
  Target target;
  Precision precision = Precision::Model;
  /// Patterns of ONNX node names that a 16-bit precision leaves in float32.
  std::vector<std::string> keep_fp32;
  std::vector<StatePair> states;
  /// How earlier variants packed each product's weights, and what is told how this one does.
  std::map<std::string, WeightOrder> weight_orders;
  std::function<void(const std::string& product, const WeightOrder&)> note_weight_order;
  /// Whether it is one of a ladder's variants, which compile quickly only by sharing kernels.
  bool is_rung = false;
  /// False for -O0: no rewrites, and one plain kernel for each node.
  bool optimize = true;
  bool cublaslt = false;
  /// With --quantize the standard is the float model, and not an exact run of the quantised one.
  bool quantized_here = false;
  /// Lets sm_90 use the mma.sync kernels of the other GPUs, so that they can be tested there.
  bool portable_kernels = false;
  /// If set, picks each tunable kernel's template from candidates that come best guess first.
  /// Kernels with the same `problem` have the same candidates.
  std::function<size_t(const std::string& problem, const std::vector<TemplateChoice>& candidates)>
      pick;
  /// If set, is given each pass's name and the text form of its result.
  std::function<void(const std::string& pass, const std::string& text)> dump;

  bool takes_wgmma() const { return target.has_wgmma() && !portable_kernels; }
};

/// The passes from Graph to Graph.
Graph optimize_graph(Graph graph, const PipelineOptions& options);

/// The passes from an optimized Graph to a Program. Only these call `pick`.
Program lower_graph(const Graph& graph, const PipelineOptions& options);

Program compile_graph(Graph graph, const PipelineOptions& options);

}  // namespace ingot
