// Finds the range, if any, along which the server may pad requests so that they share a run.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// The model's variants are still the tops of its regions. Sets its properties.
void find_padded_dimension(ModelGraphs& model, LoadedModel& loaded, const ModelOptions& wanted);

}  // namespace ingot
