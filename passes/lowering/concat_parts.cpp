#include "passes/lowering/concat_parts.h"

#include <algorithm>
#include <span>

#include "passes/fusion/concats.h"
#include "passes/lowering/layout.h"

namespace ingot {
namespace {

/// Each place at which the `parts` follow one another in a Concat that is written in parts.
std::vector<Share> shares_of(const Lowering& lowering, std::span<const NodeId> parts) {
  std::vector<Share> shares;
  if (!lowering.options.optimize) return shares;
  for (const NodeId id : lowering.users[parts[0]]) {
    if (!is_written_in_parts(lowering.graph, lowering.plan, lowering.users, id)) continue;
    const Node& concat = lowering.graph[id];
    const std::span inputs(concat.inputs);
    int64_t start = 0;
    for (size_t i = 0; i + parts.size() <= inputs.size(); ++i) {
      if (std::ranges::equal(inputs.subspan(i, parts.size()), parts)) shares.push_back({id, start});
      start += lowering.graph[inputs[i]].shape[concat.axis];
    }
  }
  return shares;
}

/// A dense block joins ever more parts. All its Concats can be read from the longest.
void share_with_longer(Lowering& lowering, NodeId id) {
  const Graph& graph = lowering.graph;
  Share longest{id};
  for (const Share& share : shares_of(lowering, graph[id].inputs)) {
    if (graph[share.concat].axis == graph[id].axis &&
        graph[share.concat].inputs.size() > graph[longest.concat].inputs.size())
      longest = share;
  }
  if (longest.concat != id) lowering.note_share(id, longest);
}

}  // namespace

std::optional<int> joined_axis(const Lowering& lowering, NodeId part) {
  const std::vector<Share> shares = shares_of(lowering, {&part, 1});
  if (shares.empty()) return {};
  return lowering.graph[shares[0].concat].axis;
}

std::vector<Place> places_in_concats(Lowering& lowering, NodeId part, const Coords& coords) {
  std::vector<Place> places;
  for (const auto& [id, start] : shares_of(lowering, {&part, 1})) {
    const Node& concat = lowering.graph[id];
    if (!lowering.find(id)) {
      lowering.allocate(id, with_last(natural_order(concat.rank()), concat.axis));
      share_with_longer(lowering, id);
    }
    Coords at = coords;
    at[concat.axis] = at[concat.axis] + start;
    places.push_back(lowering.find(id)->at(at));
  }
  return places;
}

void share_with_concat(Lowering& lowering, NodeId part) {
  constexpr int64_t kLineBytes = 128;
  const Node& node = lowering.graph[part];
  const Storage& own = *lowering.find(part);
  if (!lowering.options.target.is_gpu() ||
      lowering.program.buffers[own.buffer].kind != Buffer::Kind::Temporary)
    return;
  const auto varying = [&](AxisOrder order) {
    std::erase_if(order, [&](int axis) { return node.shape[axis] == 1; });
    return order;
  };
  const auto is_whole = [&](int64_t count) {
    return count * static_cast<int64_t>(size_of(node.dtype)) % kLineBytes == 0;
  };
  for (const Share& share : shares_of(lowering, {&part, 1})) {
    const Node& concat = lowering.graph[share.concat];
    if (!lowering.is_shared(share.concat) &&
        varying(own.order) == varying(lowering.find(share.concat)->order) &&
        is_whole(share.start) && is_whole(node.shape[concat.axis]) &&
        is_whole(concat.shape[concat.axis]))
      lowering.note_share(part, share);
  }
}

}  // namespace ingot
