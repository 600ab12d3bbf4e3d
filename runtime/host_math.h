// Exp, Erf, Tanh and the other functions of activations on the host, as formulas without branches.
#pragma once

#include "runtime/convert.h"

namespace ingot::rt::detail {

/// The coefficients start with the constant term.
template <class F, class... Rest>
INGOT_FN F polynomial(F x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first;
  else
    return first + x * polynomial(x, rest...);
}

/// A choice made with masks, because g++ vectorises no loop in which it sees a branch.
INGOT_FN float blend(bool condition, float yes, float no) {
  const uint32_t mask = 0U - condition;
  return bit_cast<float>((bit_cast<uint32_t>(yes) & mask) | (bit_cast<uint32_t>(no) & ~mask));
}

// The formulas below take a float, or the CPU's vector of them, which has these functions too.
// Their variables are not const, since g++ 12 would keep a const vector in memory.
INGOT_FN uint32_t bits_of_float(float x) { return bit_cast<uint32_t>(x); }
INGOT_FN float float_of_bits(uint32_t bits) { return bit_cast<float>(bits); }
INGOT_FN float lesser(float a, float b) { return blend(a < b, a, b); }
INGOT_FN float greater(float a, float b) { return blend(a > b, a, b); }

template <class F>
INGOT_FN F magnitude(F x) {
  return float_of_bits(bits_of_float(x) & 0x7FFFFFFFU);
}

template <class F>
INGOT_FN F with_sign_of(F source, F size) {
  return float_of_bits(bits_of_float(size) | (bits_of_float(source) & 0x80000000U));
}

constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the lowest bits.
constexpr float kLog2E = 1.44269502F, kLn2High = 0.693145752F, kLn2Low = 1.42860677e-6F;
/// The coefficients of r^2 to r^6 in a minimax fit of exp(r).
constexpr float kExp2 = 0.49999994F, kExp3 = 0.166665211F, kExp4 = 0.041668389F,
                kExp5 = 0.00836873986F, kExp6 = 0.00138145743F;

/// exp(x) is 2^n * exp(r) with |r| <= ln(2) / 2. Gives exp(r) - 1, and n in the lowest bits of
/// `shifted`.
template <class F>
INGOT_FN F expm1_of_rest(F x, F& shifted) {
  shifted = x * kLog2E + kRounder;
  F n = shifted - kRounder;
  F r = x - n * kLn2High - n * kLn2Low;
  return r + r * r * polynomial(r, kExp2, kExp3, kExp4, kExp5, kExp6);
}

/// For x from -87 to 89. From 88.4 on, it is infinite.
template <class F>
INGOT_FN F moderate_exp(F x) {
  F shifted;
  F rest = 1 + expm1_of_rest(x, shifted);
  return rest * float_of_bits((bits_of_float(shifted) + 127U) << 23U);
}

/// Within 2 ulp.
template <class F>
INGOT_FN F host_exp(F x) {
  // Processors take a hundred times as long to underflow, and a mask would make them do so often.
  auto vanishes = x < -104.0F;
  F shifted;
  F rest = 1 + expm1_of_rest(blend(vanishes, F(0), lesser(F(89), x)), shifted);
  // 2^n comes as two factors, so that the result can be subnormal or overflow.
  auto exponents = bits_of_float(shifted) - (bit_cast<uint32_t>(float{kRounder}) - 2 * 127);
  auto half = exponents >> 1U;
  return blend(vanishes, F(0),
               rest * float_of_bits(half << 23U) * float_of_bits((exponents - half) << 23U));
}

/// Within 2 ulp.
template <class F>
INGOT_FN F host_expm1(F x) {
  F shifted;
  F rest = expm1_of_rest(greater(F(-20), lesser(F(89), x)), shifted);
  // Half of 2^n, which is finite wherever the result is.
  F half = float_of_bits((bits_of_float(shifted) + 126U) << 23U);
  return with_sign_of(x, magnitude(2 * (half * rest + (half - 0.5F))));
}

/// 1 + x is 2^n * (1 + f), where a minimax fit has log(1 + f). Within 2 ulp.
template <class F>
INGOT_FN F host_log1p(F x) {
  constexpr uint32_t kOne = 0x3F800000U, kRootOfHalf = 0x3F3504F3U;
  auto exponent = (bits_of_float(1 + x) + (kOne - kRootOfHalf)) >> 23U;
  F n = float_of_bits(exponent + bit_cast<uint32_t>(float{kRounder})) - (kRounder + 127);
  // From x, since 1 + x is rounded. 4 / 2^n is a normal number for every n.
  F scale = float_of_bits((256U - exponent) << 23U);
  F f = (x * scale + (scale - 4)) * 0.25F;
  F rest = f * f *
           polynomial(f, -0.499999881F, 0.333333254F, -0.250015825F, 0.200019747F, -0.166090816F,
                      0.141818136F, -0.132429868F, 0.129044995F, -0.0762185901F);
  F sum = with_sign_of(x, magnitude(n * kLn2High + (f + (n * kLn2Low + rest))));
  F at_most_minus_one = blend(x < -1, F(__builtin_nanf("")), F(-__builtin_huge_valf()));
  return blend(x <= -1, at_most_minus_one, blend(x < __builtin_huge_valf(), sum, x));
}

/// Minimax fits of erf(t) / t below 1, and of log(erfc(t)) from 1 to 4. Within 2 ulp.
template <class F>
INGOT_FN F host_erf(F x) {
  F t = magnitude(x);
  F near = t + t * polynomial(t * t, 0.128379166F, -0.37612626F, 0.112835854F, -0.026853811F,
                              0.00518832542F, -0.000801016984F, 7.85377779e-05F);
  F far = 1 - moderate_exp(polynomial(lesser(F(4), t) - 1, -1.84960556F, -2.6389668F, -0.84311831F,
                                      -0.0415006988F, 0.00989090931F, -0.00182617421F,
                                      0.000185576617F));
  return with_sign_of(x, blend(t < 1, near, far));
}

/// A minimax fit where the formula with exp would cancel. Within 2 ulp.
template <class F>
INGOT_FN F host_tanh(F x) {
  F t = magnitude(x);
  F near = t + t * (t * t *
                    polynomial(t * t, -0.333332837F, 0.133314908F, -0.0537434891F, 0.0206505638F,
                               -0.00571702141F));
  F far = 1 - 2 / (moderate_exp(2 * lesser(F(10), t)) + 1);
  return with_sign_of(x, blend(t < 0.625F, near, far));
}

/// Within 3 ulp, down to where it is subnormal. Above 20, exp(-x) is lost beside the 1.
template <class F>
INGOT_FN F host_sigmoid(F x) {
  return 1 / (1 + moderate_exp(greater(F(-20), lesser(F(89), 0 - x))));
}

}  // namespace ingot::rt::detail
