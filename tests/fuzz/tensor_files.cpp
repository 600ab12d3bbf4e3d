// Any bytes as a tensor file: each reader gives consistent arrays or Failure.
#include <cstdlib>

#include "runtime/host/tensor_formats.h"
#include "runtime/host/text.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot::rt;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const auto attempt = [](auto read) {
    std::vector<Array> arrays;
    try {
      arrays = read();
    } catch (const Failure&) {
      return;
    }
    for (const Array& array : arrays) {
      if (byte_count(array.dtype, array.shape) != array.bytes.size()) std::abort();
    }
  };
  attempt([&] { return std::vector{decode_npy(bytes)}; });
  attempt([&] { return decode_npz(bytes); });
  attempt([&] { return std::vector{decode_tensor_proto(bytes)}; });
  return 0;
}
