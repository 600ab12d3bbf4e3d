// --quantize: finds or reads the calibration, and quantises each variant with it.
#pragma once

#include "cli/driver/variants.h"

namespace ingot {

/// `wanted.quantization` is set.
void quantize_model(const ModelOptions& wanted, ModelGraphs& model);

/// Completes the provenance's reasons, if anything in the model is quantised.
void explain_float_layers(ModelGraphs& model, const PipelineOptions& options);

}  // namespace ingot
