// Operators that compute, where sizes vary. Padding is kept out of every true result.
#include <algorithm>

#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

Outputs all_with_extents(Outputs outputs, const Extents& axes) {
  for (Operand& output : outputs) output = Sized(output.tensor(), axes);
  return outputs;
}

/// Unlike the default rule, this lets a size that turns out to be 1 be broadcast.
Outputs broadcasting(const Call& call) {
  if (call.has("axis")) return follow_sizes(call, Reach::Elementwise);
  std::map<size_t, Sized> inputs;
  std::vector<Extents> all;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.has_input(i))
      all.push_back(inputs.emplace(i, Sized::in_place(call.operand(i))).first->second.axes);
  }
  const Extents axes = broadcast_extents(all);
  std::map<size_t, Operand> values;
  for (const auto& [i, x] : inputs) values[i] = stretched(x, axes).value;
  return all_with_extents(import_at_capacity(call, values), axes);
}

Outputs cast_like(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  return all_with_extents(import_at_capacity(call, {{0, x.value}, {1, call.operand(1).value}}),
                          x.axes);
}

Outputs running(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const int axis = normalize_axis(call.known_integer(1, "its axis"), x.value.rank());
  const bool sums = call.node().op_type == "CumSum";
  x = x.packed(axis);
  const Scalar neutral = Scalar::of(x.value.dtype(), sums ? 0 : 1);
  if (call.flag("reverse")) x.value = x.filled(neutral, {axis});
  // Models number their tokens by summing a mask of ones.
  if (sums && !call.flag("reverse") && uniform_value(x.value) == Scalar::of(neutral.dtype, 1)) {
    const Index count = variables(x.value.shape())[axis] + (call.flag("exclusive") ? 0 : 1);
    return {Sized(call.builder().iota(neutral.dtype, x.value.shape(), count), x.axes)};
  }
  return all_with_extents(import_at_capacity(call, {{0, x.value}}), x.axes);
}

Outputs position_of_extreme(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const int axis = call.axis(x.value.rank(), 0);
  x = x.packed(axis);
  const DType dtype = x.value.dtype();
  const Scalar neutral =
      call.node().op_type == "ArgMax" ? Scalar::lowest(dtype) : Scalar::highest(dtype);
  Value found = import_at_capacity(call, {{0, x.filled(neutral, {axis})}})[0].tensor();
  // The last of equal extremes may be padding, and then the last true element is one too.
  if (const auto& count = x.axes[axis].count) found = min(found, *count - 1.0);
  x.axes[axis] = {1};
  if (!call.flag("keepdims", true)) x.axes.erase(x.axes.begin() + axis);
  return {Sized(found, x.axes)};
}

/// The first element is a true one, so it wins a tie with the padding.
Outputs hardmax(const Call& call) {
  const Sized x = call.operand(0);
  const Value lowest = x.filled(Scalar::lowest(x.value.dtype()));
  return all_with_extents(import_at_capacity(call, {{0, lowest}}), x.axes);
}

Outputs matrix_product(const Call& call) {
  Sized a = Sized::in_place(call.operand(0)), b = Sized::in_place(call.operand(1));
  require(!a.axes.empty() && !b.axes.empty(), "it cannot multiply scalars");
  const bool has_rows = a.axes.size() > 1, has_columns = b.axes.size() > 1;
  if (!has_rows) a = {unsqueeze(a.value, 0), {{1}, a.axes[0]}};
  if (!has_columns) b = {unsqueeze(b.value, 1), {b.axes[0], {1}}};
  const auto batch_of = [](const Sized& x) { return part(x.axes, 0, x.axes.size() - 2); };
  Extents axes = broadcast_extents({batch_of(a), batch_of(b)});
  const Extent rows = a.axes[a.axes.size() - 2], columns = b.axes.back();
  const Extent depth = agreed(a.axes.back(), b.axes[b.axes.size() - 2]);
  a = stretched(conformed(a, joined(batch_of(a), {rows, depth})), joined(axes, {rows, depth}));
  b = stretched(conformed(b, joined(batch_of(b), {depth, columns})),
                joined(axes, {depth, columns}));
  mask_factors(a.value, a.track(a.value.rank() - 1), b.value, b.track(b.value.rank() - 2));
  if (has_rows) axes.push_back(rows);
  if (has_columns) axes.push_back(columns);
  return {Sized(reshape(matmul(a.value, b.value), capacities(axes)), axes)};
}

Outputs folding(const Call& call) { return follow_sizes(call, Reach::Folds); }

Outputs attention(const Call& call) {
  // The usual scale comes from it.
  const Extents queries = extents_of(call.operand(0));
  require(queries.empty() || !queries.back().count, "the size of its heads cannot vary");
  return folding(call);
}

}  // namespace

SizeRules arithmetic_size_rules() {
  return {
      {{"Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal",
        "Greater"},
       broadcasting},
      {{"GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or"},
       broadcasting},
      {{"PRelu", "Pow", "Sub", "Sum", "Where", "Xor"}, broadcasting},
      {{"Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike"}, broadcasting},
      {{"CastLike"}, cast_like},
      {{"CumProd", "CumSum"}, running},
      {{"ArgMax", "ArgMin"}, position_of_extreme},
      {{"MatMul"}, matrix_product},
      {{"Einsum", "Gemm", "MatMulInteger", "QLinearMatMul", "com.microsoft.FusedMatMul",
        "com.microsoft.TransposeMatMul"},
       folding},
      {{"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
        "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"},
       folding},
      {{"Hardmax"}, hardmax},
      {{"LogSoftmax", "Softmax", "com.microsoft.QLinearSoftmax"}, folding},
      {{"GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool",
        "com.microsoft.QLinearGlobalAveragePool"},
       folding},
      {{"BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization",
        "LpNormalization", "MeanVarianceNormalization", "RMSNormalization",
        "com.microsoft.EmbedLayerNormalization", "com.microsoft.GroupNorm",
        "com.microsoft.QEmbedLayerNormalization", "com.microsoft.SkipGroupNorm"},
       folding},
      {{"DynamicQuantizeLinear", "com.microsoft.DynamicQuantizeMatMul",
        "com.microsoft.MatMulIntegerToFloat", "com.microsoft.QLinearConcat"},
       folding},
      {{"Attention", "com.microsoft.Attention", "com.microsoft.GroupQueryAttention",
        "com.microsoft.MultiHeadAttention", "com.microsoft.QAttention"},
       attention},
  };
}

}  // namespace ingot::frontend
