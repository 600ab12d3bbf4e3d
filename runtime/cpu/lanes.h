// A packet's lanes in vector registers, with the commonest scalar functions. Left to itself, g++
// turns few loops over lanes into vectors, so generated code for the CPU says where it wants them.
#pragma once

#include "runtime/functor.h"

// The builtins spare every generated file the cost of parsing <immintrin.h>.
#if defined(__AVX2__) && defined(__F16C__) && !defined(__clang__)
#define INGOT_AVX2
#endif

#define INGOT_EACH_PART _Pragma("GCC unroll 8") for (int part = 0; part < Parts; ++part)

namespace ingot::rt {

namespace detail {

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using)
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::Type;

#ifdef __AVX2__
inline constexpr int kRegisterLanes = 8;
#else
inline constexpr int kRegisterLanes = 4;
#endif

}  // namespace detail

/// T is float, bool, or an integer of up to 32 bits. Every lane has 32 bits, all set for true.
template <class T, int N>
struct Wide {
  static constexpr int Width = N < detail::kRegisterLanes ? N : detail::kRegisterLanes;
  static constexpr int Parts = N / Width;
  using Floats = detail::Vector<float, Width>;
  using Words = detail::Vector<uint32_t, Width>;
  using Integers = detail::Vector<int32_t, Width>;
  using Part = std::conditional_t<std::is_same_v<T, float>, Floats, Words>;
  /// What compares as T does.
  using Ordered = std::conditional_t<std::is_integral_v<T> && std::is_signed_v<T>, Integers, Part>;

  Part parts[Parts];

  Wide() = default;
  INGOT_FN Wide(T x) {
    if constexpr (std::is_same_v<T, float>) {
      INGOT_EACH_PART parts[part] = x - Part{};
    } else {
      INGOT_EACH_PART parts[part] = (std::is_same_v<T, bool> ? 0U - x : uint32_t(x)) + Part{};
    }
  }

  INGOT_FN T operator[](int lane) const {
    return static_cast<T>(parts[lane / Width][lane % Width]);
  }

#define INGOT_OPERATOR(Result, name, expression)       \
  friend INGOT_FN Result name(Wide a, Wide b) {        \
    Result result;                                     \
    INGOT_EACH_PART {                                  \
      const Part x = a.parts[part], y = b.parts[part]; \
      result.parts[part] = expression;                 \
    }                                                  \
    return result;                                     \
  }
  using Mask = Wide<bool, N>;
  INGOT_OPERATOR(Wide, operator+, x + y)
  INGOT_OPERATOR(Wide, operator-, x - y)
  INGOT_OPERATOR(Wide, operator*, x* y)
  INGOT_OPERATOR(Wide, operator/, x / y)
  INGOT_OPERATOR(Wide, operator&, x& y)
  INGOT_OPERATOR(Wide, operator|, x | y)
  INGOT_OPERATOR(Wide, operator^, x ^ y)
  INGOT_OPERATOR(Wide, operator<<, x << y)
  INGOT_OPERATOR(Wide, operator>>, x >> y)
  INGOT_OPERATOR(Mask, operator==, Words(x == y))
  INGOT_OPERATOR(Mask, operator!=, Words(x != y))
  INGOT_OPERATOR(Mask, operator<, Words(Ordered(x) < Ordered(y)))
  INGOT_OPERATOR(Mask, operator<=, Words(Ordered(x) <= Ordered(y)))
  INGOT_OPERATOR(Mask, operator>=, Words(Ordered(x) >= Ordered(y)))
  /// The first if it is the lesser or the greater, and else, as with a NaN, the second.
  INGOT_OPERATOR(Wide, lesser, least_of(x, y))
  INGOT_OPERATOR(Wide, greater, greatest_of(x, y))
#undef INGOT_OPERATOR

  friend INGOT_FN Wide blend(Mask mask, Wide yes, Wide no) {
    INGOT_EACH_PART {
      no.parts[part] = Integers(mask.parts[part]) < 0 ? yes.parts[part] : no.parts[part];
    }
    return no;
  }

  /// The same bits.
  template <class To>
  INGOT_FN Wide<To, N> as() const {
    Wide<To, N> result;
    INGOT_EACH_PART result.parts[part] = typename Wide<To, N>::Part(parts[part]);
    return result;
  }

 private:
  static INGOT_FN Part least_of(Part x, Part y) {
#ifdef INGOT_AVX2
    if constexpr (std::is_same_v<Part, detail::Vector<float, 8>>)
      return __builtin_ia32_minps256(x, y);
#endif
    return Ordered(x) < Ordered(y) ? x : y;
  }
  static INGOT_FN Part greatest_of(Part x, Part y) {
#ifdef INGOT_AVX2
    if constexpr (std::is_same_v<Part, detail::Vector<float, 8>>)
      return __builtin_ia32_maxps256(x, y);
#endif
    return Ordered(x) > Ordered(y) ? x : y;
  }
};

#define INGOT_WIDE          \
  template <class T, int N> \
  INGOT_FN
#define INGOT_FLOATS \
  template <int N>   \
  INGOT_FN Wide<float, N>

// What host_math.h's formulas need.
template <int N>
INGOT_FN Wide<uint32_t, N> bits_of_float(Wide<float, N> x) {
  return x.template as<uint32_t>();
}
INGOT_FLOATS float_of_bits(Wide<uint32_t, N> x) { return x.template as<float>(); }

template <int N, class T>
INGOT_FN Wide<T, N> spread(T x) {
  return x;
}

/// first, first + step, ...
template <int N>
INGOT_FN Wide<int32_t, N> counting(int32_t first, int32_t step) {
  constexpr int Parts = Wide<int32_t, N>::Parts, Width = N / Parts;
  static constexpr uint32_t Numbers[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Wide<int32_t, N> lanes;
  INGOT_EACH_PART __builtin_memcpy(&lanes.parts[part], Numbers + part * Width, 4 * Width);
  return lanes * step + first;
}

INGOT_WIDE Wide<T, N> op_add(Wide<T, N> a, Wide<T, N> b) { return a + b; }
INGOT_WIDE Wide<T, N> op_sub(Wide<T, N> a, Wide<T, N> b) { return a - b; }
INGOT_WIDE Wide<T, N> op_mul(Wide<T, N> a, Wide<T, N> b) { return a * b; }
INGOT_WIDE Wide<T, N> op_and(Wide<T, N> a, Wide<T, N> b) { return a & b; }
INGOT_WIDE Wide<T, N> op_or(Wide<T, N> a, Wide<T, N> b) { return a | b; }
INGOT_WIDE Wide<T, N> op_xor(Wide<T, N> a, Wide<T, N> b) { return a ^ b; }
INGOT_WIDE Wide<T, N> op_not(Wide<T, N> x) { return x ^ static_cast<T>(-1); }
INGOT_WIDE Wide<bool, N> op_equal(Wide<T, N> a, Wide<T, N> b) { return a == b; }
INGOT_WIDE Wide<bool, N> op_less(Wide<T, N> a, Wide<T, N> b) { return a < b; }
INGOT_WIDE Wide<bool, N> op_less_equal(Wide<T, N> a, Wide<T, N> b) { return a <= b; }
INGOT_WIDE Wide<bool, N> op_is_nan(Wide<T, N> x) { return x != x; }
INGOT_WIDE Wide<T, N> op_select(Wide<bool, N> mask, Wide<T, N> yes, Wide<T, N> no) {
  return blend(mask, yes, no);
}

/// `x`, or NaN where `source` is. All bits set are a NaN.
INGOT_WIDE Wide<T, N> with_nans_of(Wide<T, N> source, Wide<T, N> x) {
  if constexpr (std::is_same_v<T, float>) {
    return float_of_bits(bits_of_float(x) | op_is_nan(source).template as<uint32_t>());
  } else {
    return x;
  }
}
INGOT_WIDE Wide<T, N> op_min(Wide<T, N> a, Wide<T, N> b) { return with_nans_of(a, lesser(a, b)); }
INGOT_WIDE Wide<T, N> op_max(Wide<T, N> a, Wide<T, N> b) { return with_nans_of(a, greater(a, b)); }

INGOT_FLOATS op_div(Wide<float, N> a, Wide<float, N> b) { return a / b; }
INGOT_FLOATS op_neg(Wide<float, N> x) { return float_of_bits(bits_of_float(x) ^ 0x80000000U); }
INGOT_FLOATS op_abs(Wide<float, N> x) { return detail::magnitude(x); }
INGOT_FLOATS op_exp(Wide<float, N> x) { return detail::host_exp(x); }
INGOT_FLOATS op_expm1(Wide<float, N> x) { return detail::host_expm1(x); }
INGOT_FLOATS op_log1p(Wide<float, N> x) { return detail::host_log1p(x); }
INGOT_FLOATS op_erf(Wide<float, N> x) { return detail::host_erf(x); }
INGOT_FLOATS op_tanh(Wide<float, N> x) { return detail::host_tanh(x); }
INGOT_FLOATS op_sigmoid(Wide<float, N> x) { return detail::host_sigmoid(x); }

#ifdef INGOT_AVX2
#define INGOT_INSTRUCTION(name, x, avx2, neon) \
  if constexpr (sizeof(x) == 32)               \
    x = avx2;                                  \
  else                                         \
    INGOT_LANES(4) x[lane] = name(x[lane])
#elif defined(__aarch64__)
#define INGOT_INSTRUCTION(name, x, avx2, neon) asm(neon " %0.4s, %0.4s" : "+w"(x))
#else
#define INGOT_INSTRUCTION(name, x, avx2, neon) INGOT_LANES(N / Parts) x[lane] = name(x[lane])
#endif
#define INGOT_FUNCTION(name, avx2, neon)         \
  INGOT_FLOATS name(Wide<float, N> lanes) {      \
    constexpr int Parts = Wide<float, N>::Parts; \
    INGOT_EACH_PART {                            \
      auto x = lanes.parts[part];                \
      INGOT_INSTRUCTION(name, x, avx2, neon);    \
      lanes.parts[part] = x;                     \
    }                                            \
    return lanes;                                \
  }
INGOT_FUNCTION(op_sqrt, __builtin_ia32_sqrtps256(x), "fsqrt")
INGOT_FUNCTION(op_round, __builtin_ia32_roundps256(x, 8), "frintn")
INGOT_FUNCTION(op_floor, __builtin_ia32_roundps256(x, 9), "frintm")
INGOT_FUNCTION(op_ceil, __builtin_ia32_roundps256(x, 10), "frintp")
#undef INGOT_FUNCTION
#undef INGOT_INSTRUCTION

INGOT_FLOATS op_rsqrt(Wide<float, N> x) { return 1 / op_sqrt(x); }

/// To float or int32_t, from bool or an integer that int32_t holds.
template <class To, class T, int N>
INGOT_FN Wide<To, N> convert_lanes(Wide<T, N> x) {
  constexpr int Parts = Wide<T, N>::Parts;
  Wide<To, N> result;
  INGOT_EACH_PART {
    const auto number =
        typename Wide<T, N>::Integers(std::is_same_v<T, bool> ? x.parts[part] & 1 : x.parts[part]);
    result.parts[part] = __builtin_convertvector(number, typename Wide<To, N>::Part);
  }
  return result;
}

template <class Level, int N>
INGOT_FN Wide<Level, N> op_quantize(Wide<float, N> x) {
  return detail::host_level<Level>(x).template as<Level>();
}

#undef INGOT_FLOATS
#undef INGOT_WIDE

}  // namespace ingot::rt
