// Where the buffers of a guarded program lie. See "Guarded buffers" in docs/testing.md.
#pragma once

#include "runtime/model.h"

namespace ingot::rt {

/// A multiple of every target's page size. Each buffer starts or ends at a multiple of it.
constexpr size_t GuardGranule = size_t{2} << 20;

struct GuardedBuffer {
  size_t id;  ///< As --dump-ir numbers it, in the first variant that uses it.
  size_t offset, bytes;
  int64_t in_weights;  ///< Where its contents are in the file, or -1.
};

struct GuardedLayout {
  List<GuardedBuffer> buffers;  ///< In the order of their offsets.
  size_t span;
};

/// Defined by the generated model.cpp.
GuardedLayout guarded_layout();

}  // namespace ingot::rt
