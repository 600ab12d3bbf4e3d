// Says which positions of its operands each element of a node reads. The proofs that rows are
// independent, that a decoder is causal and that padding is ignored all follow positions by this.
#pragma once

#include <functional>

#include "ir/graph/graph.h"

namespace ingot {

/// What a node needs of another at each point of its space.
struct Read {
  NodeId source = -1;  ///< Or -1 for a position that is used as a value.
  IndexMap map;
};

struct Dependence {
  /// The node's own axes, and then those that it folds: sums over, or searches along.
  Shape extents;
  size_t result_axes = 0;
  std::vector<Read> reads;
  /// False for a kind of node of which nothing is known but that it may read all of its operands.
  bool is_followed = true;

  /// Whether a position in this space changes along an axis that is folded.
  bool folds(const Index& position) const;
};

/// Whether a Gather's indices are worth reading as a formula of its position. Otherwise, or if they
/// are none, they may be any position along their axis.
using MayBeFormula = std::function<bool(NodeId indices)>;

/// For a Scatter, it has only the elements that stay. Inputs and Constants read nothing.
Dependence dependence_of(const Graph& graph, NodeId id, const MayBeFormula& may_be_formula = {});
/// At each of a Scatter's updates: the update, its indices, and the place in the Scatter itself.
Dependence dependence_of_updates(const Graph& graph, NodeId scatter,
                                 const MayBeFormula& may_be_formula = {});

}  // namespace ingot
