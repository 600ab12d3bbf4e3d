#include "passes/fusion/recomputation.h"

#include <algorithm>

#include "ir/index/length.h"

namespace ingot {
namespace {

// In scalar operations for each element.
constexpr int kMostInlined = 96, kMostShared = 16, kMostRepeated = 5;
constexpr int kMostCode = 256;

}  // namespace

int cost_of(const Node& node) {
  if (node.op == Op::Gather) return 2;
  return node.op == Op::Map ? cost_of(node.scalar) : 0;
}

int cost_of(ScalarOp op) {
  if (op == ScalarOp::Cast) return 0;
  const bool transcendental = op >= ScalarOp::Sqrt && op <= ScalarOp::Sigmoid;
  return transcendental || op == ScalarOp::Pow ? 6 : 1;
}

bool Recomputation::admit(NodeId id) {
  Inlined own = with_inputs(graph_[id]);
  if (own.code > kMostCode || is_wasteful(id, own.cost) || lengthens_indices(id, own.indices))
    return false;
  inlined_[id] = std::move(own);
  return true;
}

Recomputation::Inlined Recomputation::with_inputs(const Node& node) const {
  Inlined own{cost_of(node), 1, node.maps.empty() ? Coords{} : indices_of(node.maps[0])};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Inlined& input = inlined_[node.inputs[i]];
    own.cost = node.op == Op::Concat ? std::max(own.cost, input.cost + 1) : own.cost + input.cost;
    if (node.op == Op::Gather && i == 0) continue;  // Its data is put in memory.
    own.code += input.code;
    Coords indices =
        node.op == Op::View ? substitute(input.indices, node.maps[0].coords) : input.indices;
    if (length_of(indices) > length_of(own.indices)) own.indices = std::move(indices);
  }
  return own;
}

bool Recomputation::is_wasteful(NodeId id, int cost) const {
  if (graph_[id].op == Op::View) return false;
  const bool repeated = std::ranges::any_of(users_[id], [&](NodeId user) {
    return graph_[user].op == Op::View && graph_[user].count() > 4 * graph_[id].count();
  });
  return cost > kMostInlined || (users_[id].size() > 1 && cost > kMostShared) ||
         (repeated && cost > kMostRepeated);
}

bool Recomputation::lengthens_indices(NodeId id, const Coords& indices) const {
  if (length_of(indices) == 0) return false;
  return std::ranges::any_of(users_[id], [&](NodeId user) {
    const Node& node = graph_[user];
    if (node.op != Op::View && node.op != Op::Contract) return false;
    const size_t side = node.inputs[0] == id ? 0 : 1;
    return !substitute_if_short(indices, node.maps[side].coords);
  });
}

}  // namespace ingot
