// The table of operators. Each file in ops/ supplies the rows of one family.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "frontend/importer/call.h"

namespace ingot::frontend {

inline constexpr int64_t kOldestOpset = 6;
inline constexpr int64_t kNewestOpset = 29;

struct Operator {
  /// As ModelNode::qualified_type gives it.
  std::string_view name;
  /// Null if the operator is imported from the standard's own definition by other operators.
  Outputs (*import)(const Call&) = nullptr;
  /// Its limits, for the documentation.
  std::string_view note = {};
};

using Operators = std::vector<Operator>;

Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators block_weight_operators();
Operators control_flow_operators();
Operators conversion_operators();
Operators convolution_operators();
Operators expert_operators();
Operators generator_operators();
Operators gguf_operators();
Operators grouped_attention_operators();
Operators indexing_operators();
Operators legacy_operators();
Operators linear_attention_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators position_operators();
Operators product_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

/// Null if the operator is not supported.
const Operator* find_operator(const ModelNode& node);

/// How often each operator occurs, and which are not supported.
struct OperatorCensus {
  explicit OperatorCensus(const Model& model);

  std::map<std::string, int64_t> counts;
  /// With the first node that uses each.
  std::map<std::string, const ModelNode*> unsupported;

 private:
  void visit(const Model& model, const ModelGraph& graph);
};

}  // namespace ingot::frontend
