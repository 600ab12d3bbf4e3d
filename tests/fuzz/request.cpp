// Any bytes as a request, whose JSON ends at the first newline: the decoder gives inputs of the
// right sizes or Failure.
#include <cstdlib>

#include "runtime/host/text.h"
#include "runtime/server/protocol.h"

namespace {

using ingot::DType;
using namespace ingot::rt;

constexpr int64_t Shape[]{2};
constexpr unsigned char Frozen[2]{1, 0};
constexpr TensorInfo Tensors[]{{"x", DType::F16, {Shape, 1}, 0, 4},
                               {"ids", DType::I64, {Shape, 1}, 0, 16},
                               {"flag", DType::Bool, {Shape, 1}, 0, 2, Frozen}};
/// Gives back its first two inputs.
constexpr Model Echo{"echo", "", "", "cpu", "model", {Tensors, 3}, {Tensors, 2}, {}, {}, 0, 0};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Message message{{reinterpret_cast<const char*>(data), size}, {}};
  if (const size_t end = message.body.find('\n'); end != std::string::npos) {
    message.json_bytes = end + 1;
  }
  try {
    const InferRequest request = decode_request(Echo, message);
    std::vector<std::string> outputs;
    for (const WantedOutput& wanted : request.outputs) {
      outputs.push_back(request.inputs[wanted.index].bytes);
      if (outputs.back().size() != Tensors[wanted.index].bytes) std::abort();
    }
    encode_response(Echo, "echo", request, outputs);
  } catch (const Failure& failure) {
    error_body(failure.message);
  }
  return 0;
}
