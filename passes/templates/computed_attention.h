#pragma once

#include "passes/templates/templates.h"

namespace ingot {

/// The configurations of the templates that compute their operands, the best guess first.
std::vector<TemplateChoice> computed_attention_candidates(const PipelineOptions& options,
                                                          const AttentionKernel& kernel);

}  // namespace ingot
