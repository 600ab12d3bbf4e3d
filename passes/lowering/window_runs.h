// Shares out a line of windows among threads, each of which takes a run that has loads in common.
#pragma once

#include "ir/index/index.h"

namespace ingot {

/// `extent` windows, `stride` apart, each with `taps` that are `gap` apart.
struct WindowLine {
  int64_t extent, taps, stride, gap;
};

/// A run has `length` windows, `spacing` apart, and that many runs interleave in a block. Blocks
/// that do not divide the extent overlap, and so store some results twice.
struct WindowRun {
  int64_t extent = 1, length = 1, spacing = 1;

  int64_t count() const;
  Index place(const Index& run, int64_t member) const;
};

/// The longest run of neighbours, up to `most`, that divides the extent.
WindowRun dividing_run(int64_t extent, int64_t most);
/// That, unless another saves many instructions.
WindowRun quickest_run(const WindowLine& line, int64_t most);

}  // namespace ingot
