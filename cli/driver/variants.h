// From one ONNX file to a graph for each variant, and from those to one Bundle.
#pragma once

#include "cli/build/build.h"
#include "cli/driver/options.h"
#include "cli/driver/rung_budget.h"
#include "cli/tuner/tuning_file.h"
#include "ir/program/bundle.h"
#include "passes/pipeline.h"

namespace ingot {

struct VariantGraph {
  std::vector<DimValue> dims;
  Graph graph;
  /// If ModelGraphs has a row dimension: its axis in each input and each output, or -1.
  std::vector<int> input_row_axes, output_row_axes;
  Region region = {};      ///< The sizes that it stands for. Empty in a decoder.
  std::string entry = {};  ///< As in Variant.
  int64_t rung_rows = 0;   ///< Its rows, if it is a rung of the row dimension's range.
  bool is_rung = false;
};

struct ModelGraphs {
  /// Entries apart, they have the same inputs and outputs, by name and type.
  std::vector<VariantGraph> variants;
  std::vector<StatePair> states;
  Provenance provenance;
  int64_t onnx_nodes = 0;
  /// The compiler's own nodes that need float32, as --keep-fp32 would name them.
  std::vector<std::string> keep_fp32;
  /// These are as in Bundle.
  std::map<std::string, std::string> properties;
  std::string row_dimension, row_obstacle;
  std::vector<OfferedRange> ranges;
  RungBudget budget = {};
};

/// Imports the model once for each variant, with progress and notices.
ModelGraphs import_graphs(const ModelOptions& wanted, const PipelineOptions& pipeline);

/// Is given each optimized graph, and returns the choices for its kernels.
using Tuner = std::function<Choices(const Graph&, const PipelineOptions&)>;

Bundle compile_variants(ModelGraphs model, PipelineOptions options, const Tuner& tuner = {});

}  // namespace ingot
