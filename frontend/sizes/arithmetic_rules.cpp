// Operators that compute, where sizes depend on data. Padding is kept out of every true result.
#include <algorithm>
#include <cmath>

#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

Outputs all_with_extents(Outputs outputs, const Extents& axes) {
  for (Operand& output : outputs) output = Sized(output.tensor(), axes);
  return outputs;
}

Outputs elementwise(const Call& call) {
  std::map<size_t, Sized> inputs;
  std::vector<Extents> all;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.has_input(i)) all.push_back(inputs.emplace(i, call.operand(i)).first->second.axes);
  }
  const Extents axes = broadcast_extents(all);
  std::map<size_t, Value> values;
  for (const auto& [i, x] : inputs) values[i] = stretched(x, axes).value;
  return all_with_extents(import_at_capacity(call, values), axes);
}

Outputs cast_like(const Call& call) {
  const Sized x = call.operand(0);
  return all_with_extents(
      import_at_capacity(call, {{0, x.value}, {1, Sized(call.operand(1)).value}}), x.axes);
}

/// The result has the input's sizes, and padding of this value does not change it.
Outputs unaffected_by(const Call& call, double padding) {
  const Sized x = call.operand(0);
  return all_with_extents(import_at_capacity(call, {{0, x.filled(padding)}}), x.axes);
}

Extents without(const Extents& axes, const Integers& reduced, bool keep_dims) {
  Extents kept;
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const bool is_reduced = std::ranges::count(reduced, axis) > 0;
    if (!is_reduced || keep_dims) kept.push_back(is_reduced ? Extent{1} : axes[axis]);
  }
  return kept;
}

Scalar neutral_for(const std::string& name, DType dtype) {
  if (name.ends_with("Max") || name == "ReduceLogSumExp") return Scalar::lowest(dtype);
  if (name.ends_with("Min")) return Scalar::highest(dtype);
  return Scalar::of(dtype, name == "ReduceProd" ? 1 : 0);
}

Outputs reduction(const Call& call) {
  const Sized x = call.operand(0);
  const std::string& name = call.node().op_type;
  const bool keep_dims = call.flag("keepdims", true);
  Integers axes = call.attribute_or_input("axes", 1).value_or(Integers{});
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = range(0, x.value.rank());
  axes = normalize_axes(axes, x.value.rank());
  const Value filled = x.filled(neutral_for(name, x.value.dtype()));
  const Extents kept = without(x.axes, axes, keep_dims);
  if (name != "ReduceMean") return all_with_extents(import_at_capacity(call, {{0, filled}}), kept);

  Extents reduced;
  for (const int64_t axis : axes) reduced.push_back(x.axes[axis]);
  const Value total =
      sum(is_float(filled.dtype()) ? widen(filled) : cast(filled, DType::I64), axes, keep_dims);
  const Value count = max(total_size(call.builder(), reduced), 1.0);
  return {Sized(cast(total / cast(count, total.dtype()), filled.dtype()), kept)};
}

Outputs position_of_extreme(const Call& call) {
  const Sized x = call.operand(0);
  const int axis = call.axis(x.value.rank(), 0);
  const Value filled = x.filled(neutral_for(call.node().op_type, x.value.dtype()));
  const Value found = import_at_capacity(call, {{0, filled}})[0].tensor();
  // The last of equal extremes may be padding, and then the last true element is one too.
  const Value last = x.axes[axis].size(call.builder()) - 1.0;
  return {Sized(min(found, last), without(x.axes, {axis}, call.flag("keepdims", true)))};
}

/// For an operator that treats each position along the first `apart` axes on its own.
Outputs independent_along(const Call& call, int apart) {
  const Sized x = call.operand(0);
  require(call.operand(0).sizes.empty() || call.operand(0).sizes.rbegin()->first < apart,
          "it would mix elements along an axis whose size depends on data, which is not supported");
  Outputs outputs = import_at_capacity(call, {{0, x.filled(0)}});
  outputs.resize(std::min(outputs.size(), call.output_count()));
  for (Operand& output : outputs)
    output =
        Sized(output.tensor(), joined(part(x.axes, 0, apart), part(Sized(output).axes, apart)));
  return outputs;
}

Outputs batched(const Call& call) {
  const std::string& name = call.node().op_type;
  const bool mixes = call.flag("training_mode") || call.flag("transA") ||
                     (name == "Gemm" && call.has_input(2) && call.input(2).rank() == 2 &&
                      call.input(2).dim(0) > 1);
  return independent_along(call, mixes ? 0 : 1);
}

Outputs normalization(const Call& call) {
  return independent_along(call, call.axis(Sized(call.operand(0)).value.rank(), -1));
}

Outputs matrix_product(const Call& call) {
  Sized a = call.operand(0), b = call.operand(1);
  require(!a.axes.empty() && !b.axes.empty(), "it cannot multiply scalars");
  const bool has_rows = a.axes.size() > 1, has_columns = b.axes.size() > 1;
  if (!has_rows) a = reshaped(a, {{1}, a.axes[0]});
  if (!has_columns) b = reshaped(b, {b.axes[0], {1}});
  const auto batch_of = [](const Sized& x) { return part(x.axes, 0, x.axes.size() - 2); };
  Extents axes = broadcast_extents({batch_of(a), batch_of(b)});
  const Extent rows = a.axes[a.axes.size() - 2], depth = a.axes.back(), columns = b.axes.back();
  a = stretched(a, joined(axes, {rows, depth}));
  b = stretched(conformed(b, joined(batch_of(b), {depth, columns})),
                joined(axes, {depth, columns}));
  const Value product = depth.count ? matmul(a.filled(0), b.filled(0)) : matmul(a.value, b.value);
  if (has_rows) axes.push_back(rows);
  if (has_columns) axes.push_back(columns);
  return {Sized(reshape(product, capacities(axes)), axes)};
}

}  // namespace

SizeRules arithmetic_size_rules() {
  return {
      {{"Abs",
        "Acos",
        "Acosh",
        "Add",
        "And",
        "Asin",
        "Asinh",
        "Atan",
        "Atanh",
        "Bernoulli",
        "BitShift",
        "BitwiseAnd",
        "BitwiseNot",
        "BitwiseOr",
        "BitwiseXor",
        "Cast",
        "Ceil",
        "Celu",
        "Clip",
        "Cos",
        "Cosh",
        "Div",
        "Dropout",
        "Elu",
        "Equal",
        "Erf",
        "Exp",
        "Floor",
        "Gelu",
        "Greater",
        "GreaterOrEqual",
        "HardSigmoid",
        "HardSwish",
        "IsInf",
        "IsNaN",
        "LeakyRelu",
        "Less",
        "LessOrEqual",
        "Log",
        "Max",
        "Mean",
        "Min",
        "Mish",
        "Mod",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "PRelu",
        "Pow",
        "RandomNormalLike",
        "RandomUniformLike",
        "Reciprocal",
        "Relu",
        "Round",
        "Selu",
        "Shrink",
        "Sigmoid",
        "Sign",
        "Sin",
        "Sinh",
        "Softplus",
        "Softsign",
        "Sqrt",
        "Sub",
        "Sum",
        "Swish",
        "Tan",
        "Tanh",
        "ThresholdedRelu",
        "Where",
        "Xor"},
       elementwise},
      {{"CastLike"}, cast_like},
      {{"Hardmax", "LogSoftmax", "Softmax"},
       [](const Call& call) { return unaffected_by(call, -HUGE_VAL); }},
      {{"CumSum", "LpNormalization"}, [](const Call& call) { return unaffected_by(call, 0); }},
      {{"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
        "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"},
       reduction},
      {{"ArgMax", "ArgMin"}, position_of_extreme},
      {{"AveragePool", "BatchNormalization", "Gemm", "GlobalAveragePool", "GlobalMaxPool",
        "GroupNormalization", "InstanceNormalization", "MaxPool"},
       batched},
      {{"LayerNormalization", "RMSNormalization"}, normalization},
      {{"MatMul"}, matrix_product},
  };
}

}  // namespace ingot::frontend
