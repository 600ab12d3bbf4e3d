// Whether a product should do the work of the row kernel after it, and in which configuration.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

/// `kernel` has the work of the steps `product` and `rows`. What lies between those may be
/// `stored`. Nothing if those are quicker apart.
std::optional<TemplateChoice> choose_whole_rows(const PipelineOptions& options,
                                                const Program& program, const ProductKernel& kernel,
                                                bool stored, const Step& product, const Step& rows);

}  // namespace ingot
