// Decides which nodes are cheap enough for each of their readers to compute for itself.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace ingot {

/// Scalar operations for each of the node's elements.
int cost_of(const Node& node);
int cost_of(ScalarOp op);

class Recomputation {
 public:
  Recomputation(const Graph& graph, const std::vector<std::vector<NodeId>>& users)
      : graph_(graph), users_(users), inlined_(graph.size()) {}

  /// Whether the node can be left to its readers. Nodes are offered in order, and any other is
  /// taken to be in memory.
  bool admit(NodeId id);

  /// The operations that an admitted node takes each reader.
  int cost(NodeId id) const { return inlined_[id].cost; }

 private:
  /// What a reader takes on.
  struct Inlined {
    int cost = 0;    ///< At run time, where only one part of a Concat is computed.
    int code = 0;    ///< The nodes on all paths, which the compiler must visit.
    Coords indices;  ///< Of the most involved read from memory, over the node's axes.
  };

  Inlined with_inputs(const Node& node) const;
  bool is_wasteful(NodeId id, int cost) const;
  bool lengthens_indices(NodeId id, const Coords& indices) const;

  const Graph& graph_;
  const std::vector<std::vector<NodeId>>& users_;
  std::vector<Inlined> inlined_;
};

}  // namespace ingot
