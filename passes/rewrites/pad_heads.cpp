// The attention kernels load heads in packets of eight. Other depths get zeros appended: three
// copies cost less than writing the scores to memory.
#include <map>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/fusion/attention.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kPacket = 8;

int64_t lacking(int64_t depth) { return (kPacket - depth % kPacket) % kPacket; }

/// Appends zeros to an operand along a variable of the product. A Concat, unlike padding, does not
/// merge into the product's maps.
void extend(Builder& builder, Node& product, int side, int variable) {
  Shape shape = product.space();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != variable && !map_uses(product.maps[side], axis)) shape[axis] = 1;
  }
  const Value operand = builder.view({&builder, product.inputs[side]}, shape, product.maps[side]);
  shape[variable] = lacking(shape[variable]);
  const Value whole =
      builder.concat({operand, builder.full(shape, Scalar::of(product.dtype, 0))}, variable);
  product.inputs[side] = whole.id;
  product.maps[side] = {variables(whole.shape()), {}};
}

}  // namespace

Graph pad_heads(Graph graph) {
  enum class Role : uint8_t { Scores, Result };
  const auto users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  std::map<NodeId, Role> roles;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_half(graph[id].dtype)) continue;
    const auto match = match_attention(graph, id, users, is_output);
    if (!match || match->key_limit.node >= 0) continue;
    // A shallower head is more likely a softmax between two small layers, such as a box's sides.
    if (std::min(match->depth, graph[id].shape.back()) < kPacket / 2) continue;
    if (lacking(match->depth) > 0) roles.emplace(match->scores, Role::Scores);
    if (lacking(graph[id].shape.back()) > 0) roles.emplace(id, Role::Result);
  }
  if (roles.empty()) return graph;
  return rewrite(std::move(graph),
                 [&](Builder& builder, NodeId id, Node node) -> std::optional<Value> {
                   const auto role = roles.find(id);
                   if (role == roles.end()) return {};
                   if (role->second == Role::Scores) {
                     for (const int side : {0, 1}) extend(builder, node, side, node.rank());
                     node.reduced[0] += lacking(node.reduced[0]);
                     return builder.add(std::move(node));
                   }
                   const int64_t depth = node.shape.back();
                   extend(builder, node, 1, node.rank() - 1);
                   node.shape.back() += lacking(depth);
                   return builder.slice(builder.add(std::move(node)), -1, 0, depth);
                 });
}

}  // namespace ingot
