#include "frontend/importer/import.h"
#include "frontend/importer/operators.h"
#include "frontend/onnx/load.h"

namespace ingot {
namespace {

void count_weights(const frontend::ModelGraph& graph, ModelInfo& info) {
  const auto add = [&](const frontend::StoredTensor& tensor) {
    const int64_t count = element_count(tensor.shape);
    const std::optional<DType> dtype = frontend::dtype_of(tensor.type);
    const int bits = dtype ? bits_of(*dtype) : 0;
    info.parameters += count;
    info.weight_bytes += count / 8 * bits + (count % 8 * bits + 7) / 8;
  };
  for (const auto& [name, tensor] : graph.initializers) add(tensor);
  for (const frontend::ModelNode& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute->tensor) add(*attribute->tensor);
      if (attribute->graph) count_weights(*attribute->graph, info);
    }
  }
}

}  // namespace

std::string shape_text(const ValueInfo& value) {
  if (!value.shape) return "unknown";
  if (value.shape->empty()) return "scalar";
  std::vector<std::string> dims;
  for (const Dimension& dim : *value.shape) {
    dims.push_back(dim.size >= 0        ? std::to_string(dim.size)
                   : dim.symbol.empty() ? "?"
                                        : dim.symbol);
  }
  return frontend::join(dims, " x ");
}

ModelInfo inspect_model(const std::filesystem::path& path) {
  const frontend::Model model = frontend::load_model(path);
  ModelInfo info;
  info.producer = model.producer;
  info.ir_version = model.ir_version;
  info.opsets = model.opsets;
  for (const ValueInfo& input : model.graph.inputs) {
    if (!model.graph.initializers.contains(input.name)) info.inputs.push_back(input);
  }
  info.outputs = model.graph.outputs;
  info.nodes = std::ssize(model.graph.nodes);
  count_weights(model.graph, info);
  const frontend::OperatorCensus census(model);
  info.operator_counts = census.counts;
  for (const auto& [name, node] : census.unsupported) info.unsupported.push_back(name);
  return info;
}

}  // namespace ingot
