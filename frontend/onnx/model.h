// An ONNX model as plain structs, so that few files need protobuf's slow headers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frontend/importer/import.h"
#include "frontend/onnx/element_type.h"

namespace onnx {
class AttributeProto;
class TensorProto;
}  // namespace onnx

namespace ingot::frontend {

inline constexpr std::string_view kDefaultDomain = "ai.onnx";

using Opsets = std::map<std::string, int64_t>;

/// A tensor in the file, not yet decoded.
struct StoredTensor {
  ElementType type = ElementType::Undefined;
  Shape shape;
  std::shared_ptr<const onnx::TensorProto> proto;
  /// Set for a sparse tensor, whose values `proto` then holds.
  std::shared_ptr<const StoredTensor> sparse_indices;
};

struct ModelGraph;

struct Attribute {
  /// Inside a function: the caller's attribute that supplies the value.
  std::string reference;
  /// A single value is a list of one.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const ModelGraph> graph;
  std::shared_ptr<const onnx::AttributeProto> proto;
};

using Attributes = std::map<std::string, std::shared_ptr<const Attribute>, std::less<>>;

struct ModelNode {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  /// An empty name is an omitted optional value.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;

  /// "Conv" or "com.microsoft.Attention".
  std::string qualified_type() const {
    return domain == kDefaultDomain ? op_type : domain + "." + op_type;
  }
};

struct ModelGraph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, StoredTensor> initializers;
  std::vector<ModelNode> nodes;
};

struct Function {
  ModelGraph body;
  Attributes defaults;
  Opsets opsets;
};

struct Model {
  std::string producer;
  int64_t ir_version = 0;
  Opsets opsets;
  ModelGraph graph;
  /// By domain, name and overload.
  std::map<std::vector<std::string>, Function> functions;

  const Function* function_for(const ModelNode& node) const {
    const auto found = functions.find({node.domain, node.op_type, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }
};

}  // namespace ingot::frontend
