// Decodes the tensors of an ONNX file.
#pragma once

#include "frontend/model.h"
#include "frontend/model_files.h"

namespace ingot::frontend {

/// Shares the stored bytes where their form allows it.
Tensor decode_tensor(const StoredTensor& stored, ModelFiles& files);

}  // namespace ingot::frontend
