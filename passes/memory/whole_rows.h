// Gives a product the row kernel that reads it, if a tile can hold its rows whole. See "Whole rows"
// in docs/kernels.md.
#pragma once

#include "ir/program/program.h"
#include "passes/pipeline.h"

namespace ingot {

void fold_whole_rows(Program& program, const PipelineOptions& options);

}  // namespace ingot
