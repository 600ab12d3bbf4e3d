#include "cli/driver/arrays.h"

namespace ingot {

Tensor to_tensor(rt::Array array) {
  Tensor tensor = Tensor::zeros(array.dtype, std::move(array.shape));
  array.bytes.copy(reinterpret_cast<char*>(tensor.mutable_data()), tensor.byte_size());
  return tensor;
}

rt::Array to_array(const Tensor& tensor, const std::string& name) {
  const auto* bytes = reinterpret_cast<const char*>(tensor.data());
  return {name, tensor.dtype, tensor.shape, std::string(bytes, bytes + tensor.byte_size())};
}

}  // namespace ingot
