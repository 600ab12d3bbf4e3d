// Joins a product to the one that reads its results, so that those need not come back from memory.
// See "Pairs" in docs/kernels.md.
#pragma once

#include "passes/pipeline.h"

namespace ingot {

/// The program's stores must be pruned, and are so again afterwards.
void pair_products(Program& program, const PipelineOptions& options);

}  // namespace ingot
