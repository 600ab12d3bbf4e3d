// Recognises layer norms and RMS norms, however an exporter spelled them.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// (x - mean) / sqrt(variance + epsilon) * gain + shift, over each run of `width` elements in
/// row-major order. Unless `centred`, the mean is taken to be zero.
struct Norm {
  NodeId x = -1;
  int64_t width = 0;
  bool centred = false;
  double epsilon = 0;
  std::vector<double> gain, shift;
};

/// If node `id` is the result of a norm along its last axis, and nothing else reads the normalised
/// values before their gain and shift.
std::optional<Norm> match_norm(const Graph& graph, const std::vector<std::vector<NodeId>>& users,
                               NodeId id);

/// The values of node `id`, if it is a constant that is the same for each run of `width` elements.
std::optional<std::vector<double>> column_constants(const Graph& graph, NodeId id, int64_t width);

}  // namespace ingot
