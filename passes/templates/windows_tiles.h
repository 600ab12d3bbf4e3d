// Configurations of a convolution that keeps its results on the chip for the windows after it.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

struct WindowsLoad {
  int before = 0, after = 0;  ///< Operations in the two epilogues, for each element.
  bool weighs = false;        ///< The windows have weights, as a pool's do not.
};

/// A warp holds whole rows of A, so they must be short.
bool suits_windows(DType element, int64_t depth);

/// Nothing if two kernels would be quicker.
std::optional<TemplateChoice> choose_windows(const PipelineOptions& options,
                                             const ProductKernel& kernel, const WindowsLoad& load);

}  // namespace ingot
