// The calls into libonnx: parsing models, and the standard's own definitions of operators.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "frontend/onnx/model.h"

namespace ingot::frontend {

Model load_model(const std::filesystem::path& path);
Model parse_model_text(std::string_view text);

/// Whether both opsets hold the same version of a default-domain operator.
bool is_same_operator(const std::string& op_type, int64_t opset, int64_t other_opset);

struct ArgumentType {
  ElementType element = ElementType::Undefined;  ///< Undefined for an omitted input.
  Shape shape;                                   ///< With -1 for a size that varies.
  bool is_sequence = false;
};

/// The standard's definition of this call, if it has one.
std::optional<Function> standard_function(const ModelNode& node, int64_t opset,
                                          const std::vector<ArgumentType>& arguments);

}  // namespace ingot::frontend
