#include "passes/lowering/score_tables.h"

#include <algorithm>
#include <utility>

#include "ir/index/affine.h"
#include "ir/multiples.h"
#include "passes/analysis/patterns.h"

namespace ingot {
namespace {

constexpr int64_t kSide = 8;
constexpr int kMostStepsAfterLookup = 3;

bool follows_key(const Index& index) { return index.uses(kColumn) || index.uses(kLane); }
bool follows_score(const Index& index) { return index.uses(kRow) || follows_key(index); }

bool is_looked_up(const Graph& graph, NodeId id, int steps) {
  const Node& node = graph[behind_views(graph, id)];
  if (node.op != Op::Map || steps == 0) return node.op == Op::Gather;
  return std::ranges::any_of(node.inputs,
                             [&](NodeId input) { return is_looked_up(graph, input, steps - 1); });
}

}  // namespace

ScoreTables::ScoreTables(Lowering& lowering, const std::vector<NodeId>& interior)
    : lowering_(lowering) {
  const Graph& graph = lowering.graph;
  if (!lowering.options.target.is_gpu()) return;
  for (const NodeId id : interior) {
    for (const NodeId input : graph[id].inputs) {
      if (graph[id].op == Op::Map && is_float(graph[input].dtype) &&
          !std::ranges::binary_search(interior, input) &&
          is_looked_up(graph, input, kMostStepsAfterLookup))
        unfolded_.emplace(input, -1);
    }
  }
  if (unfolded_.empty()) return;
  const std::vector<bool> varies = run_time_values(graph);
  std::erase_if(unfolded_, [&](const auto& entry) { return varies[entry.first]; });
}

std::optional<Place> ScoreTables::place(NodeId id, const Coords& coords, const Index& query,
                                        const Index& key) {
  const Node& node = lowering_.graph[id];
  if (node.op != Op::Constant && !unfolded_.contains(id)) return {};
  const std::optional<Place> found =
      node.op == Op::Constant && std::ranges::count_if(coords, follows_score) == 1
          ? by_distance(node, coords, query, key)
          : in_squares(id, coords, query, key);
  if (found) tables_.insert(found->buffer);
  return found;
}

std::optional<Place> ScoreTables::by_distance(const Node& node, Coords at, const Index& query,
                                              const Index& key) {
  const auto axis = static_cast<int>(std::ranges::find_if(at, follows_score) - at.begin());
  const int64_t sign = -at[axis].coefficient(kRow);
  if (std::abs(sign) != 1 || follows_score(at[axis] - (key - query) * sign)) return {};

  // Each distance has its own copy of the next, so that every pair of keys is aligned.
  Shape shape = node.shape;
  shape[axis] = 1;
  shape.insert(shape.end(), {node.shape[axis], 2});
  const Index second = key.uses(kLane) ? key % 2 : 0;
  const Index distance = std::exchange(at[axis], 0) - second * sign;
  at.insert(at.end(), {distance, second});

  const Coords digits = variables(shape);
  IndexMap source{{digits.begin(), digits.end() - 2}, {}};
  source.coords[axis] = digits[node.rank()] + digits.back() * sign;
  source.guards.push_back({source.coords[axis], 0, node.shape[axis]});
  return Place{lowering_.add_weight({{node.value, shape, source}}), flatten(at, shape)};
}

std::optional<Place> ScoreTables::in_squares(NodeId id, const Coords& coords, const Index& query,
                                             const Index& key) {
  const Node& node = lowering_.graph[id];
  const auto axis_of = [&](const Index& index) {
    return static_cast<int>(std::ranges::find(coords, index) - coords.begin());
  };
  const int query_axis = axis_of(query), key_axis = axis_of(key);
  if (query_axis == node.rank() || key_axis == node.rank() || query_axis == key_axis) return {};
  Coords at = coords;
  at[query_axis] = at[key_axis] = 0;
  if (std::ranges::any_of(at, follows_score)) return {};

  const int64_t queries = node.shape[query_axis], keys = node.shape[key_axis];
  Shape shape = node.shape;
  shape[query_axis] = shape[key_axis] = 1;
  for (int axis = 0; node.op == Op::View && axis < node.rank(); ++axis) {
    if (map_uses(node.maps[0], axis)) continue;
    if (axis == query_axis || axis == key_axis) return {};
    shape[axis] = 1;
    at[axis] = 0;
  }
  shape.insert(shape.end(), {ceil_div(keys, kSide), round_up(queries, kSide), kSide});
  at.insert(at.end(), {key / kSide, query, key % kSide});

  const Coords digits = variables(shape);
  IndexMap source{{digits.begin(), digits.end() - 3}, {}};
  source.coords[query_axis] = digits[node.rank() + 1];
  source.coords[key_axis] = digits[node.rank()] * kSide + digits.back();
  for (const int axis : {query_axis, key_axis}) {
    if (node.shape[axis] % kSide != 0)
      source.guards.push_back({source.coords[axis], 0, node.shape[axis]});
  }
  if (node.op == Op::Constant)
    return Place{lowering_.add_weight({{node.value, shape, source}}), flatten(at, shape)};
  BufferId& table = unfolded_.at(id);
  if (table < 0) table = lower_copy(lowering_, id, shape, source);
  return Place{table, flatten(at, shape)};
}

ValueId ScoreTables::sole_load(const Body& score) const {
  const std::vector<bool> live = score.live();
  std::vector<ValueId> loads;
  for (ValueId id = 0; id < std::ssize(live); ++id) {
    if (live[id] && tables_.contains(score.code[id].place.buffer)) loads.push_back(id);
  }
  return loads.size() == 1 ? loads[0] : -1;
}

bool ScoreTables::are_all_it_reads(const Body& score) const {
  return std::ranges::none_of(score.code, [&](const Instruction& code) {
    const Place& place = code.place;
    return code.kind == Instruction::Kind::CheckIndex || !place.indices.empty() ||
           (follows_key(place.offset) && !tables_.contains(place.buffer));
  });
}

}  // namespace ingot
