// Decides systems of linear inequalities between indices.
#pragma once

#include <vector>

#include "ir/index/index.h"

namespace ingot {

/// False only if no values of the variables make every index zero or more.
bool may_all_hold(const std::vector<Index>& not_negative);

}  // namespace ingot
