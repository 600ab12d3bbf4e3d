#include "passes/analysis/index_values.h"

#include <algorithm>

#include "ir/index/affine.h"

namespace ingot {
namespace {

class IndexReader {
 public:
  explicit IndexReader(const Graph& graph) : graph_(graph) {}

  std::optional<Index> value(NodeId outer, const Coords& point) {
    const auto [id, coords] = element_behind(graph_, outer, point);
    const Node& node = graph_[id];
    if (++visits_ > kMostVisits || (node.dtype != DType::I64 && node.dtype != DType::I32))
      return {};
    const std::optional<Index> result = unchecked(node, coords);
    // The type's own arithmetic would wrap around.
    const int64_t limit = node.dtype == DType::I32 ? INT32_MAX : kLargest;
    return result && result->min() >= -limit && result->max() <= limit ? result : std::nullopt;
  }

 private:
  static constexpr int kMostVisits = 256;
  static constexpr int64_t kLargest = int64_t{1} << 40, kLargestFactor = int64_t{1} << 22;

  std::optional<Index> unchecked(const Node& node, const Coords& coords) {
    switch (node.op) {
      case Op::Iota:
        return node.maps[0].coords[0].substitute(coords);
      case Op::Constant:
        return constant(node.value, coords);
      case Op::Map:
        return map(node, coords);
      default:
        return {};
    }
  }

  static std::optional<Index> constant(const Tensor& tensor, const Coords& coords) {
    const Index position = flatten(coords, tensor.shape);
    if (position.min() < 0 || position.max() >= tensor.count()) return {};
    if (position.is_constant()) return tensor.at(position.constant()).integer;
    const std::optional<Index> form = affine_form(tensor.integers(), tensor.shape);
    return form ? std::optional(form->substitute(coords)) : std::nullopt;
  }

  /// A comparison whose answer is the same everywhere, as when exporters wrap negative indices.
  std::optional<bool> condition(NodeId outer, const Coords& point) {
    const auto [id, coords] = element_behind(graph_, outer, point);
    const Node& node = graph_[id];
    if (node.op != Op::Map || node.scalar != ScalarOp::Less) return {};
    const auto a = value(node.inputs[0], coords), b = value(node.inputs[1], coords);
    if (!a || !b) return {};
    const Index difference = *a - *b;
    if (difference.min() < 0 && difference.max() >= 0) return {};
    return difference.max() < 0;
  }

  std::optional<Index> map(const Node& node, const Coords& coords) {
    if (node.scalar == ScalarOp::Cast) return value(node.inputs[0], coords);
    if (node.scalar == ScalarOp::Select) {
      const std::optional<bool> taken = condition(node.inputs[0], coords);
      return taken ? value(node.inputs[*taken ? 1 : 2], coords) : std::nullopt;
    }
    if (node.inputs.size() != 2) return {};
    auto a = value(node.inputs[0], coords), b = value(node.inputs[1], coords);
    if (!a || !b) return {};
    if (node.scalar == ScalarOp::Add) return *a + *b;
    if (node.scalar == ScalarOp::Sub) return *a - *b;
    if (!b->is_constant()) std::swap(a, b);
    if (node.scalar != ScalarOp::Mul || !b->is_constant()) return {};
    return std::abs(b->constant()) <= kLargestFactor ? std::optional(*a * b->constant())
                                                     : std::nullopt;
  }

  const Graph& graph_;
  int visits_ = 0;
};

}  // namespace

std::pair<NodeId, Coords> element_behind(const Graph& graph, NodeId id, Coords coords) {
  const Node& node = graph[id];
  if (node.op == Op::View) {
    const IndexMap map = node.maps[0].at(coords);
    if (map.guards.empty()) return element_behind(graph, node.inputs[0], map.coords);
  } else if (node.op == Op::Concat) {
    Coords inside = coords;
    for (const NodeId part : node.inputs) {
      const int64_t length = graph[part].shape[node.axis];
      if (Guard{inside[node.axis], 0, length}.always()) return element_behind(graph, part, inside);
      inside[node.axis] = inside[node.axis] - length;
    }
  }
  return {id, std::move(coords)};
}

std::optional<Index> value_as_index(const Graph& graph, NodeId id, const Coords& coords) {
  return IndexReader(graph).value(id, coords);
}

}  // namespace ingot
