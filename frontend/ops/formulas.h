// The vocabulary that the operator families share, so that each operator reads like its formula.
#pragma once

#include "frontend/importer/operators.h"

namespace ingot::frontend {

/// Bounds paddings, strides and the like, so that arithmetic on them cannot overflow.
inline constexpr int64_t kMaxExtent = int64_t{1} << 30;

inline Value map(ScalarOp op, Value x) { return x.builder->map(op, {x}); }
inline Value map(ScalarOp op, Value a, Value b) { return a.builder->map(op, {a, b}); }
inline Value like(Value other, double value) { return other.builder->like(other, value); }

inline Value abs(Value x) { return map(ScalarOp::Abs, x); }
inline Value exp(Value x) { return map(ScalarOp::Exp, x); }
inline Value log(Value x) { return map(ScalarOp::Log, x); }
inline Value sqrt(Value x) { return map(ScalarOp::Sqrt, x); }
inline Value tanh(Value x) { return map(ScalarOp::Tanh, x); }
inline Value sigmoid(Value x) { return map(ScalarOp::Sigmoid, x); }
inline Value silu(Value x) { return x * sigmoid(x); }
inline Value floor(Value x) { return map(ScalarOp::Floor, x); }
inline Value round(Value x) { return map(ScalarOp::Round, x); }
inline Value max(Value a, Value b) { return map(ScalarOp::Max, a, b); }
inline Value min(Value a, Value b) { return map(ScalarOp::Min, a, b); }
inline Value max(Value a, double b) { return max(a, like(a, b)); }
inline Value min(Value a, double b) { return min(a, like(a, b)); }
inline Value clamp(Value x, double low, double high) { return min(max(x, low), high); }

inline Value equal(Value a, Value b) { return map(ScalarOp::Equal, a, b); }
inline Value equal(Value a, double b) { return equal(a, like(a, b)); }
inline Value operator<(Value a, Value b) { return map(ScalarOp::Less, a, b); }
inline Value operator<=(Value a, Value b) { return map(ScalarOp::LessEqual, a, b); }
inline Value operator<(Value a, double b) { return a < like(a, b); }
inline Value operator<=(Value a, double b) { return a <= like(a, b); }
inline Value operator>(Value a, double b) { return like(a, b) < a; }
inline Value operator>=(Value a, double b) { return like(a, b) <= a; }
inline Value operator&(Value a, Value b) { return map(ScalarOp::And, a, b); }
inline Value operator|(Value a, Value b) { return map(ScalarOp::Or, a, b); }
inline Value operator~(Value a) { return map(ScalarOp::Not, a); }
inline Value select(Value when, Value yes, Value no) { return when.builder->select(when, yes, no); }
inline Value select(Value when, Value yes, double no) { return select(when, yes, like(yes, no)); }

inline Value cast(Value x, DType dtype) { return x.builder->cast(x, dtype); }
/// 16-bit floats become float32.
inline Value widen(Value x) { return cast(x, compute_type(x.dtype())); }
/// Like widen, and integers become float64.
inline Value as_real(Value x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::F64); }
inline Value reshape(Value x, const Shape& shape) { return x.builder->reshape(x, shape); }
inline Value transpose(Value x, const Integers& order) { return x.builder->transpose(x, order); }
inline Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1) {
  return x.builder->slice(x, axis, start, count, step);
}
inline Value matmul(Value a, Value b) { return a.builder->matmul(a, b); }

/// For a positive divisor.
inline int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The elements from `begin` up to `end`, or to the last.
template <typename T>
std::vector<T> part(const std::vector<T>& all, size_t begin, size_t end = SIZE_MAX) {
  end = std::min(end, all.size());
  return {all.begin() + static_cast<int64_t>(std::min(begin, end)),
          all.begin() + static_cast<int64_t>(end)};
}

/// begin, begin + 1, ... up to `end`.
Integers range(int64_t begin, int64_t end);
/// In [0, rank), in the given order. Refuses a repeated axis.
Integers normalize_axes(const Integers& axes, int rank);

Value integer_constant(Builder& builder, const Integers& values);
/// 0, 1, ... count - 1.
Value arange(Builder& builder, DType dtype, int64_t count);
/// Reshapes a vector or a scalar so that it broadcasts along one axis of a tensor of this rank.
Value along(Value vector, int axis, int rank);
/// Bool: where all the guards, which are over variables(shape), hold.
Value mask(Builder& builder, const Shape& shape, std::vector<Guard> guards);
/// The element `position` of an axis, without that axis.
Value pick(Value x, int64_t axis, int64_t position);
Value unsqueeze(Value x, int64_t axis);
Value stack(const std::vector<Value>& parts, int64_t axis);
std::vector<Value> split_axis(Value x, int axis, const Integers& sizes);
Value flip(Value x, int64_t axis);
Value swap_last_axes(Value x);
/// Pads one axis.
Value pad_axis(Value x, int axis, int64_t before, int64_t after, double fill);
/// numpy.take_along_axis.
Value take_along(Value data, Value indices, int axis);

Value sum(Value x, const Integers& axes, bool keep_dims);
Value mean(Value x, const Integers& axes, bool keep_dims);

/// Normalised values and their statistics, all in the compute type.
struct Normalized {
  Value values;
  Value mean;
  Value inverse_deviation;
};
Normalized standardize(Value x, const Integers& axes, double epsilon);
/// Divides by the root mean square. The mean is left unset.
Normalized normalize_rms(Value x, const Integers& axes, double epsilon);

/// Minifloats become float32, which any cast can start from.
Value ordinary(Value x);
/// ONNX's Cast, narrow types included. Reads the attributes "saturate" and "round_mode".
Value convert(const Call& call, Value x, DType dtype);

Value gelu(Value x);
Value gelu_tanh(Value x);
Value softplus(Value x);
/// An activation named in an attribute, which takes the parameters that it needs from the front of
/// each list, or else uses its defaults.
using Activation = std::function<Value(Value)>;
Activation named_activation(std::string name, std::vector<double>& alphas,
                            std::vector<double>& betas);

/// Reads the attributes of Conv, and adds no bias.
Value convolve(const Call& call, Value x, Value weight);
/// Reads the attributes of AveragePool.
Value average_pool(const Call& call, Value x);
/// Reads the attributes of MaxPool, and gives no positions.
Value max_pool(const Call& call, Value x);
/// From [batch, ..., channels] to [batch, channels, ...], and back.
inline Value channels_first(Value x) { return x.builder->move_axis(x, -1, 1); }
inline Value channels_last(Value x) { return x.builder->move_axis(x, 1, -1); }
/// The statistics are those of each group of channels. The result is [batch, groups, channels,
/// ...].
Value standardize_groups(Value x, int64_t groups, double epsilon);
/// Conv and Gemm, which other operators extend.
Value conv(const Call& call);
Value gemm(const Call& call);

}  // namespace ingot::frontend
