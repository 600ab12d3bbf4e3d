#include "passes/lowering/cache_writes.h"

#include <algorithm>

#include "ir/graph/any_order.h"
#include "ir/graph/prover.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

/// Each write holds a few registers for each lane until its store.
constexpr size_t kMostWrites = 32, kMostWideWrites = 2;

}  // namespace

CacheWrites::CacheWrites(Lowering& lowering) : lowering_(lowering) {
  for (int group = 0; group < std::ssize(lowering.plan.groups); ++group) {
    if (lowering.plan.groups[group].kind == Group::Kind::Attention) last_attention_ = group;
  }
}

/// Its places are provably in range and distinct, so they need no checks and no order.
bool CacheWrites::is_row_write(const Node& node) const {
  if (node.op != Op::Scatter || node.scalar != ScalarOp::Select || node.indexed_axes.size() != 1)
    return false;
  const Graph& graph = lowering_.graph;
  const int axis = node.indexed_axes[0];
  const Coords at = variables(graph[node.inputs[1]].shape);
  if (std::ssize(at) != node.rank()) return false;
  Prover prover([&](NodeId id) -> const Node& { return graph[id]; });
  const std::optional<Index> row = prover.index_of(node.inputs[2], at);
  if (!row || row->min() < 0 || row->max() >= node.shape[axis]) return false;
  for (int i = 0; i < node.rank(); ++i) {
    const bool whole =
        node.maps[0].coords[i] == at[i] && graph[node.inputs[1]].shape[i] == node.shape[i];
    if ((*row - at[axis]).uses(i) || (i != axis && !whole)) return false;
  }
  return true;
}

bool CacheWrites::only_feeds_decoding(NodeId id, NodeId write) const {
  const Graph& graph = lowering_.graph;
  const auto decodes = [&](NodeId product) {
    return std::ranges::any_of(lowering_.plan.groups, [&](const Group& group) {
      const auto& match = group.attention;
      const Node& result = graph[group.anchor()];
      return match && (match->scores == product || group.anchor() == product) &&
             (match->k.node == write || match->v.node == write) &&
             result.shape[result.rank() - 2] <= kDecodeQueries;
    });
  };
  return std::ranges::all_of(lowering_.users[id], [&](NodeId user) {
    const Op op = graph[user].op;
    return op == Op::Map || op == Op::View ? only_feeds_decoding(user, write) : decodes(user);
  });
}

bool CacheWrites::take(int group) {
  const NodeId id = lowering_.plan.groups[group].anchor();
  const Node& node = lowering_.graph[id];
  const bool in_any_order = scatters_in_any_order(node);
  const bool is_write = lowering_.options.optimize && (in_any_order || is_row_write(node));
  if (group > last_attention_) lower(delayed_);
  // Writes in a row share a kernel, unless one needs another.
  if (!is_write || std::ranges::any_of(due_, [&](NodeId earlier) {
        return std::ranges::any_of(node.inputs, [&](NodeId input) {
          return lowering_.plan.latest[input] >= lowering_.plan.group_of[earlier];
        });
      })) {
    lower(due_);
  }
  if (!is_write) return false;
  const bool waits = !in_any_order && lowering_.options.target.is_gpu() &&
                     group < last_attention_ &&
                     lowering_.graph[node.inputs[1]].shape[node.indexed_axes[0]] == 1 &&
                     only_feeds_decoding(id, id);
  (waits ? delayed_ : due_).push_back(id);
  return true;
}

void CacheWrites::finish() {
  lower(delayed_);
  lower(due_);
}

void CacheWrites::lower(std::vector<NodeId>& writes) {
  const Graph& graph = lowering_.graph;
  while (!writes.empty()) {
    const Node& first = graph[graph[writes[0]].inputs[1]];
    std::vector<NodeId> together;
    std::erase_if(writes, [&](NodeId id) {
      const bool joins =
          together.size() < kMostWrites && graph[graph[id].inputs[1]].shape == first.shape;
      if (joins) together.push_back(id);
      return joins;
    });
    const int widest = widest_packet(lowering_.options.target, size_of(first.dtype));
    const int lanes = lanes_for(first.shape.back(), together.size() > kMostWideWrites ? 1 : widest);
    BodyBuilder builder(lowering_, lanes);
    const Coords at = unflatten(builder.element(kRow, first.count()), first.shape);
    for (const NodeId id : together) {
      const Node& node = graph[id];
      const bool is_proved = !scatters_in_any_order(node);
      const ValueId row = is_proved ? builder.value(node.inputs[2], at) : -1,
                    value = builder.value(node.inputs[1], at);
      const Storage result = lowering_.allocate(id, natural_order(node.rank()));
      // The state pass removes this copy, and gives both tensors one buffer.
      lower_copy(lowering_, node.inputs[0], node.shape, {variables(node.shape), {}}, result.buffer);
      if (!is_proved) {
        builder.store(builder.indexed_place(node, IndexedData::of(result), at, -1), value);
        continue;
      }
      Place place = result.at(substitute(node.maps[0].coords, at));
      place.indices = {row};
      place.strides = {result.strides()[node.indexed_axes[0]]};
      builder.store(std::move(place), value);
    }
    PointwiseKernel kernel{first.count() / lanes, builder.finish()};
    TemplateChoice choice = choose_pointwise(lowering_.options, kernel);
    lowering_.add_step({std::move(kernel), std::move(choice), "cache_write"}, together);
  }
}

}  // namespace ingot
