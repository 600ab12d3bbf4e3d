// Approximations for float16 and bfloat16 nodes, whose rounding hides a relative error of 1e-5.
#pragma once

#include "runtime/math.h"

namespace ingot::rt {

#ifdef __CUDA_ARCH__

#define INGOT_APPROXIMATION(name, instruction)            \
  INGOT_FN float name(float x) {                          \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                             \
  }
INGOT_APPROXIMATION(fast_exp2, "ex2")
INGOT_APPROXIMATION(fast_log2, "lg2")
INGOT_APPROXIMATION(fast_reciprocal, "rcp")
INGOT_APPROXIMATION(fast_rsqrt, "rsqrt")
INGOT_APPROXIMATION(fast_sqrt, "sqrt")
#undef INGOT_APPROXIMATION

#else

INGOT_FN float fast_exp2(float x) { return op_exp(x * 0.693147181F); }
INGOT_FN float fast_log2(float x) { return op_log(x) * 1.44269502F; }
INGOT_FN float fast_reciprocal(float x) { return 1 / x; }
INGOT_FN float fast_rsqrt(float x) { return op_rsqrt(x); }
INGOT_FN float fast_sqrt(float x) { return op_sqrt(x); }

#endif

INGOT_FN float fast_exp(float x) {
#ifdef __CUDA_ARCH__
  return fast_exp2(x * 1.44269502F);
#else
  return op_exp(x);
#endif
}

/// A quotient that is a whole number may come out just below it: do not round this down.
INGOT_FN float fast_div(float a, float b) {
#ifdef __CUDA_ARCH__
  return a * fast_reciprocal(b);
#else
  return a / b;
#endif
}

INGOT_FN float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

INGOT_FN float fast_tanh(float x) {
  const float far = 1 - 2 * fast_reciprocal(1 + fast_exp2(x * 2.88539004F));
  // That cancels near zero, where two terms of the series are enough.
  const float square = x * x;
  const float near = x * (1 - square * 0.333333343F);
#ifdef __CUDA_ARCH__
  return square < 0.0064F ? near : far;
#else
  return detail::blend(square < 0.0064F, near, far);
#endif
}

/// sin(x + Quarters * pi / 2), for float16 alone. Far beyond that type's range it gives NaN, as for
/// the infinity that such a value would be.
template <int Quarters>
INGOT_FN float shifted_sine(float x) {
  constexpr float Rounder = 0x1.8p23F, Shift = 0.5F * Quarters;
  constexpr float OverPi = 0.318309886F;
  const float raised = Quarters == 0 ? __builtin_fmaf(x, OverPi, Rounder)
                                     : __builtin_fmaf(x, OverPi, Shift) + Rounder;
  const float turns = raised - Rounder - Shift;
  const float r = __builtin_fmaf(turns, -1.50995799e-7F, __builtin_fmaf(turns, -3.14159250F, x));
  const float s = r * r;
  const float tail = __builtin_fmaf(s, -1.84535668e-4F, 8.31148655e-3F);
  const float ratio = __builtin_fmaf(s, __builtin_fmaf(s, tail, -0.166656595F), 1);
  // Never past 1, for the sake of Acos and of sqrt(1 - y * y).
  const float size = __builtin_fminf(__builtin_fabsf(r) * ratio, 1);
  const uint32_t sign = (bit_cast<uint32_t>(raised) << 31) ^ (bit_cast<uint32_t>(r) & 0x80000000U);
  return __builtin_fabsf(x) <= 0x1p18F ? bit_cast<float>(bit_cast<uint32_t>(size) | sign)
                                       : __builtin_nanf("");
}

INGOT_FN float fast_sin(float x) { return shifted_sine<0>(x); }
INGOT_FN float fast_cos(float x) { return shifted_sine<1>(x); }

/// With no cancellation, and so in half the instructions.
INGOT_FN float fast_one_plus_tanh(float x) {
  return fast_reciprocal(0.5F + 0.5F * fast_exp2(x * -2.88539004F));
}

/// The error is absolute, about 3e-7.
INGOT_FN float fast_erf(float x) {
  // Beyond this, erf is one.
  const float t = op_min(op_abs(x), 4.2F);
  // log2(erfc(t)) / t, by a minimax fit.
  const float slope = detail::polynomial(t, -1.62792504F, -0.918165445F, -0.149699435F,
                                         0.030896185F, -0.00366427843F, 0.000142042918F);
  return INGOT_LIBM(copysignf)(1 - fast_exp2(t * slope), x);
}

/// x * (1 + erf(c * x)) / 2. Minus infinity gives NaN, as it does in that formula. A constant `c`
/// costs nothing.
INGOT_FN float fast_gelu(float x, float c) {
  const float square = c * c, cube = square * c;
  // log2(erfc(c * |x|) / 2), by a minimax fit that keeps falling, so that |x| needs no limit.
  const float tail = fast_exp2(detail::polynomial(
      op_abs(x), -1.0F, -1.62776057F * c, -0.919191714F * square, -0.147492911F * cube,
      0.0287948522F * square * square, -0.00276111824F * square * cube));
  return x * (x > 0 ? 1 - tail : tail);
}

}  // namespace ingot::rt
