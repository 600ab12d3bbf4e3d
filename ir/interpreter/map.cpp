// Pointwise operations on tensors, through the runtime's scalar functions.
#include <algorithm>
#include <stdexcept>

#include "ir/graph/elements.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

/// `count` elements of up to three operands and of the result.
struct Block {
  const std::byte* operands[3]{};
  std::byte* result = nullptr;
  int64_t count = 0;
};

template <class T, auto Function>
void unary(const Block block) {
  for (int64_t i = 0; i < block.count; ++i)
    store_element(block.result, i, Function(load_element<T>(block.operands[0], i)));
}

template <class T, auto Function>
void binary(const Block block) {
  for (int64_t i = 0; i < block.count; ++i) {
    store_element(
        block.result, i,
        Function(load_element<T>(block.operands[0], i), load_element<T>(block.operands[1], i)));
  }
}

template <class Word>
void select(const Block block) {
  for (int64_t i = 0; i < block.count; ++i) {
    store_element(block.result, i,
                  rt::op_select(load_element<bool>(block.operands[0], i),
                                load_element<Word>(block.operands[1], i),
                                load_element<Word>(block.operands[2], i)));
  }
}

using Loop = void (*)(Block);

// clang-format off
template <class T>
Loop real_loop(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case Sqrt: return unary<T, rt::op_sqrt<T>>;
    case Rsqrt: return unary<T, rt::op_rsqrt<T>>;
    case Exp: return unary<T, rt::op_exp<T>>;
    case Expm1: return unary<T, rt::op_expm1<T>>;
    case Log: return unary<T, rt::op_log<T>>;
    case Log1p: return unary<T, rt::op_log1p<T>>;
    case Sin: return unary<T, rt::op_sin<T>>;
    case Cos: return unary<T, rt::op_cos<T>>;
    case Tan: return unary<T, rt::op_tan<T>>;
    case Asin: return unary<T, rt::op_asin<T>>;
    case Acos: return unary<T, rt::op_acos<T>>;
    case Atan: return unary<T, rt::op_atan<T>>;
    case Sinh: return unary<T, rt::op_sinh<T>>;
    case Cosh: return unary<T, rt::op_cosh<T>>;
    case Tanh: return unary<T, rt::op_tanh<T>>;
    case Asinh: return unary<T, rt::op_asinh<T>>;
    case Acosh: return unary<T, rt::op_acosh<T>>;
    case Atanh: return unary<T, rt::op_atanh<T>>;
    case Erf: return unary<T, rt::op_erf<T>>;
    case Sigmoid: return unary<T, rt::op_sigmoid<T>>;
    default: return nullptr;
  }
}

template <class T>
Loop bitwise_loop(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case Not: return unary<T, rt::op_not<T>>;
    case And: return binary<T, rt::op_and<T>>;
    case Or: return binary<T, rt::op_or<T>>;
    case Xor: return binary<T, rt::op_xor<T>>;
    case ShiftLeft: return binary<T, rt::op_shift_left<T>>;
    case ShiftRight: return binary<T, rt::op_shift_right<T>>;
    default: return nullptr;
  }
}

template <class T>
Loop typed_loop(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case Neg: return unary<T, rt::op_neg<T>>;
    case Abs: return unary<T, rt::op_abs<T>>;
    case Sign: return unary<T, rt::op_sign<T>>;
    case Floor: return unary<T, rt::op_floor<T>>;
    case Ceil: return unary<T, rt::op_ceil<T>>;
    case Round: return unary<T, rt::op_round<T>>;
    case IsNan: return unary<T, rt::op_is_nan<T>>;
    case Add: return binary<T, rt::op_add<T>>;
    case Sub: return binary<T, rt::op_sub<T>>;
    case Mul: return binary<T, rt::op_mul<T>>;
    case Div: return binary<T, rt::op_div<T>>;
    case Mod: return binary<T, rt::op_mod<T>>;
    case Rem: return binary<T, rt::op_rem<T>>;
    case Pow: return binary<T, rt::op_pow<T>>;
    case Min: return binary<T, rt::op_min<T>>;
    case Max: return binary<T, rt::op_max<T>>;
    case Equal: return binary<T, rt::op_equal<T>>;
    case Less: return binary<T, rt::op_less<T>>;
    case LessEqual: return binary<T, rt::op_less_equal<T>>;
    default:
      if constexpr (std::is_floating_point_v<T>) return real_loop<T>(op);
      else return bitwise_loop<T>(op);
  }
}
// clang-format on

template <class From>
Loop cast_loop_from(DType to) {
  return with_type(to, []<class To>() -> Loop { return unary<From, rt::convert<To, From>>; });
}

Loop cast_loop(DType from, DType to) {
  if (from == DType::F8E4M3FN) return cast_loop_from<rt::Float8E4M3>(to);
  if (from == DType::F8E5M2) return cast_loop_from<rt::Float8E5M2>(to);
  return with_type(from, [&]<class From>() { return cast_loop_from<From>(to); });
}

Loop quantize_loop(DType to) {
  if (to == DType::F8E4M3FN) return unary<float, rt::op_quantize<rt::Float8E4M3>>;
  if (to == DType::F8E5M2) return unary<float, rt::op_quantize<rt::Float8E5M2>>;
  if (to == DType::I8) return unary<float, rt::op_quantize<int8_t>>;
  return unary<float, rt::op_quantize<uint8_t>>;
}

/// The type in which the runtime computes `op` on operands of `dtype`.
DType working_type(ScalarOp op, DType dtype) {
  const bool needs_reals = op >= ScalarOp::Sqrt && op <= ScalarOp::Sigmoid;
  return needs_reals && !is_float(dtype) ? DType::F64 : compute_type(dtype);
}

Loop arithmetic_loop(ScalarOp op, DType dtype) {
  const Loop loop = with_type(dtype, [&]<class T>() -> Loop {
    if constexpr (rt::is_half_v<T>)
      return nullptr;
    else
      return typed_loop<T>(op);
  });
  if (loop == nullptr)
    throw std::logic_error(std::string(name_of(op)) + " is not defined on " + name_of(dtype));
  return loop;
}

/// Widens the operands a cache-sized piece at a time, so that large weights need no wide copy.
void run_widened(ScalarOp op, const std::vector<Tensor>& operands, Tensor& result) {
  const DType stored = operands[0].dtype;
  const DType working = working_type(op, stored);
  const Loop widen = cast_loop(stored, working);
  const Loop compute = arithmetic_loop(op, working);
  const Loop narrow = cast_loop(is_predicate(op) ? DType::Bool : working, result.dtype);
  constexpr int64_t kPiece = 1024;
  std::byte wide[3][kPiece * sizeof(double)];
  for (int64_t start = 0, total = result.count(); start < total; start += kPiece) {
    const int64_t count = std::min(kPiece, total - start);
    for (size_t i = 0; i < operands.size(); ++i)
      widen({{operands[i].data() + start * size_of(stored)}, wide[i], count});
    compute({{wide[0], wide[1]}, wide[2], count});
    narrow({{wide[2]}, result.mutable_data() + start * size_of(result.dtype), count});
  }
}

}  // namespace

Tensor apply_map(ScalarOp op, DType result_type, const std::vector<Tensor>& operands) {
  const Tensor& first = operands.at(0);
  if (op == ScalarOp::Bitcast || (op == ScalarOp::Cast && first.dtype == result_type)) {
    return {result_type, first.shape, first.bytes};
  }
  Tensor result = Tensor::zeros(result_type, first.shape);
  Block block{{}, result.mutable_data(), result.count()};
  for (size_t i = 0; i < operands.size(); ++i) block.operands[i] = operands[i].data();
  if (op == ScalarOp::Cast) {
    cast_loop(first.dtype, result_type)(block);
  } else if (op == ScalarOp::Quantize) {
    quantize_loop(result_type)(block);
  } else if (op == ScalarOp::Select) {
    with_word(result_type, [&]<class Word>() { select<Word>(block); });
  } else if (working_type(op, first.dtype) == first.dtype) {
    arithmetic_loop(op, first.dtype)(block);
  } else {
    run_widened(op, operands, result);
  }
  return result;
}

Tensor cast_tensor(const Tensor& source, DType dtype) {
  return apply_map(ScalarOp::Cast, dtype, {source});
}

Scalar evaluate_scalar(ScalarOp op, DType result, const std::vector<Scalar>& operands) {
  std::vector<Tensor> tensors(operands.size());
  std::ranges::transform(operands, tensors.begin(), &Tensor::of);
  return apply_map(op, result, tensors).at(0);
}

}  // namespace ingot
