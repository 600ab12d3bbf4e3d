#pragma once

#include "passes/pipeline.h"

namespace ingot {

/// Moves attention over short sequences into the product that gives its queries, keys and values.
/// See "Whole heads" in docs/kernels.md.
void attend_in_products(Program& program, const PipelineOptions& options);

}  // namespace ingot
