// A relative position's bias depends only on `key - query`. One value for each distance is quick to
// fold at any length, and stays in the nearest cache.
#include <algorithm>

#include "ir/error.h"
#include "ir/graph/text.h"
#include "passes/analysis/diagonals.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// Smaller tables stay in the cache as they are.
constexpr int64_t kSmallestSide = 32;

/// The inputs that have the node's shape.
std::span<const NodeId> elementwise_inputs(const Node& node) {
  if (node.op == Op::Gather) return std::span(node.inputs).subspan(1);
  return node.op == Op::Map ? std::span(node.inputs) : std::span<const NodeId>();
}

/// For each node, whether all its readers compute its elements for themselves.
std::vector<bool> read_elementwise(const Graph& graph) {
  std::vector<bool> flags(graph.size(), true);
  for (const Node& node : graph.nodes) {
    if (node.op == Op::View) continue;
    const size_t whole = node.inputs.size() - elementwise_inputs(node).size();
    for (const NodeId input : std::span(node.inputs).first(whole))
      flags[behind_views(graph, input)] = false;
  }
  return flags;
}

Value spread_over(const Shape& shape, Builder& builder, const Tensor& values, Diagonals axes) {
  return builder.view(builder.constant(values), shape, {axes.places(shape), {}});
}

std::optional<Value> shorten_constant(Builder& builder, const Tensor& tensor) {
  for (int axis = 0; axis + 1 < std::ssize(tensor.shape); ++axis) {
    if (std::min(tensor.shape[axis], tensor.shape[axis + 1]) < kSmallestSide) continue;
    if (const std::optional<Tensor> values = diagonals_of(tensor, axis))
      return spread_over(tensor.shape, builder, *values, {axis, axis + 1});
  }
  return {};
}

/// Every index by which the node reads its inputs. Nothing unless they are all known now.
std::optional<Coords> indices_of_known(const Builder& builder, const Node& node) {
  const auto is_known = [&](NodeId id) {
    const Node& input = builder.node(id);
    return input.op == Op::Iota ||
           (input.op == Op::View ? builder.node(input.inputs[0]) : input).op == Op::Constant;
  };
  if (!std::ranges::all_of(node.inputs, is_known) ||
      (node.op == Op::Gather && builder.node(node.inputs[0]).count() > kFreeElements))
    return {};
  Coords indices = node.op == Op::Gather ? node.maps[0].coords : Coords();
  for (const NodeId input : elementwise_inputs(node)) {
    if (builder.node(input).maps.empty()) return {};
    const IndexMap& map = builder.node(input).maps[0];
    // A mask keeps its guard, by which attention skips tiles.
    if (!map.guards.empty() && (is_float(node.dtype) || node.dtype == DType::Bool)) return {};
    indices.insert(indices.end(), map.coords.begin(), map.coords.end());
    for (const Guard& guard : map.guards) indices.push_back(guard.index);
  }
  return indices;
}

std::optional<Diagonals> common_diagonals(const Coords& indices, const Shape& shape) {
  for (int keys = 0; keys < std::ssize(shape); ++keys) {
    for (int queries = 0; queries < keys; ++queries) {
      const auto moves = [&](const Index& index) {
        return index.uses(queries) || index.uses(keys);
      };
      const auto suits = [&](const Index& index) {
        return !moves(index) ||
               (index.is_affine() && index.coefficient(queries) == -index.coefficient(keys));
      };
      if (std::min(shape[queries], shape[keys]) >= kSmallestSide &&
          std::ranges::any_of(indices, moves) && std::ranges::all_of(indices, suits))
        return Diagonals{queries, keys};
    }
  }
  return {};
}

std::optional<Value> fold_formula(Builder& builder, const Node& node) {
  const std::optional<Coords> indices = indices_of_known(builder, node);
  const std::optional<Diagonals> axes =
      indices ? common_diagonals(*indices, node.shape) : std::nullopt;
  if (!axes) return {};
  Node folded = node;
  folded.shape = axes->shortened(node.shape);
  if (folded.count() > kFreeElements) return {};
  // The maps see only the difference, so it does no harm that this query lies beyond some keys.
  Coords point = variables(folded.shape);
  point[axes->queries] = node.shape[axes->queries] - 1;
  for (IndexMap& map : folded.maps) map = map.at(point);
  for (size_t i = node.inputs.size() - elementwise_inputs(node).size(); i < node.inputs.size();
       ++i) {
    Node input = builder.node(node.inputs[i]);
    input.shape = folded.shape;
    input.maps[0] = input.maps[0].at(point);
    folded.inputs[i] = builder.add(std::move(input)).id;
  }
  try {
    const std::optional<Tensor> values = builder.evaluate(builder.add(std::move(folded)));
    return values ? std::optional(spread_over(node.shape, builder, *values, *axes)) : std::nullopt;
  } catch (const InputError& error) {
    throw InputError(describe_origin(node) + ": " + error.what());
  }
}

}  // namespace

Graph fold_diagonals(Graph graph) {
  const std::vector<bool> is_free = read_elementwise(graph);
  return rewrite(
      std::move(graph), [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
        if (!is_free[id]) return {};
        if (node.op == Op::Constant) return shorten_constant(builder, node.value);
        return elementwise_inputs(node).empty() ? std::nullopt : fold_formula(builder, node);
      });
}

}  // namespace ingot
