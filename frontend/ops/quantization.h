// What the quantised operators share with the layers that are built on them.
#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

/// `x` on the uint8 grid that DynamicQuantizeLinear picks for it, as floats again.
Value on_dynamic_grid(Value x);

/// Part of quantization_operators().
Operators quantized_layer_operators();

}  // namespace ingot::frontend
