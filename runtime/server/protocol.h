// The bodies of the Open Inference Protocol's messages, with Triton's binary tensor extension.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/plan.h"

namespace ingot::rt {

/// A compiled model has one version.
inline constexpr const char* ModelVersion = "1";

struct WantedOutput {
  size_t index = 0;
  bool binary = false;
};

struct InferRequest {
  std::optional<std::string> id;
  Plan plan;
  std::vector<Array> inputs;  ///< One for each of a variant's. Frozen ones and state may be empty.
  std::vector<WantedOutput> outputs;
  std::string sequence_id;  ///< As JSON, or empty.
  bool sequence_start = false, sequence_end = false;
};

struct Message {
  std::string body;
  std::optional<size_t> json_bytes;  ///< Set if binary tensors follow the JSON.
};

/// Checks everything against the model. Throws Failure, saying what it expected.
InferRequest decode_request(const Model& model, const Message& message);

/// `outputs` has one for each of a variant's.
Message encode_response(const std::string& name, const InferRequest& request,
                        const std::vector<Array>& outputs);

std::string server_metadata(const Model& model);
std::string model_metadata(const Model& model, const std::string& name);
std::string error_body(const std::string& message);

}  // namespace ingot::rt
