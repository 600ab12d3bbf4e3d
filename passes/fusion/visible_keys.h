// Proves which keys of a growing cache each query sees, from the mask that the model computes.
#pragma once

#include <optional>

#include "passes/fusion/attention.h"

namespace ingot {

/// Keys are hidden unless low <= key - query + (keys - the run-time limit) < high.
struct VisibleKeys {
  int64_t low = 0, high = 0;
  bool is_causal = false;  ///< The last query sees the last key, and each other one a key fewer.
  /// Set if each visible score is this multiple of the product of Q and K.
  std::optional<double> scale_only;
};

/// `match`, of the second product `product`, has a key limit.
VisibleKeys find_visible_keys(const Graph& graph, NodeId product, const AttentionMatch& match);

}  // namespace ingot
