// ONNX Runtime's quantised layers. Each is its float layer on dequantised operands, whose products
// a later pass takes in integers.
#include "frontend/ops/quantization.h"

namespace ingot::frontend {
namespace {

Operand optional_input(const Call& call, size_t i) {
  return call.has_input(i) ? call.operand(i) : Operand();
}

/// Input i. The scale and zero point are for the whole of it, or for its last axis and, if it has
/// three axes, its first.
Operand dequantized(const Call& call, size_t i, size_t scale, size_t zero_point) {
  if (!call.has_input(i)) {
    call.ignore_inputs({scale, zero_point});
    return {};
  }
  Value x = cast(call.input(i), DType::F32);
  const auto parameter = [&](size_t input) {
    const Value given = cast(call.input(input), DType::F32);
    if (given.node().count() == 1) return reshape(given, {});
    if (x.rank() != 3) return given;
    return given.rank() == 1 ? along(given, 0, 3) : unsqueeze(given, 1);
  };
  if (call.has_input(zero_point)) x = x - parameter(zero_point);
  return cast(x * parameter(scale), call.input(scale).dtype());
}

/// The operator `domain`.`type` with this node's attributes and outputs.
Outputs import_as(const Call& call, std::string_view domain, std::string_view type,
                  std::vector<Operand> operands) {
  ModelNode plain;
  plain.domain = domain;
  plain.op_type = type;
  return find_operator(plain)->import(call.renumbered(std::move(operands)));
}

Outputs attention(const Call& call) {
  return import_as(call, "com.microsoft", "Attention",
                   {dequantized(call, 0, 3, 6), dequantized(call, 1, 4, 7), call.input(2),
                    optional_input(call, 5), optional_input(call, 8)});
}

Outputs embed_layer_norm(const Call& call) {
  std::vector<Operand> operands{call.input(0), optional_input(call, 1)};
  for (size_t i = 2; i <= 6; ++i) operands.push_back(dequantized(call, i, i + 6, i + 11));
  operands.push_back(optional_input(call, 7));
  return import_as(call, "com.microsoft", "EmbedLayerNormalization", std::move(operands));
}

/// The LSTM knows this node by its type, and quantises the hidden state at each step.
Outputs lstm(const Call& call) {
  std::vector<Operand> operands{on_dynamic_grid(call.input(0, 3)),
                                swap_last_axes(dequantized(call, 1, 8, 9).tensor()),
                                swap_last_axes(dequantized(call, 2, 10, 11).tensor())};
  for (size_t i = 3; i <= 7; ++i) operands.push_back(optional_input(call, i));
  return import_as(call, kDefaultDomain, "LSTM", std::move(operands));
}

}  // namespace

Operators quantized_layer_operators() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM", lstm},
      {"com.microsoft.QAttention", attention},
      {"com.microsoft.QEmbedLayerNormalization", embed_layer_norm},
  };
}

}  // namespace ingot::frontend
