// Finds attention: a product, any pointwise chain, a softmax over the keys, and a second product.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// A node read at some coordinates.
struct Element {
  NodeId node = -1;
  Coords coords;

  auto operator<=>(const Element&) const = default;
};

/// Coordinates are over the second product's axes (batch..., query, value depth), then the key,
/// then the depth.
struct AttentionMatch {
  NodeId scores = -1;  ///< The first product.
  Element logits;      ///< What the softmax takes.
  Element q, k, v;
  double scale = 1;  ///< Taken off Q and K; it multiplies their product.
  int64_t keys = 0, depth = 0;
  bool zero_hidden_rows = false;
  /// If it has a node: how many keys there are at run time. `logits` and `v` hold for those alone.
  Element key_limit;
  /// If the softmax is quantised: its result, and what the second product reads in its place.
  NodeId probability = -1, rounded = -1;
  std::vector<NodeId> interior;  ///< From `scores` to just before the second product.
};

/// The value of a node whose elements are all one constant.
std::optional<Scalar> uniform_value(const Graph& graph, NodeId id);

/// Matches only if nothing outside needs a node between the two products.
std::optional<AttentionMatch> match_attention(const Graph& graph, NodeId product,
                                              const std::vector<std::vector<NodeId>>& users,
                                              const std::vector<bool>& is_output);

}  // namespace ingot
