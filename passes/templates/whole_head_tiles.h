#pragma once

#include "passes/templates/templates.h"

namespace ingot {

/// For a `kernel` that joins two with these choices. Nothing if they are quicker apart.
std::optional<TemplateChoice> choose_whole_heads(const PipelineOptions& options,
                                                 const ProductKernel& kernel,
                                                 const TemplateChoice& product,
                                                 const TemplateChoice& attention);

}  // namespace ingot
