// Constants that attention reads by query and by key, such as a relative position's bias.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "passes/lowering/lowering.h"

namespace ingot {

/// Packs them as tensor cores hold scores: a warp's 8 queries by 8 keys lie together, where in rows
/// they would take 8 cache lines. One that is read by `key - query` comes in pairs.
class ScoreTables {
 public:
  /// `interior` is the attention's.
  ScoreTables(Lowering& lowering, const std::vector<NodeId>& interior);

  /// Nothing unless two coordinates are the query and the key, or one is their distance, and no
  /// other follows either.
  std::optional<Place> place(NodeId id, const Coords& coords, const Index& query, const Index& key);
  bool computes(NodeId id) const { return unfolded_.contains(id); }
  bool empty() const { return tables_.empty(); }
  /// The score's load from a table, if it has just one. Otherwise -1.
  ValueId sole_load(const Body& score) const;
  /// Whether a score reads nothing but tables by its key. Their padding then lets it take pairs of
  /// keys, though the last key has no partner.
  bool are_all_it_reads(const Body& score) const;

 private:
  std::optional<Place> by_distance(const Node& node, Coords at, const Index& query,
                                   const Index& key);
  std::optional<Place> in_squares(NodeId id, const Coords& coords, const Index& query,
                                  const Index& key);

  Lowering& lowering_;
  std::set<BufferId> tables_;
  /// Lookups in constants that were too large to fold, and the buffers that kernels fill with them.
  std::map<NodeId, BufferId> unfolded_;
};

}  // namespace ingot
