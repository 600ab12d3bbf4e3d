// The 8-bit and 16-bit float types, and conversion between all element types.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define INGOT_FN __host__ __device__ __forceinline__
#else
#define INGOT_FN inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define INGOT_UNROLL _Pragma("unroll")
#define INGOT_UNROLL_SOME _Pragma("unroll 4")
#else
#define INGOT_UNROLL
#define INGOT_UNROLL_SOME
#endif

namespace ingot::rt {

/// Storage only: arithmetic on these is done in float.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <int Exponent>
struct Float8 {
  static constexpr int ExponentBits = Exponent;
  uint8_t bits;
};
using Float8E4M3 = Float8<4>;
using Float8E5M2 = Float8<5>;

template <class To, class From>
INGOT_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

INGOT_FN float widen(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

INGOT_FN float widen(Half x) {
#ifdef __CUDA_ARCH__
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
#else
  // Scaling rebiases the exponent, and normalises subnormals too.
  const uint32_t magnitude = (x.bits & 0x7FFFU) << 13;
  const uint32_t finite = bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112F);
  const uint32_t bits = magnitude >= 0x0F800000U ? magnitude | 0x7F800000U : finite;
  return bit_cast<float>(bits | (x.bits & 0x8000U) << 16);
#endif
}

INGOT_FN float widen(Float8E5M2 x) { return widen(Half{static_cast<uint16_t>(x.bits << 8)}); }

INGOT_FN float widen(Float8E4M3 x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(uint16_t{x.bits}));
  return widen(Half{static_cast<uint16_t>(pair)});
#else
  const int magnitude = x.bits & 0x7F, sign = (x.bits & 0x80) << 8;
  return 256 *
         widen(Half{static_cast<uint16_t>(magnitude == 0x7F ? 0x7E00 : sign | magnitude << 7)});
#endif
}

/// To nearest, ties to even.
template <class T>
INGOT_FN T round_to(float x) {
  T result;
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  } else {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  }
#else
  const auto bits = bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  uint32_t rounded = 0;
  if constexpr (std::is_same_v<T, Half>) {
    // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the mantissa.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    const uint32_t normal = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1)) >> 13;
    rounded = magnitude < 0x38800000U ? subnormal : normal;
    if (magnitude >= 0x47800000U) rounded = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  } else {
    rounded = (magnitude + 0x7FFFU + (magnitude >> 16 & 1)) >> 16;
    if (magnitude > 0x7F800000U) rounded = 0x7FC0U;
  }
  result.bits = static_cast<uint16_t>(rounded | (bits >> 16 & 0x8000U));
#endif
  return result;
}

/// Two rounded values in one word, `low` in its low half.
template <class T>
INGOT_FN uint32_t pack_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  uint32_t pair;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return round_to<T>(low).bits | uint32_t{round_to<T>(high).bits} << 16;
#endif
}

template <class T>
constexpr bool is_half_v = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
constexpr bool is_float8_v = std::is_same_v<T, Float8E4M3> || std::is_same_v<T, Float8E5M2>;

/// ONNX's Cast. Floats truncate to integers, saturating at 32 or 64 bits, and NaN gives 0.
/// Integers wrap.
template <class To, class From>
INGOT_FN To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_half_v<From> || is_float8_v<From>) {
    return convert<To>(widen(x));
  } else if constexpr (is_half_v<To>) {
    return round_to<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != From{0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<(sizeof(To) < 4), int32_t, To>;
    constexpr Wide Highest = std::make_unsigned_t<Wide>(-1) >> (std::is_signed_v<Wide> ? 1 : 0);
    constexpr Wide Lowest = ~Highest;
    if (x != x) return 0;
    if (x <= static_cast<From>(Lowest)) return static_cast<To>(Lowest);
    return static_cast<To>(x >= static_cast<From>(Highest) ? Highest : static_cast<Wide>(x));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace ingot::rt
