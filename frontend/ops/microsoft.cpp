// The fused layers that ONNX Runtime's optimiser writes.
#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Value plus_optional(const Call& call, Value x, size_t i) {
  return call.has_input(i) ? x + cast(call.input(i), x.dtype()) : x;
}

Outputs bias_gelu(const Call& call) { return gelu(plus_optional(call, call.input(0), 1)); }

Outputs plain_gelu(const Call& call) { return gelu(call.input(0)); }

Outputs gemm_fast_gelu(const Call& call) {
  return gelu_tanh(plus_optional(call, matmul(call.input(0), call.input(1)), 2));
}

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

Outputs gated_add(const Call& call) { return call.input(0) + call.input(1) * call.input(2); }

Outputs scaled_silu(const Call& call) {
  const Value x = widen(call.input(0)), alpha = like(x, call.real("alpha", 1));
  const Value scale = call.has_input(1) ? cast(reshape(call.input(1), {}), x.dtype()) : alpha;
  return silu(cast(x * scale, call.input(0).dtype()));
}

/// The rows of the bias repeat, each in turn or all in turn, to cover the rows of the data.
Outputs bias_softmax(const Call& call) {
  const Value x = call.input(0), bias = call.input(1);
  const int64_t columns =
      std::max<int64_t>(element_count(part(x.shape(), call.axis(x.rank(), 1))), 1);
  const int64_t rows = std::max<int64_t>(bias.node().count() / columns, 1);
  const int64_t repeats = x.node().count() / columns / rows;
  const bool is_inner = call.flag("is_inner_broadcast");
  const Value total =
      widen(reshape(x, is_inner ? Shape{rows, repeats, columns} : Shape{repeats, rows, columns})) +
      widen(unsqueeze(reshape(bias, {rows, columns}), is_inner ? 1 : 0));
  return reshape(cast(call.builder().softmax(total, {2}), x.dtype()), x.shape());
}

Value normalize_groups(const Call& call, Value x) {
  const bool is_nhwc = call.flag("channels_last", true);
  if (is_nhwc) x = channels_first(x);
  const Value normalized =
      reshape(standardize_groups(x, call.integer("groups"), call.real("epsilon", 1e-5)), x.shape());
  const auto per_channel = [&](size_t i) {
    return along(cast(call.input(i, 1), normalized.dtype()), 1, 4);
  };
  Value y = normalized * per_channel(1) + per_channel(2);
  const int64_t activation = call.integer("activation");
  require(activation == 0 || activation == 1, "'activation' must be 0 or 1");
  y = cast(activation == 1 ? silu(y) : y, call.input(0).dtype());
  return is_nhwc ? channels_last(y) : y;
}

Outputs group_norm(const Call& call) { return normalize_groups(call, call.input(0, 4)); }

Outputs skip_group_norm(const Call& call) {
  const Value x = call.input(0, 4), skip = call.input(3);
  const int channels = call.flag("channels_last", true) ? 3 : 1;
  Shape per_image{skip.dim(0), 1, 1, 1};
  per_image[channels] = skip.dim(-1);
  Value total = widen(x) + widen(skip.rank() == 2 ? reshape(skip, per_image) : skip);
  if (call.has_input(4)) total = total + along(widen(call.input(4, 1)), channels, 4);
  return {normalize_groups(call, total), cast(total, x.dtype())};
}

Outputs unfold(const Call& call) {
  const Value x = call.input(0);
  const int axis = normalize_axis(call.integer("dim", -1), x.rank());
  const int64_t size = call.integer("size"), step = call.integer("step", 1);
  require(size > 0 && size <= x.dim(axis) && step > 0, "the slices do not fit the axis");
  Shape shape = joined(x.shape(), {size});
  shape[axis] = (x.dim(axis) - size) / step + 1;
  const Coords at = variables(shape);
  Coords coords = part(at, 0, x.rank());
  coords[axis] = at[axis] * step + at.back();
  return call.builder().view(x, shape, {coords, {}});
}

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
  return {cast(normalized.values * widen(call.input(2)), dtype),
          call.builder().full(normalized.inverse_deviation.shape(), Scalar::of(total.dtype(), 0)),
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

Value add_and_activate(const Call& call, Value convolved) {
  const std::vector<double> parameters = call.reals("activation_params");
  return activate(call, plus_optional(call, convolved, 3), part(parameters, 0, 1),
                  part(parameters, 1));
}

Outputs fused_conv(const Call& call) { return add_and_activate(call, conv(call)); }

Value convolve_nhwc(const Call& call, Value weight) {
  return plus_optional(call, channels_last(convolve(call, channels_first(call.input(0)), weight)),
                       2);
}

/// Only this one of the two has its weights' channels last too.
Outputs nhwc_conv(const Call& call) { return convolve_nhwc(call, channels_first(call.input(1))); }

Outputs nhwc_fused_conv(const Call& call) {
  return add_and_activate(call, convolve_nhwc(call, call.input(1)));
}

Outputs nhwc_max_pool(const Call& call) {
  return channels_last(max_pool(call, channels_first(call.input(0))));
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
      {"com.microsoft.BiasSoftmax", bias_softmax},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", fast_gelu},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.GatedAdd", gated_add, "No `gate_weight`."},
      {"com.microsoft.Gelu", plain_gelu},
      {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
      {"com.microsoft.GroupNorm", group_norm},
      {"com.microsoft.NhwcConv", nhwc_conv},
      {"com.microsoft.NhwcFusedConv", nhwc_fused_conv},
      {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.ScaledSiLU", scaled_silu},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
      {"com.microsoft.TransposeMatMul", fused_matmul},
      {"com.microsoft.UnfoldTensor", unfold},
  };
}

}  // namespace ingot::frontend
