// Scatters that write a run of rows at a run-time position, as a decoder's cache does.
#pragma once

#include <vector>

#include "passes/lowering/lowering.h"

namespace ingot {

/// Gathers them, so that many share one kernel.
///
/// On a GPU a single row waits until after the last attention. That attention finds the Scatter in
/// no buffer, and so takes each key from the old cache or, if it is the new one, from its formula.
class CacheWrites {
 public:
  explicit CacheWrites(Lowering& lowering);

  /// Called for each group in turn. True if it took the group, which then needs no other lowering.
  bool take(int group);
  /// Called after the last group.
  void finish();

 private:
  bool is_row_write(const Node& node) const;
  bool only_feeds_decoding(NodeId id, NodeId write) const;
  void lower(std::vector<NodeId>& writes);

  Lowering& lowering_;
  int last_attention_ = -1;
  std::vector<NodeId> due_, delayed_;
};

}  // namespace ingot
