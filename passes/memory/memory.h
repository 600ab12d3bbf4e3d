// Passes over a Program: what need not be stored, and where the rest goes.
#pragma once

#include "ir/program/program.h"

namespace ingot {

/// Drops the stores that nothing reads, then the kernels and buffers that are left without a use.
void prune_stores(Program& program);
/// The same for steps after which only the `needed` buffers matter. Marks all that they still use.
void prune_stores(std::vector<Step>& steps, std::vector<bool>& needed);

/// For each buffer, how many steps read it.
std::vector<int> reader_counts(const Program& program);

/// Gives each buffer its offset. State comes first in the arena. Temporaries share it wherever
/// their lives do not overlap.
void plan_memory(Program& program);

/// Notes, for each input that indexes a table, how long the table is.
void find_index_limits(Program& program);

/// The buffers that a step touches.
struct Footprint {
  explicit Footprint(const Step& step) : reads(step.reads()), writes(step.writes()) {}

  /// Whether the two steps may run in either order.
  bool is_independent_of(const Footprint& other) const;

  std::vector<BufferId> reads, writes;
};

}  // namespace ingot
