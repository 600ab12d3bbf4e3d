// Rounds a matrix of weights to 4 bits.
#pragma once

#include "passes/quantization/quantized.h"

namespace ingot {

/// Each block of a row gets the scale and zero point that leave it the least weighted error.
/// `weights` are finite float32. The scales have the type `scale_type`.
QuantizedMatrix round_to_four_bits(const Tensor& weights, DType scale_type);

}  // namespace ingot
