// Reductions and running sums.
#include <limits>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {
namespace {

Value fold(ScalarOp op, Value x, const Integers& axes, bool keep_dims) {
  return axes.empty() ? x : x.builder->reduce(op, x, axes, keep_dims);
}

template <ScalarOp op>
Value extreme(Value x, const Integers& axes, bool keep_dims) {
  return fold(op, x.dtype() == DType::Bool ? cast(x, DType::U8) : x, axes, keep_dims);
}

Value total(Value x, const Integers& axes, bool keep_dims) {
  return sum(widen(x), axes, keep_dims);
}

Value average(Value x, const Integers& axes, bool keep_dims) {
  return mean(is_float(x.dtype()) ? widen(x) : cast(x, DType::I64), axes, keep_dims);
}

Value product(Value x, const Integers& axes, bool keep_dims) {
  return fold(ScalarOp::Mul, widen(x), axes, keep_dims);
}

Value sum_square(Value x, const Integers& axes, bool keep_dims) {
  return sum(widen(x) * widen(x), axes, keep_dims);
}

Value l1(Value x, const Integers& axes, bool keep_dims) { return total(abs(x), axes, keep_dims); }

Value l2(Value x, const Integers& axes, bool keep_dims) {
  return sqrt(sum_square(as_real(x), axes, keep_dims));
}

Value log_sum(Value x, const Integers& axes, bool keep_dims) {
  return log(sum(as_real(x), axes, keep_dims));
}

Value log_sum_exp(Value x, const Integers& axes, bool keep_dims) {
  x = as_real(x);
  const Value peak = fold(ScalarOp::Max, x, axes, true);
  // An infinite shift would give NaN.
  const Value shift = select(abs(peak) < std::numeric_limits<double>::infinity(), peak, 0.0);
  const Value shifted = log(sum(exp(x - shift), axes, keep_dims));
  return shifted + reshape(shift, shifted.shape());
}

template <Value (*formula)(Value, const Integers&, bool)>
Outputs reduction(const Call& call) {
  const Value x = call.input(0);
  Integers axes = call.attribute_or_input("axes", 1).value_or(Integers{});
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = range(0, x.rank());
  return cast(formula(x, normalize_axes(axes, x.rank()), call.flag("keepdims", true)), x.dtype());
}

template <ScalarOp op>
Outputs position_of(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  require(x.dim(axis) > 0, "the axis is empty");
  const bool last = call.flag("select_last_index");
  const Value position =
      call.builder().arg_reduce(op, last ? flip(x, axis) : x, axis, call.flag("keepdims", true));
  return last ? static_cast<double>(x.dim(axis) - 1) - position : position;
}

template <ScalarOp op>
Outputs running(const Call& call) {
  Value x = widen(call.input(0));
  const int axis = normalize_axis(call.known_integer(1, "its axis"), x.rank());
  if (call.flag("reverse")) x = flip(x, axis);
  if (call.flag("exclusive") && x.dim(axis) > 0) {
    x = pad_axis(x, axis, 1, -1, op == ScalarOp::Add ? 0 : 1);
  }
  x = call.builder().scan(op, x, axis);
  return cast(call.flag("reverse") ? flip(x, axis) : x, call.input(0).dtype());
}

/// Each round doubles how far back an element has gathered. One shift for a whole row would lose
/// its small prefixes.
Outputs running_log_sum_exp(const Call& call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value x = widen(call.input(0));
  const int axis = call.axis(x.rank(), 0);
  for (int64_t reach = 1; reach < x.dim(axis); reach *= 2) {
    const Value earlier = pad_axis(x, axis, reach, -reach, -kInfinity), peak = max(x, earlier);
    x = select(abs(peak) < kInfinity, peak + map(ScalarOp::Log1p, exp(-abs(x - earlier))), peak);
  }
  return cast(x, call.input(0).dtype());
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", position_of<ScalarOp::Max>},
      {"ArgMin", position_of<ScalarOp::Min>},
      {"CumProd", running<ScalarOp::Mul>},
      {"CumSum", running<ScalarOp::Add>},
      {"LogCumSumExp", running_log_sum_exp},
      {"ReduceL1", reduction<l1>},
      {"ReduceL2", reduction<l2>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ReduceMax", reduction<extreme<ScalarOp::Max>>},
      {"ReduceMean", reduction<average>},
      {"ReduceMin", reduction<extreme<ScalarOp::Min>>},
      {"ReduceProd", reduction<product>},
      {"ReduceSum", reduction<total>},
      {"ReduceSumSquare", reduction<sum_square>},
  };
}

}  // namespace ingot::frontend
