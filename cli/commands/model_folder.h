// The flags that a model's folder, or --pooling, makes needless.
#pragma once

#include "cli/commands/commands.h"

namespace ingot {

/// If the model's path is a folder as optimum or onnxruntime-genai writes it, fills in what no flag
/// gave, and says so. A text encoder with --pooling gets ranges of sizes even without a folder.
void complete_arguments(ModelArguments& arguments);

}  // namespace ingot
