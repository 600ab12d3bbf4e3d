// Decodes the tensors of an ONNX file.
#pragma once

#include "frontend/model.h"
#include "frontend/model_files.h"

namespace ingot::frontend {

/// Shares the stored bytes where their form allows it. A type that has a widened_dtype is widened.
Tensor decode_tensor(const StoredTensor& stored, ModelFiles& files);

}  // namespace ingot::frontend
