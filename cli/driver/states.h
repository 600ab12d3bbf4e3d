// The state of one graph. Mistakes throw InputError.
#pragma once

#include "cli/driver/options.h"

namespace ingot {

/// Gives each first value the type and shape of its input in `graph`.
std::vector<StatePair> state_pairs(const std::vector<StateOption>& states, const Graph& graph);

}  // namespace ingot
