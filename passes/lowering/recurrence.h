// Recurrent layers as one kernel.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// `operands` are the places of the loop's inputs; the carried ones are updated there. Returns
/// false, having added nothing, if the loop is of another kind.
bool lower_recurrence(Lowering& outer, const Group& group, const std::vector<Storage>& operands);

}  // namespace ingot
