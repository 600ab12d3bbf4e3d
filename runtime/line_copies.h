// Copies between tensors whose rows have other pitches.
#pragma once

#include "runtime/model.h"

namespace ingot::rt {

/// `count` lines of `bytes` each, whose starts lie a pitch apart.
struct LineCopy {
  char* to;
  size_t to_pitch;
  const char* from;
  size_t from_pitch;
  size_t bytes, count;
};

/// A word in the target's memory, and the value that it should still have.
struct WatchedWord {
  const uint32_t* place;
  uint32_t value;
};

struct Watch {
  List<WatchedWord> words;  ///< In the target's memory.
  int* changed = nullptr;   ///< In Executor::host_memory(). Becomes 1 if a word differs.
};

/// Queues many copies, between places that a GPU can reach, as one kernel. The second also looks at
/// the watched words. Weak, since only a GPU's library or decoder has them.
__attribute__((weak)) void launch_line_copies(List<LineCopy> copies, const Context& context);
__attribute__((weak)) void launch_copies_and_watch(List<LineCopy> copies, const Watch& watch,
                                                   const Context& context);

}  // namespace ingot::rt
