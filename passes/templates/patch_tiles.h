// Configurations of the convolution that works in patches.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

struct PatchLoad {
  int before = 0, after = 0;  ///< Operations in the two epilogues, for each element.
  bool weighs = false;        ///< The windows have weights, as a pool's do not.
};

/// The neighbouring columns that a thread holds, in a layer with so many results for each pixel.
constexpr int patch_lanes(int64_t columns, bool has_windows) {
  return columns <= 16 && !has_windows ? static_cast<int>(columns / 4) : 8;
}

/// A warp holds whole rows of A, so they must be short.
bool suits_patches(DType element, int64_t depth);

/// Nothing if two kernels would be quicker.
std::optional<TemplateChoice> choose_patches(const PipelineOptions& options,
                                             const ProductKernel& kernel, const PatchLoad& load);

}  // namespace ingot
