// Overlapping windows read each element of an image many times. Where computing it, or choosing
// among a Concat's parts, would take longer than their own arithmetic, the image is stored first.
#pragma once

#include "passes/lowering/lowering.h"

namespace ingot {

/// `anchor` is that of a Rows group.
void store_costly_image(Lowering& lowering, const Node& anchor);

}  // namespace ingot
