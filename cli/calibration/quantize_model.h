// --quantize: finds or reads the calibration, and quantises each variant with it.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// `wanted.quantization` is set.
void quantize_model(const ModelOptions& wanted, ModelGraphs& model);

}  // namespace ingot
