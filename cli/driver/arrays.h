// Between the compiler's tensors and the runtime's arrays.
#pragma once

#include <string>

#include "ir/graph/tensor.h"
#include "runtime/host/array.h"

namespace ingot {

Tensor to_tensor(rt::Array array);
rt::Array to_array(const Tensor& tensor, const std::string& name);

}  // namespace ingot
