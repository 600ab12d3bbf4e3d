// A segmentation network's last step enlarges an image that lies channels last, for a result that
// goes line by line. Read directly, each element would take four loads of its own.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// If one of the last groups blends lines that were widened before, stores those.
void store_widened_lines(Lowering& lowering, NodeId anchor);

}  // namespace ingot
