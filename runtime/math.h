// One function for each scalar operation of the IR, on bool, the integers, float and double.
// Every one is defined for every operand: integers wrap, and nothing traps.
#pragma once

#include "runtime/convert.h"
#include "runtime/host_math.h"

// The builtins spare every generated file the cost of parsing <cmath>.
#ifdef __CUDA_ARCH__
#define INGOT_LIBM(name) ::name
#else
#define INGOT_LIBM(name) __builtin_##name
#endif

namespace ingot::rt {

namespace detail {

template <class T>
constexpr bool is_real = std::is_floating_point_v<T>;
template <class T>
constexpr bool is_bool = std::is_same_v<T, bool>;

/// An unsigned type that is not promoted to int, so its arithmetic wraps.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
INGOT_FN bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>)
    return x < 0;
  else
    return false;
}

/// The divisors for which the hardware's integer remainder may trap.
template <class T>
INGOT_FN bool is_zero_or_minus_one(T x) {
  return x == T{0} || (std::is_signed_v<T> && x == static_cast<T>(-1));
}

}  // namespace detail

#define INGOT_REAL_FUNCTION(name, for_floats)                      \
  template <class T>                                               \
  INGOT_FN T op_##name(T x) {                                      \
    if constexpr (std::is_same_v<T, float>)                        \
      return for_floats(x);                                        \
    else                                                           \
      return convert<T>(INGOT_LIBM(name)(static_cast<double>(x))); \
  }
#define INGOT_LIBM_FUNCTION(name) INGOT_REAL_FUNCTION(name, INGOT_LIBM(name##f))
INGOT_LIBM_FUNCTION(sqrt)
INGOT_LIBM_FUNCTION(log)
INGOT_LIBM_FUNCTION(sin)
INGOT_LIBM_FUNCTION(cos)
INGOT_LIBM_FUNCTION(tan)
INGOT_LIBM_FUNCTION(asin)
INGOT_LIBM_FUNCTION(acos)
INGOT_LIBM_FUNCTION(atan)
INGOT_LIBM_FUNCTION(sinh)
INGOT_LIBM_FUNCTION(cosh)
INGOT_LIBM_FUNCTION(asinh)
INGOT_LIBM_FUNCTION(acosh)
INGOT_LIBM_FUNCTION(atanh)
#undef INGOT_LIBM_FUNCTION

// The C library's are calls, so the host has its own, which g++ can vectorise.
#ifdef __CUDA_ARCH__
#define INGOT_FLOAT_FUNCTION(name) ::name##f
#else
#define INGOT_FLOAT_FUNCTION(name) detail::host_##name
#endif
INGOT_REAL_FUNCTION(exp, INGOT_FLOAT_FUNCTION(exp))
INGOT_REAL_FUNCTION(expm1, INGOT_FLOAT_FUNCTION(expm1))
INGOT_REAL_FUNCTION(log1p, INGOT_FLOAT_FUNCTION(log1p))
INGOT_REAL_FUNCTION(erf, INGOT_FLOAT_FUNCTION(erf))
INGOT_REAL_FUNCTION(tanh, INGOT_FLOAT_FUNCTION(tanh))
#undef INGOT_FLOAT_FUNCTION
#undef INGOT_REAL_FUNCTION

#define INGOT_ROUNDING_FUNCTION(name, libm_name) \
  template <class T>                             \
  INGOT_FN T op_##name(T x) {                    \
    if constexpr (std::is_same_v<T, float>)      \
      return INGOT_LIBM(libm_name##f)(x);        \
    else if constexpr (detail::is_real<T>)       \
      return INGOT_LIBM(libm_name)(x);           \
    else                                         \
      return x;                                  \
  }
INGOT_ROUNDING_FUNCTION(floor, floor)
INGOT_ROUNDING_FUNCTION(ceil, ceil)
INGOT_ROUNDING_FUNCTION(round, rint)  // Ties go to even.
#undef INGOT_ROUNDING_FUNCTION

template <class T>
INGOT_FN T op_neg(T x) {
  if constexpr (detail::is_real<T>)
    return -x;
  else
    return static_cast<T>(0 - static_cast<detail::Wrapping<T>>(x));
}

template <class T>
INGOT_FN T op_abs(T x) {
  if constexpr (std::is_same_v<T, float>)
    return INGOT_LIBM(fabsf)(x);
  else if constexpr (detail::is_real<T>)
    return INGOT_LIBM(fabs)(x);
  else
    return detail::is_negative(x) ? op_neg(x) : x;
}

/// Zeros and NaN give themselves.
template <class T>
INGOT_FN T op_sign(T x) {
  return x > T{0} ? T{1} : detail::is_negative(x) ? static_cast<T>(-1) : x;
}

template <class T>
INGOT_FN T op_rsqrt(T x) {
  if constexpr (detail::is_real<T>)
    return 1 / op_sqrt(x);
  else
    return convert<T>(1 / op_sqrt(static_cast<double>(x)));
}

template <class T>
INGOT_FN T op_sigmoid(T x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) return detail::host_sigmoid(x);
#endif
  if constexpr (detail::is_real<T>)
    return 1 / (1 + op_exp(-x));
  else
    return convert<T>(1 / (1 + op_exp(-static_cast<double>(x))));
}

template <class T>
INGOT_FN T op_not(T x) {
  if constexpr (detail::is_bool<T>)
    return !x;
  else
    return static_cast<T>(~x);
}

template <class T>
INGOT_FN bool op_is_nan(T x) {
  return x != x;
}

template <class T>
INGOT_FN T op_add(T a, T b) {
  if constexpr (detail::is_real<T>)
    return a + b;
  else
    return static_cast<T>(detail::Wrapping<T>(a) + detail::Wrapping<T>(b));
}

template <class T>
INGOT_FN T op_sub(T a, T b) {
  if constexpr (detail::is_real<T>)
    return a - b;
  else
    return static_cast<T>(detail::Wrapping<T>(a) - detail::Wrapping<T>(b));
}

template <class T>
INGOT_FN T op_mul(T a, T b) {
  if constexpr (detail::is_real<T>)
    return a * b;
  else if constexpr (detail::is_bool<T>)
    return a && b;
  else
    return static_cast<T>(detail::Wrapping<T>(a) * detail::Wrapping<T>(b));
}

/// An integer divided by zero gives zero.
template <class T>
INGOT_FN T op_div(T a, T b) {
  if constexpr (detail::is_real<T>)
    return a / b;
  else
    return detail::is_zero_or_minus_one(b) ? op_mul(a, b) : static_cast<T>(a / b);
}

/// Takes the dividend's sign. An integer's remainder by zero is zero.
template <class T>
INGOT_FN T op_rem(T a, T b) {
  if constexpr (std::is_same_v<T, float>)
    return INGOT_LIBM(fmodf)(a, b);
  else if constexpr (detail::is_real<T>)
    return INGOT_LIBM(fmod)(a, b);
  else
    return detail::is_zero_or_minus_one(b) ? T{0} : static_cast<T>(a % b);
}

/// Takes the divisor's sign.
template <class T>
INGOT_FN T op_mod(T a, T b) {
  const T rest = op_rem(a, b);
  return rest != T{0} && detail::is_negative(rest) != detail::is_negative(b) ? op_add(rest, b)
                                                                             : rest;
}

/// A negative integer power truncates, as a division would.
template <class T>
INGOT_FN T op_pow(T base, T exponent) {
  if constexpr (std::is_same_v<T, float>) {
    return INGOT_LIBM(powf)(base, exponent);
  } else if constexpr (detail::is_real<T>) {
    return INGOT_LIBM(pow)(base, exponent);
  } else {
    if (detail::is_negative(exponent) && op_abs(base) != T{1}) return T{0};
    T power{1};
    for (auto bits = static_cast<detail::Wrapping<T>>(exponent); bits != 0; bits >>= 1) {
      if (bits & 1) power = op_mul(power, base);
      base = op_mul(base, base);
    }
    return power;
  }
}

/// Min and max give NaN if either operand is NaN.
template <class T>
INGOT_FN T op_min(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
INGOT_FN T op_max(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
    // nvcc would extend both bytes again at each step of a pool.
    int wide = a;
    asm("max.s32 %0, %0, %1;" : "+r"(wide) : "r"(int{b}));
    __builtin_assume(wide == static_cast<T>(wide));
    return static_cast<T>(wide);
  }
#endif
  return a > b || a != a ? a : b;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <>
INGOT_FN float op_min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <>
INGOT_FN float op_max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <>
INGOT_FN float op_rsqrt(float x) {
  return ::rsqrtf(x);
}
#endif

template <class T>
INGOT_FN T op_and(T a, T b) {
  return static_cast<T>(a & b);
}

template <class T>
INGOT_FN T op_or(T a, T b) {
  return static_cast<T>(a | b);
}

template <class T>
INGOT_FN T op_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

/// A count that is negative or too large shifts every bit out.
template <class T>
INGOT_FN T op_shift_left(T x, T count) {
  if (static_cast<uint64_t>(count) >= sizeof(T) * 8) return T{0};
  const detail::Wrapping<T> shifted = detail::Wrapping<T>(x) << count;
  return static_cast<T>(shifted);
}

template <class T>
INGOT_FN T op_shift_right(T x, T count) {
  if (static_cast<uint64_t>(count) < sizeof(T) * 8) return static_cast<T>(x >> count);
  return detail::is_negative(x) ? static_cast<T>(-1) : T{0};
}

template <class T>
INGOT_FN bool op_equal(T a, T b) {
  return a == b;
}

template <class T>
INGOT_FN bool op_less(T a, T b) {
  return a < b;
}

template <class T>
INGOT_FN bool op_less_equal(T a, T b) {
  return a <= b;
}

template <class T>
INGOT_FN T op_select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

}  // namespace ingot::rt
