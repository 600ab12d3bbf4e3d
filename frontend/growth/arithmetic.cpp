// The rules of the operators that compute on tensors that grow.
#include <algorithm>

#include "frontend/growth/rules.h"
#include "frontend/ops/attention.h"

namespace ingot::frontend {
namespace {

using Sizes = std::vector<Affine>;

Outputs pointwise(const GrowingCall& op) {
  require(!op.call.has("axis"), "the broadcasting of opset 6 is not supported here");
  Sizes sizes;
  for (size_t i = 0; i < op.call.input_count(); ++i) {
    if (op.call.has_input(i)) sizes = broadcast_sizes(sizes, op.sizes(i));
  }
  Outputs outputs = op.plain();
  for (Operand& y : outputs) y = op.growth.with_sizes(y.tensor(), sizes);
  return outputs;
}

Outputs cast_like(const GrowingCall& op) {
  return {op.growth.with_sizes(op.plain()[0].tensor(), op.sizes(0))};
}

Outputs import_matmul(const GrowingCall& op) {
  const Sizes a = op.sizes(0), b = op.sizes(1);
  require(a.size() >= 2 && b.size() >= 2, "a vector that grows with the cache is not supported");
  const int a_depth = op.input(0).rank() - 1, b_depth = op.input(1).rank() - 2;
  require(a[a_depth] == b[b_depth], "its inputs do not fit for every length of cache");
  const Value y = op.plain({{0, op.growth.filled(op.call.operand(0), a_depth, 0)},
                            {1, op.growth.filled(op.call.operand(1), b_depth, 0)}})[0]
                      .tensor();
  const Sizes batch = broadcast_sizes(part(a, 0, a.size() - 2), part(b, 0, b.size() - 2));
  return {op.growth.with_sizes(y, joined(batch, {a[a_depth - 1], b.back()}))};
}

Outputs softmax(const GrowingCall& op) {
  Operand x = op.call.operand(0);
  const bool spans_axes = op.call.opset() < 13;
  const int first = op.call.axis(x.value.rank(), spans_axes ? 1 : -1);
  for (const int64_t axis : range(first, spans_axes ? x.value.rank() : first + 1))
    x.value = op.growth.filled(x, static_cast<int>(axis), kMinusInfinity);
  return {growing(op.plain({{0, x.value}})[0].tensor(), x.growing_axes)};
}

/// Models count their tokens by summing a mask of ones, and the count must stay a provable size.
Outputs reduce_sum(const GrowingCall& op) {
  Operand x = op.call.operand(0);
  const int rank = x.value.rank();
  Integers axes = op.call.attribute_or_input("axes", 1).value_or(Integers{});
  if (!op.call.flag("noop_with_empty_axes") && axes.empty()) axes = range(0, rank);
  const bool keeps_dims = op.call.flag("keepdims", true);
  axes = normalize_axes(axes, rank);
  const std::optional<Scalar> each = op.growth.uniform(x);
  Value count = op.growth.value_of({1, 0});
  Sizes sizes;
  for (int axis = 0; axis < rank; ++axis) {
    const Affine size = op.growth.size(x, axis);
    if (std::ranges::count(axes, axis) == 0) {
      sizes.push_back(size);
      continue;
    }
    if (keeps_dims) sizes.push_back({1, 0});
    count = count * op.growth.value_of(size);
    x.value = op.growth.filled(x, axis, 0);
  }
  if (!each || each->as_double() != 1)
    return {op.growth.with_sizes(op.plain({{0, x.value}})[0].tensor(), sizes)};
  return {op.growth.with_sizes(
      op.call.builder().broadcast(cast(count, each->dtype), op.growth.held_shape(sizes)), sizes)};
}

Outputs cumulative_sum(const GrowingCall& op) {
  const Operand& x = op.call.operand(0);
  const int axis = normalize_axis(op.call.known_integer(1, "its axis"), x.value.rank());
  const std::optional<Scalar> each = op.growth.uniform(x);
  if (!each || each->as_double() != 1 || op.call.flag("reverse"))
    return {growing(op.plain({{0, op.growth.filled(x, axis, 0)}})[0].tensor(), x.growing_axes)};
  const Index count = variables(x.value.shape())[axis] + (op.call.flag("exclusive") ? 0 : 1);
  return {growing(op.call.builder().iota(each->dtype, x.value.shape(), count), x.growing_axes)};
}

}  // namespace

Rules growing_arithmetic_rules() {
  Rules rules{{"CastLike", cast_like},
              {"CumSum", cumulative_sum},
              {"MatMul", import_matmul},
              {"ReduceSum", reduce_sum},
              {"Softmax", softmax}};
  for (const char* name : {"Abs",         "Add",   "And",     "BitwiseAnd", "BitwiseNot",
                           "BitwiseOr",   "Cast",  "Ceil",    "Clip",       "Cos",
                           "Div",         "Equal", "Exp",     "Floor",      "IsInf",
                           "IsNaN",       "Less",  "Log",     "Greater",    "GreaterOrEqual",
                           "LessOrEqual", "Max",   "Min",     "Mod",        "Mul",
                           "Neg",         "Not",   "Or",      "Pow",        "Reciprocal",
                           "Relu",        "Round", "Sigmoid", "Sign",       "Sin",
                           "Sqrt",        "Sub",   "Sum",     "Tanh",       "Where",
                           "Xor"}) {
    rules[name] = pointwise;
  }
  rules["Dropout"] = [](const GrowingCall& op) -> Outputs {
    require(!op.call.has_input(2) || op.call.known_integer(2, "its 'training_mode'") == 0,
            "training mode is not supported; export the model in evaluation mode");
    op.call.ignore({"is_test", "ratio", "seed"});
    op.call.ignore_inputs({1});
    return {op.call.operand(0)};
  };
  return rules;
}

}  // namespace ingot::frontend
