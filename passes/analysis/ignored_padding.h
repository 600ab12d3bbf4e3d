// Proves that a model gives the same results, at a run's own positions, when its inputs are made
// longer with zeros. Only then may the server join requests of different lengths.
#pragma once

#include "ir/graph/graph.h"

namespace ingot {

struct PaddingProof {
  std::string obstacle;  ///< Empty if the proof holds.
  /// Empty, or an input that must be 1 at the first position, so that no softmax loses all its
  /// keys.
  std::string mask = {};
};

/// `dimension` is a position in the graph's VaryingSizes. The proof takes zero times any value for
/// zero, so it does not cover a run whose results are not finite.
PaddingProof prove_ignored_padding(const Graph& graph, int dimension);

}  // namespace ingot
