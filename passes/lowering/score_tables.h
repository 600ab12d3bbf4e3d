// Constants that attention reads by query and by key, such as a relative position's bias.
#pragma once

#include <optional>
#include <set>

#include "passes/lowering/lowering.h"

namespace ingot {

/// Packs them as tensor cores hold scores: a warp's 8 queries by 8 keys lie together, where in rows
/// they would take 8 cache lines.
class ScoreTables {
 public:
  explicit ScoreTables(Lowering& lowering) : lowering_(lowering) {}

  /// Nothing unless one coordinate is the query, one is the key, and no other follows either.
  std::optional<Place> place(NodeId constant, const Coords& coords, const Index& query,
                             const Index& key);
  bool empty() const { return tables_.empty(); }
  /// Whether a score reads nothing but tables by its key. Their padding then lets it take pairs of
  /// keys, though the last key has no partner.
  bool are_all_it_reads(const Body& score) const;

 private:
  Lowering& lowering_;
  std::set<BufferId> tables_;
};

}  // namespace ingot
