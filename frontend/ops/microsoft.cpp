// The fused layers that ONNX Runtime's optimiser writes.
#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Value plus_optional(const Call& call, Value x, size_t i) {
  return call.has_input(i) ? x + cast(call.input(i), x.dtype()) : x;
}

Outputs bias_gelu(const Call& call) { return gelu(plus_optional(call, call.input(0), 1)); }

Outputs fast_gelu(const Call& call) { return gelu_tanh(plus_optional(call, call.input(0), 1)); }

Outputs quick_gelu(const Call& call) {
  const Value x = widen(call.input(0));
  return cast(x * sigmoid(x * call.real("alpha", 1.702)), call.input(0).dtype());
}

Outputs bias_split_gelu(const Call& call) {
  const Value x = call.input(0) + call.input(1);
  const int64_t half = x.dim(-1) / 2;
  return slice(x, -1, 0, half) * gelu(slice(x, -1, half, half));
}

Outputs bias_add(const Call& call) { return call.input(0) + call.input(1) + call.input(2); }

double epsilon(const Call& call) { return call.real("epsilon", 1e-12); }

Outputs skip_layer_norm(const Call& call) {
  const DType dtype = call.input(0).dtype();
  const Value total = plus_optional(call, widen(call.input(0)) + widen(call.input(1)), 4);
  const Normalized normalized = standardize(total, {-1}, epsilon(call));
  const Value y = plus_optional(call, normalized.values * widen(call.input(2)), 3);
  return {cast(y, dtype), normalized.mean, normalized.inverse_deviation, cast(total, dtype)};
}

Outputs skip_rms_norm(const Call& call) {
  const DType dtype = call.input(0).dtype();
  const Value total = plus_optional(call, widen(call.input(0)) + widen(call.input(1)), 3);
  const Normalized normalized = normalize_rms(total, {-1}, epsilon(call));
  return {cast(normalized.values * widen(call.input(2)), dtype), Operand(),
          normalized.inverse_deviation, cast(total, dtype)};
}

Outputs embed_layer_norm(const Call& call) {
  Builder& builder = call.builder();
  const Value ids = call.input(0, 2);
  const auto embed = [&](size_t table, Value rows) {
    return widen(builder.take(call.input(table, 2), rows, 0));
  };
  const Value positions =
      call.has_input(8) ? call.input(8) : arange(builder, DType::I32, ids.dim(1));
  Value total = embed(2, ids) + embed(3, positions);
  if (call.has_input(1)) total = total + embed(4, call.input(1));
  call.ignore({"mask_index_type"});  // It serves shape inference.
  const Value y = standardize(total, {-1}, epsilon(call)).values * widen(call.input(5));
  const Value lengths = call.has_input(7) ? sum(call.input(7, 2), {1}, false)
                                          : builder.full({ids.dim(0)}, Scalar::of(DType::I32, 0));
  const DType dtype = call.input(2).dtype();
  return {cast(plus_optional(call, y, 6), dtype), lengths, cast(total, dtype)};
}

Value activate(const Call& call, Value x, std::vector<double> alphas, std::vector<double> betas) {
  const std::string name = call.text("activation", "");
  return name.empty() ? x : named_activation(name, alphas, betas)(x);
}

Outputs fused_conv(const Call& call) {
  const std::vector<double> parameters = call.reals("activation_params");
  return activate(call, plus_optional(call, conv(call), 3), part(parameters, 0, 1),
                  part(parameters, 1));
}

Outputs fused_gemm(const Call& call) {
  call.ignore({"activation_gamma"});  // No activation that is supported has a third parameter.
  return activate(call, gemm(call), call.reals("activation_alpha"), call.reals("activation_beta"));
}

Outputs fused_matmul(const Call& call) {
  const auto operand = [&](size_t i, const std::string& letter) {
    Value x = call.input(i);
    if (call.flag("transBatch" + letter)) x = call.builder().move_axis(x, 0, -2);
    return call.flag("trans" + letter) && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  const Value y = matmul(operand(0, "A"), operand(1, "B"));
  return cast(widen(y) * call.real("alpha", 1), y.dtype());
}

}  // namespace

Operators microsoft_operators() {
  return {
      {"com.microsoft.BiasAdd", bias_add},
      {"com.microsoft.BiasGelu", bias_gelu},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", fast_gelu},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.Gelu", bias_gelu},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
  };
}

}  // namespace ingot::frontend
