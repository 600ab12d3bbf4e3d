// Decodes the tensors of an ONNX file.
#pragma once

#include "frontend/onnx/model.h"
#include "frontend/onnx/model_files.h"

namespace ingot::frontend {

/// Shares the stored bytes where their form allows it.
Tensor decode_tensor(const StoredTensor& stored, ModelFiles& files);

}  // namespace ingot::frontend
