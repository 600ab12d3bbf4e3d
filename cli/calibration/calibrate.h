// Runs the float model on samples, and decides how each layer is quantised.
#pragma once

#include "cli/calibration/samples.h"
#include "passes/quantization/calibration.h"
#include "passes/rewrites/precision.h"

namespace ingot {

/// Has every layer, the `kept` ones too. Prints the error that remains.
Calibration calibrate(const Samples& samples, QuantizedType type, const NodeNames& kept);

}  // namespace ingot
