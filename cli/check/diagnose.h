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

/// The first result that is out of tolerance, given both runs of with_node_results().
Diagnosis first_wrong_node(const std::vector<rt::Array>& reference,
                           const std::vector<rt::Array>& compiled, rt::Tolerance tolerance,
                           Precision precision);

Diagnosis first_nan(const std::vector<rt::Array>& results);

}  // namespace ingot
