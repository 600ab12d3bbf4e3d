// Finds the first ONNX node at which a compiled program leaves the reference interpreter.
#pragma once

#include <string>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/program/target.h"
#include "runtime/host/compare.h"

namespace ingot {

/// The graph whose outputs are the results of its ONNX nodes, in order and named after them.
/// Results that no input affects, or that affect no output, are left out.
Graph with_node_results(Graph graph);

struct Diagnosis {
  std::string node;  ///< Empty if no node is to blame.
  std::string text;
};

/// The first result that is out of tolerance, given both runs of `probed`, a graph from
/// with_node_results(). Or an earlier one that led to it, by being wrong for its own scale or
/// beyond float16.
Diagnosis first_wrong_node(const std::vector<rt::Array>& reference,
                           const std::vector<rt::Array>& compiled, rt::Tolerance tolerance,
                           Precision precision, const Graph* probed = nullptr);

Diagnosis first_nan(const std::vector<rt::Array>& results);

}  // namespace ingot
