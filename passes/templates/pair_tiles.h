// Configurations of the kernel that computes two products in a row.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

/// `kernel` has its next product. Its rows between the two are `stored` if others read them too.
/// Nothing if two kernels would be quicker.
std::optional<TemplateChoice> choose_pair(const PipelineOptions& options, const Program& program,
                                          const ProductKernel& kernel, bool stored);

}  // namespace ingot
