// --pooling: one embedding for each text, from a text encoder's hidden states.
#pragma once

#include "frontend/onnx/model.h"

namespace ingot::frontend {

/// The model with one output, `embedding`, whose rows have unit length. `pooling` is "mean", "cls"
/// or "last".
Model with_pooling(Model model, const std::string& pooling);

}  // namespace ingot::frontend
