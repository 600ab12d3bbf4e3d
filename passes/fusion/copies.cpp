#include "passes/fusion/copies.h"

#include <numeric>
#include <span>

namespace ingot {
namespace {

using enum ScalarOp;

/// The inputs whose elements the node hands on, up to their sign. Empty if it makes new values.
std::span<const NodeId> copied_inputs(const Graph& graph, const Node& node) {
  const std::span<const NodeId> inputs = node.inputs;
  const ScalarOp op = node.scalar;
  const bool chooses = op == Min || op == Max || op == Select;
  if (node.op == Op::View || node.op == Op::Concat) return inputs;
  if (node.op == Op::Gather || (node.op == Op::Reduce && chooses)) return inputs.first(1);
  if (node.op == Op::Scatter && chooses) return inputs.first(2);
  if (node.op != Op::Map) return {};
  if (chooses) return inputs.last(2);
  const DType from = graph[inputs[0]].dtype;
  const bool widens = op == Cast && is_float(from) && size_of(from) < size_of(node.dtype);
  return widens || op == Neg || op == Abs ? inputs : std::span<const NodeId>{};
}

/// Nodes that may hold copies of the same computed values, as disjoint sets.
class Families {
 public:
  explicit Families(const Graph& graph) : parent_(graph.size()), computed_(graph.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!is_float(node.dtype)) continue;
      const std::span<const NodeId> sources = copied_inputs(graph, node);
      computed_[id] = node.op == Op::Map && sources.empty();
      for (const NodeId source : sources) {
        if (!computed_[source]) continue;
        computed_[id] = true;
        parent_[of(source)] = id;
      }
    }
  }

  NodeId of(NodeId id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

 private:
  std::vector<NodeId> parent_;
  /// Whether a Map made some of the node's values. Others are the same for every reader.
  std::vector<bool> computed_;
};

}  // namespace

std::vector<bool> meets_its_copies(const Graph& graph, const std::vector<bool>& ignored) {
  Families families(graph);
  std::vector<bool> changes_sign(graph.size()), compared(graph.size()), result(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const ScalarOp op = node.scalar;
    if (node.op != Op::Map || ignored[id] || !is_float(graph[node.inputs[0]].dtype)) continue;
    const NodeId family = families.of(node.inputs[0]);
    if (op == Neg || op == Abs) changes_sign[family] = true;
    const bool compares = is_predicate(op) || op == Sub || op == Div || op == Mod || op == Rem ||
                          (op == Add && changes_sign[family]);
    if (compares && node.inputs.size() == 2 && families.of(node.inputs[1]) == family)
      compared[family] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    result[id] = node.op == Op::Map && compared[families.of(id)] && !ignored[id] &&
                 copied_inputs(graph, node).empty();
  }
  return result;
}

}  // namespace ingot
