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
constexpr TensorInfo Tensors[]{{"x", DType::F16, {Shape, 1}, 0, 4, nullptr, 0, 0},
                               {"ids", DType::I64, {Shape, 1}, 0, 16},
                               {"flag", DType::Bool, {Shape, 1}, 0, 2, Frozen}};
constexpr DimInfo Rows{"rows", 2};
/// Gives back its first two inputs. The first may have any length.
constexpr Variant Only{{&Rows, 1}, {Tensors, 3}, {Tensors, 2}, {}, 2};
constexpr Model Echo{"echo", "", "", "cpu", "model", {&Only, 1}, {}, {}, {}, 0, 0, "rows"};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Message message{{reinterpret_cast<const char*>(data), size}, {}};
  if (const size_t end = message.body.find('\n'); end != std::string::npos) {
    message.json_bytes = end + 1;
  }
  try {
    const InferRequest request = decode_request(Echo, message);
    for (const WantedOutput& wanted : request.outputs) {
      const size_t bytes = planned_bytes(Echo, request.plan, Tensors[wanted.index]);
      if (request.inputs[wanted.index].bytes.size() != bytes) std::abort();
    }
    encode_response("echo", request, request.inputs);
  } catch (const Failure& failure) {
    error_body(failure.message);
  }
  return 0;
}
