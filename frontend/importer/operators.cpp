#include "frontend/importer/operators.h"

#include <algorithm>

namespace ingot {
namespace frontend {
namespace {

Operators standard_function_operators() {
  return {{"BlackmanWindow"},
          {"CenterCropPad"},
          {"HannWindow"},
          {"NegativeLogLikelihoodLoss"},
          {"SoftmaxCrossEntropyLoss"},
          {"ai.onnx.preview.FlexAttention"}};
}

const std::map<std::string_view, Operator>& operator_table() {
  static const auto table = [] {
    std::map<std::string_view, Operator> rows;
    for (const auto family : {activation_operators,
                              arithmetic_operators,
                              attention_operators,
                              block_weight_operators,
                              control_flow_operators,
                              conversion_operators,
                              convolution_operators,
                              expert_operators,
                              generator_operators,
                              gguf_operators,
                              grouped_attention_operators,
                              indexing_operators,
                              legacy_operators,
                              linear_attention_operators,
                              microsoft_operators,
                              microsoft_attention_operators,
                              normalization_operators,
                              pooling_operators,
                              position_operators,
                              product_operators,
                              quantization_operators,
                              random_operators,
                              recurrent_operators,
                              reduction_operators,
                              resize_operators,
                              sampling_operators,
                              selection_operators,
                              sequence_operators,
                              shape_operators,
                              signal_operators,
                              standard_function_operators}) {
      for (const Operator& row : family()) rows.emplace(row.name, row);
    }
    return rows;
  }();
  return table;
}

}  // namespace

const Operator* find_operator(const ModelNode& node) {
  const auto found = operator_table().find(node.qualified_type());
  return found == operator_table().end() ? nullptr : &found->second;
}

OperatorCensus::OperatorCensus(const Model& model) {
  visit(model, model.graph);
  for (const auto& [key, function] : model.functions) visit(model, function.body);
}

void OperatorCensus::visit(const Model& model, const ModelGraph& graph) {
  for (const ModelNode& node : graph.nodes) {
    ++counts[node.qualified_type()];
    if (model.function_for(node) == nullptr && find_operator(node) == nullptr) {
      unsupported.emplace(node.qualified_type(), &node);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute->graph) visit(model, *attribute->graph);
    }
  }
}

}  // namespace frontend

std::vector<OperatorInfo> supported_operators() {
  std::vector<OperatorInfo> operators;
  for (const auto& [name, row] : frontend::operator_table()) {
    const size_t dot = name.rfind('.');
    const bool has_domain = dot != std::string_view::npos;
    operators.push_back({std::string(has_domain ? name.substr(0, dot) : frontend::kDefaultDomain),
                         std::string(has_domain ? name.substr(dot + 1) : name),
                         std::string(row.note)});
  }
  std::ranges::stable_sort(operators, {}, &OperatorInfo::domain);
  return operators;
}

}  // namespace ingot
