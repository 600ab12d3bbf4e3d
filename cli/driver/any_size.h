// Looks for a --dim whose rows are independent, so that a run can be padded and split along it.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// Sets the row dimension and its axes, or else the obstacle. Throws InputError if --any-size names
/// one that cannot be proved.
void find_row_dimension(ModelGraphs& graphs, LoadedModel& model, const ModelOptions& wanted);

}  // namespace ingot
