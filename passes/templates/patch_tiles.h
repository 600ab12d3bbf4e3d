// Configurations of the convolution that works in patches.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

struct PatchLoad {
  int before = 0, after = 0;  ///< Operations in the two epilogues, for each element.
  bool weighs = false;        ///< The windows have weights, as a pool's do not.
};

/// The neighbouring columns that a thread holds, unless patch_lanes() gives fewer.
constexpr int kPatchLanes = 8;
/// For a layer with so many results for each pixel, and no windows after it.
constexpr int patch_lanes(int64_t columns) {
  return columns <= 16 ? static_cast<int>(columns / 4) : kPatchLanes;
}

/// A warp holds whole rows of A, so they must be short.
bool suits_patches(DType element, int64_t depth);

/// Nothing if two kernels would be quicker.
std::optional<TemplateChoice> choose_patches(const PipelineOptions& options,
                                             const ProductKernel& kernel, const PatchLoad& load);

}  // namespace ingot
