// Questions about nodes that several graph passes ask.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph/builder.h"

namespace ingot {

inline bool is_map(const Node& node, ScalarOp op) {
  return node.op == Op::Map && node.scalar == op;
}

inline bool is_unguarded_view(const Node& node) {
  return node.op == Op::View && node.maps[0].guards.empty();
}

/// Whether the node is a Scatter in which each line along the last axis has updates of its own.
bool scatters_within_lines(const Graph& graph, const Node& node);

/// The value of every element, if `value` is a broadcast scalar.
std::optional<Scalar> broadcast_scalar(Value value);

/// The first node before `id` that is not a View.
NodeId behind_views(const Graph& graph, NodeId id);

/// A constant as some node reads it.
struct ConstantRead {
  Tensor source;
  IndexMap map;

  /// Its values over `shape`, where the reader is at `point`. Zero where a guard fails.
  Tensor sample(const Shape& shape, const Coords& point) const;
};

/// If node `id` is a Constant or an unguarded View of one.
std::optional<ConstantRead> constant_read(const Graph& graph, NodeId id);

/// Which operand of a Contract is constant, if exactly one is.
std::optional<int> weight_side(const Graph& graph, const Node& node);

/// For each node, whether its value is known only at run time.
std::vector<bool> run_time_values(const Graph& graph);

/// For each node, whether a Contract reads it. Such a constant keeps its dense form, which is the
/// one that the product kernels are quick on.
std::vector<bool> product_operands(const Graph& graph);

}  // namespace ingot
