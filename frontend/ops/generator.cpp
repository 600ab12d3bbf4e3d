// Operators that make tensors from attributes and shapes.
#include <algorithm>
#include <cmath>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Outputs constant(const Call& call) {
  Builder& builder = call.builder();
  if (call.has("value")) return {call.tensor("value")};
  if (call.has("sparse_value")) return {call.tensor("sparse_value")};
  if (call.has("value_int"))
    return reshape(integer_constant(builder, {call.integer("value_int")}), {});
  if (call.has("value_ints")) return integer_constant(builder, call.integers("value_ints"));
  if (call.has("value_float")) {
    return builder.full({}, Scalar::of(DType::F32, call.real("value_float", 0)));
  }
  require(call.has("value_floats"), "it has no numeric value; strings are not supported");
  const std::vector<double> values = call.reals("value_floats");
  return builder.constant(Tensor::of_doubles(DType::F32, {std::ssize(values)}, values));
}

Outputs constant_of_shape(const Call& call) {
  const Shape shape = call.known_integers(0, "its shape");
  if (!call.has("value")) return call.builder().full(shape, Scalar::of(DType::F32, 0));
  const Value value = reshape(call.tensor("value").tensor(), {});
  return call.builder().full(shape, call.known(value, "its value").at(0));
}

Outputs shape_of(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  return integer_constant(call.builder(), part(shape, bound(call.integer("start", 0)),
                                               bound(call.integer("end", rank))));
}

Outputs size(const Call& call) {
  return call.builder().full({}, Scalar::of_integer(DType::I64, call.input(0).node().count()));
}

double range_length(const Call& call) {
  const double step = call.known_real(2, "its step");
  require(step != 0, "its step is 0");
  if (is_float(call.input(0).dtype()))
    return std::ceil((call.known_real(1, "its limit") - call.known_real(0, "its start")) / step);
  // A double cannot tell large integers apart, such as times in nanoseconds.
  const __int128 span =
      __int128{call.known_integer(1, "its limit")} - call.known_integer(0, "its start");
  const __int128 whole_step = call.known_integer(2, "its step");
  const __int128 length = (span + whole_step - (step > 0 ? 1 : -1)) / whole_step;
  return static_cast<double>(length);
}

Outputs import_range(const Call& call) {
  call.ignore({"stash_type"});  // 16-bit floats always count in float32.
  const Value start = reshape(widen(call.input(0)), {});
  const Value step = reshape(widen(call.input(2)), {});
  const double count = std::max(range_length(call), 0.0);
  require(count < 1e15, "the range is too long");
  const Value steps = arange(call.builder(), start.dtype(), static_cast<int64_t>(count));
  return cast(steps * step + start, call.input(0).dtype());
}

Outputs eye_like(const Call& call) {
  const Value x = call.input(0, 2);
  const Coords at = variables(x.shape());
  const int64_t k = std::clamp(call.integer("k", 0), -x.dim(0), x.dim(1));
  return cast(mask(call.builder(), x.shape(), {{at[1] - at[0], k, k + 1}}),
              call.dtype("dtype", x.dtype()));
}

Outputs one_hot(const Call& call) {
  const int64_t depth = call.known_integer(1, "its depth");
  const int rank = call.input(0).rank() + 1;
  const int axis = call.axis(rank, -1);
  Value indices = unsqueeze(cast(call.input(0), DType::I64), axis);
  indices = select(indices < 0.0, indices + static_cast<double>(depth), indices);
  const Value classes = along(arange(call.builder(), DType::I64, depth), axis, rank);
  const Value values = reshape(call.input(2), {2});
  return select(equal(indices, classes), pick(values, 0, 1), pick(values, 0, 0));
}

}  // namespace

Operators generator_operators() {
  return {
      {"Constant", constant},  {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},   {"OneHot", one_hot},
      {"Range", import_range}, {"Shape", shape_of},
      {"Size", size},
  };
}

}  // namespace ingot::frontend
