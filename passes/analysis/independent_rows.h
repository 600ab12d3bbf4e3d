// Proves that a graph computes each row of a dimension from that row alone, and all in one way.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

/// A model's graph for a prime number of rows that divides none of its other sizes.
struct RowProbe {
  const Graph& graph;
  int64_t rows = 0;
};

struct RowProof {
  std::string obstacle;  ///< Empty if the proof holds.
  /// The axis along which the rows follow each other in each input and each output, or -1.
  std::vector<int> input_axes, output_axes;
};

/// Walks two probes side by side. Their differences show where the rows are, and everything that is
/// left when a node is seen from within one row must be the same in both.
RowProof prove_independent_rows(const RowProbe& first, const RowProbe& second);

}  // namespace ingot
