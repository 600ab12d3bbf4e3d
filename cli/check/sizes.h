// The sizes at which `ingot check` runs a program with variants.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// Each variant, full, and a size that takes padding or splitting. With ranges, also their ends,
/// the first size past each rung, and a few seeded random ones.
std::vector<std::vector<DimValue>> sizes_to_check(const ModelOptions& wanted,
                                                  const ModelGraphs& model);

}  // namespace ingot
