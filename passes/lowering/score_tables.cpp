#include "passes/lowering/score_tables.h"

#include <algorithm>

#include "ir/multiples.h"

namespace ingot {
namespace {

constexpr int64_t kSide = 8;

bool follows_key(const Index& index) { return index.uses(kColumn) || index.uses(kLane); }

}  // namespace

std::optional<Place> ScoreTables::place(NodeId constant, const Coords& coords, const Index& query,
                                        const Index& key) {
  const Node& node = lowering_.graph[constant];
  const auto axis_of = [&](const Index& index) {
    return static_cast<int>(std::ranges::find(coords, index) - coords.begin());
  };
  const int query_axis = axis_of(query), key_axis = axis_of(key);
  if (query_axis == node.rank() || key_axis == node.rank() || query_axis == key_axis) return {};
  Coords at = coords;
  at[query_axis] = at[key_axis] = 0;
  if (std::ranges::any_of(at, [](const Index& i) { return i.uses(kRow) || follows_key(i); }))
    return {};

  const int64_t queries = node.shape[query_axis], keys = node.shape[key_axis];
  Shape shape = node.shape;
  shape[query_axis] = shape[key_axis] = 1;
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
  const BufferId table = lowering_.add_weight({{node.value, shape, source}});
  tables_.insert(table);
  return Place{table, flatten(at, shape)};
}

bool ScoreTables::are_all_it_reads(const Body& score) const {
  return std::ranges::none_of(score.code, [&](const Instruction& code) {
    const Place& place = code.place;
    return code.kind == Instruction::Kind::CheckIndex || !place.indices.empty() ||
           (follows_key(place.offset) && !tables_.contains(place.buffer));
  });
}

}  // namespace ingot
