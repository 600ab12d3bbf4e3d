// The bodies of the Open Inference Protocol's messages, with Triton's binary tensor extension.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/host/array.h"
#include "runtime/model.h"

namespace ingot::rt {

/// A compiled model has one version.
inline constexpr const char* ModelVersion = "1";

struct WantedOutput {
  size_t index = 0;
  bool binary = false;
};

struct InferRequest {
  std::optional<std::string> id;
  std::vector<Array> inputs;  ///< One for each of Model::inputs; a frozen one may be empty.
  std::vector<WantedOutput> outputs;
};

struct Message {
  std::string body;
  std::optional<size_t> json_bytes;  ///< Set if binary tensors follow the JSON.
};

/// Checks everything against the model. Throws Failure, saying what it expected.
InferRequest decode_request(const Model& model, const Message& message);

/// `outputs` holds the bytes for each of request.outputs.
Message encode_response(const Model& model, const std::string& name, const InferRequest& request,
                        std::vector<std::string> outputs);

std::string server_metadata(const Model& model);
std::string model_metadata(const Model& model, const std::string& name);
std::string error_body(const std::string& message);

}  // namespace ingot::rt
