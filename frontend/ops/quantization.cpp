// Quantised operators. Integer products are taken in int32.
#include "frontend/ops/quantization.h"

#include <algorithm>
#include <cmath>

#include "frontend/ops/block_weights.h"

namespace ingot::frontend {
namespace {

/// Spreads a scale or zero point, given for the tensor, for an axis or for blocks, over x.
Value spread(const Call& call, Value parameter, Value x) {
  const int64_t block = call.integer("block_size", 0);
  call.ignore({"axis"});  // A single value needs none.
  if (parameter.node().count() == 1) return reshape(parameter, {});
  const int axis = call.axis(x.rank(), 1);
  if (block > 0) return repeat_blocks(parameter, x.shape(), axis, block);
  require(parameter.shape() == Shape{x.dim(axis)}, "the scale and zero point need ", x.dim(axis),
          " values, one for each element of axis ", axis);
  return along(parameter, axis, x.rank());
}

/// Rounds, shifts and saturates.
Value to_grid(Value scaled, Value zero_point) {
  const DType dtype = zero_point.dtype();
  require(!has_fractions(dtype) && dtype != DType::Bool, "it cannot quantise to ", dtype);
  const double levels = std::ldexp(1, bits_of(dtype));
  const double lowest = is_unsigned(dtype) ? 0 : -levels / 2;
  const Value shifted = round(scaled) + cast(zero_point, scaled.dtype());
  if (is_byte(dtype) && shifted.dtype() == DType::F32)
    return shifted.builder->quantize(shifted, dtype);
  return cast(clamp(shifted, lowest, lowest + levels - 1), dtype);
}

Value as_float(Value x) { return cast(ordinary(x), DType::F32); }

Outputs quantize_linear(const Call& call) {
  const Value x = call.input(0);
  const Value scale = spread(call, ordinary(call.input(1)), x);
  const DType precision = compute_type(call.dtype("precision", scale.dtype()));
  const Value scaled = cast(x, precision) / cast(scale, precision);
  const DType dtype =
      call.dtype("output_dtype", call.has_input(2) ? call.input(2).dtype() : DType::U8);
  require(!call.has_input(2) || call.input(2).dtype() == dtype,
          "'output_dtype' is not the type of its zero point");
  call.ignore({"saturate"});  // Integers always do.
  const Value zero_point = call.has_input(2) ? spread(call, call.input(2), x)
                                             : call.builder().full({}, Scalar::of(dtype, 0));
  if (!is_minifloat(dtype)) return to_grid(scaled, zero_point);
  return convert(call, as_float(scaled) + as_float(zero_point), dtype);
}

Outputs dequantize_linear(const Call& call) {
  const Value x = call.input(0);
  Value real = as_float(x);
  if (call.has_input(2)) real = real - spread(call, as_float(call.input(2)), x);
  const Value scale = ordinary(call.input(1));
  return cast(real * spread(call, cast(scale, DType::F32), x),
              call.dtype("output_dtype", scale.dtype()));
}

/// Model Optimizer's float8 pair. Files declare the tensor between them as uint8.
Outputs float8_quantize_linear(const Call& call) {
  const Value x = call.input(0);
  const Value scale = spread(call, as_float(call.input(1)), x);
  return call.builder().quantize(as_float(x) / scale, DType::F8E4M3FN);
}

struct Quantized {
  Value values, scale, zero_point;
};

Quantized quantize_dynamically(Value x) {
  const Integers axes = range(0, x.rank());
  const Value low = min(x.builder->reduce(ScalarOp::Min, x, axes, false), 0.0);
  const Value high = max(x.builder->reduce(ScalarOp::Max, x, axes, false), 0.0);
  const Value scale = select(low < high, (high - low) / 255.0, 1.0);
  const Value zero_point = x.builder->quantize(cast(-low / scale, DType::F32), DType::U8);
  return {to_grid(x / scale, zero_point), scale, zero_point};
}

Outputs dynamic_quantize_linear(const Call& call) {
  const Quantized result = quantize_dynamically(call.input(0));
  return {result.values, result.scale, result.zero_point};
}

/// Input i, given for the whole tensor or along one axis of an operand of this rank.
Value parameter(const Call& call, size_t i, int axis, int rank) {
  const Value given = call.input(i);
  if (given.node().count() == 1) return reshape(given, {});
  return given.rank() == 1 ? along(given, axis, rank) : given;
}

/// Input i less its zero point.
Value centred(const Call& call, size_t i, size_t zero_point, int axis) {
  const Value x = cast(call.input(i), DType::I32);
  if (!call.has_input(zero_point)) return x;
  return x - cast(parameter(call, zero_point, axis, x.rank()), DType::I32);
}

Value scale_of(const Call& call, size_t i, int axis, int rank) {
  return cast(parameter(call, i, axis, rank), DType::F32);
}

Outputs matmul_integer(const Call& call) {
  return matmul(centred(call, 0, 2, -2), centred(call, 1, 3, -1));
}

Outputs conv_integer(const Call& call) {
  return convolve(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0));
}

/// The inputs are a, its scale and zero point, the same for b, and the result's scale and zero
/// point.
Value requantize(const Call& call, Value total, int a_axis, int b_axis) {
  const int rank = total.rank();
  const Value scale = scale_of(call, 1, a_axis, rank) * scale_of(call, 4, b_axis, rank) /
                      scale_of(call, 6, a_axis, rank);
  return to_grid(cast(total, DType::F32) * scale, parameter(call, 7, a_axis, rank));
}

Outputs qlinear_matmul(const Call& call) {
  return requantize(call, matmul(centred(call, 0, 2, -2), centred(call, 3, 5, -1)), -2, -1);
}

Outputs qlinear_conv(const Call& call) {
  const int channels = call.flag("channels_last") ? -1 : 1;  // ONNX Runtime's version has this.
  const Value x = call.builder().move_axis(centred(call, 0, 2, channels), channels, 1);
  Value total = convolve(call, x, centred(call, 3, 5, 0));
  if (call.has_input(8)) total = total + along(call.input(8), 1, total.rank());
  return call.builder().move_axis(requantize(call, total, 1, 1), 1, channels);
}

// ONNX Runtime's quantiser writes the operators below.

/// Input i, with its scale and zero point in the next two inputs.
Value real_input(const Call& call, size_t i) {
  return cast(centred(call, i, i + 2, 0), DType::F32) * reshape(call.input(i + 1), {});
}

/// Quantises with the scale in input i and the zero point after it.
Value quantized_result(const Call& call, Value y, size_t i, DType dtype) {
  const Value zero_point = call.has_input(i + 1) ? reshape(call.input(i + 1), {})
                                                 : call.builder().full({}, Scalar::of(dtype, 0));
  return to_grid(y / reshape(call.input(i), {}), zero_point);
}

template <ScalarOp op>
Outputs qlinear_binary(const Call& call) {
  const Value y = map(op, real_input(call, 0), real_input(call, 3));
  return quantized_result(call, y, 6, call.input(0).dtype());
}

Outputs qlinear_sigmoid(const Call& call) {
  return quantized_result(call, sigmoid(real_input(call, 0)), 3, call.input(0).dtype());
}

Outputs qlinear_leaky_relu(const Call& call) {
  const Value x = real_input(call, 0);
  const Value y = select(x < 0.0, x * call.real("alpha", 0.01), x);
  return quantized_result(call, y, 3, call.input(0).dtype());
}

Outputs qlinear_global_average_pool(const Call& call) {
  const Value x = real_input(call, 0);
  const Integers axes = call.flag("channels_last") ? range(1, x.rank() - 1) : range(2, x.rank());
  return quantized_result(call, mean(x, axes, true), 3, call.input(0).dtype());
}

Outputs qlinear_average_pool(const Call& call) {
  Builder& builder = call.builder();
  const int channels = call.flag("channels_last") ? -1 : 1;
  const Value y = average_pool(call, builder.move_axis(real_input(call, 0), channels, 1));
  return quantized_result(call, builder.move_axis(y, 1, channels), 3, call.input(0).dtype());
}

Outputs qlinear_reduce_mean(const Call& call) {
  const Value x = real_input(call, 0);
  const Integers axes = normalize_axes(call.integers("axes"), x.rank());
  const Value y = mean(x, axes.empty() ? range(0, x.rank()) : axes, call.flag("keepdims", true));
  return quantized_result(call, y, 3, call.input(0).dtype());
}

Outputs qlinear_softmax(const Call& call) {
  const Value x = real_input(call, 0);
  const bool spans_axes = call.integer("opset") < 13;
  const int axis = call.axis(x.rank(), spans_axes ? 1 : -1);
  const Value y = call.builder().softmax(x, range(axis, spans_axes ? x.rank() : axis + 1));
  return quantized_result(call, y, 3, call.input(0).dtype());
}

Outputs qlinear_where(const Call& call) {
  const Value y = select(call.input(0), real_input(call, 1), real_input(call, 4));
  return quantized_result(call, y, 7, call.input(1).dtype());
}

Outputs qlinear_concat(const Call& call) {
  std::vector<Value> parts{real_input(call, 2)};
  for (size_t i = 5; i < call.input_count(); i += 3) parts.push_back(real_input(call, i));
  const Value y = call.builder().concat(parts, call.integer("axis"));
  return quantized_result(call, y, 0, call.input(2).dtype());
}

Outputs qgemm(const Call& call) {
  const Value a = centred(call, 0, 2, 0);
  const Value b = centred(call, 3, 5, call.flag("transB") ? 0 : 1);
  Value total = matmul(call.flag("transA") ? swap_last_axes(a) : a,
                       call.flag("transB") ? swap_last_axes(b) : b);
  if (call.has_input(6)) total = total + call.input(6);
  const Value scale = scale_of(call, 1, 0, 2) * scale_of(call, 4, 1, 2) * call.real("alpha", 1);
  const Value y = cast(total, DType::F32) * scale;
  return call.has_input(7) ? quantized_result(call, y, 7, call.input(0).dtype()) : y;
}

Value scale_and_add_bias(const Call& call, Value total, Value scale, size_t bias) {
  const Value y = cast(total, DType::F32) * scale;
  return call.has_input(bias) ? y + cast(call.input(bias), DType::F32) : y;
}

Outputs matmul_integer_to_float(const Call& call) {
  const Value total = matmul(centred(call, 0, 4, -2), centred(call, 1, 5, -1));
  const Value scale = scale_of(call, 2, -2, total.rank()) * scale_of(call, 3, -1, total.rank());
  return cast(scale_and_add_bias(call, total, scale, 6), call.input(2).dtype());
}

Outputs dynamic_quantize_matmul(const Call& call) {
  const Quantized a = quantize_dynamically(call.input(0));
  const Value total =
      matmul(cast(a.values, DType::I32) - cast(a.zero_point, DType::I32), centred(call, 1, 3, -1));
  return scale_and_add_bias(call, total, a.scale * scale_of(call, 2, -1, total.rank()), 4);
}

}  // namespace

Value on_dynamic_grid(Value x) {
  const Quantized grid = quantize_dynamically(x);
  return (cast(grid.values, x.dtype()) - cast(grid.zero_point, x.dtype())) * grid.scale;
}

Operators quantization_operators() {
  const Operators own{
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulInteger16", matmul_integer},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear_binary<ScalarOp::Add>},
      {"com.microsoft.QLinearAveragePool", qlinear_average_pool},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearConv", qlinear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", qlinear_leaky_relu},
      {"com.microsoft.QLinearMul", qlinear_binary<ScalarOp::Mul>},
      {"com.microsoft.QLinearReduceMean", qlinear_reduce_mean},
      {"com.microsoft.QLinearSigmoid", qlinear_sigmoid},
      {"com.microsoft.QLinearSoftmax", qlinear_softmax},
      {"com.microsoft.QLinearWhere", qlinear_where},
      {"com.microsoft.QuantizeLinear", quantize_linear},
      {"trt.TRT_FP8DequantizeLinear", dequantize_linear},
      {"trt.TRT_FP8QuantizeLinear", float8_quantize_linear},
  };
  return joined(own, quantized_layer_operators());
}

}  // namespace ingot::frontend
