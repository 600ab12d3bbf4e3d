// Rounds floats to 8-bit levels: to nearest, ties to even, saturating.
#pragma once

#include "runtime/math.h"

namespace ingot::rt {

namespace detail {

/// Two codes in one halfword, `low` in its low byte.
template <int ExponentBits>
INGOT_FN uint16_t float8_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pair;
  if constexpr (ExponentBits == 4) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  constexpr uint32_t Dropped = 16 + ExponentBits, Rebias = 128 - (1 << (ExponentBits - 1));
  const auto code = [](float x) {
    const float size = op_min(op_abs(x), ExponentBits == 4 ? 448.0F : 57344.0F);
    const auto bits = bit_cast<uint32_t>(size);
    // Adding this leaves a subnormal's rounded digits at the bottom of the mantissa.
    constexpr uint32_t Rounder = (Rebias + 1 + Dropped) << 23;
    const uint32_t subnormal = bit_cast<uint32_t>(size + bit_cast<float>(Rounder)) - Rounder;
    const uint32_t normal =
        (bits - (Rebias << 23) + (1U << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
    const uint32_t sign = bit_cast<uint32_t>(x) >> 24 & 0x80U;
    return x != x ? 0x7FU : sign | (bits < (Rebias + 1) << 23 ? subnormal : normal);
  };
  return static_cast<uint16_t>(code(low) | code(high) << 8);
#endif
}

/// An integer level, extended to 32 bits.
template <class Level, class F>
INGOT_FN auto host_level(F x) {
  constexpr float Lowest = std::is_signed_v<Level> ? -128 : 0;
  if constexpr (std::is_signed_v<Level>) x = blend(x == x, x, F(0));
  F bounded = lesser(greater(x, F(Lowest)), F(Lowest + 255));
  return bits_of_float(bounded + kRounder) - bit_cast<uint32_t>(float{kRounder});
}

}  // namespace detail

/// x / scale, for a constant scale, correctly rounded unless it is far below 1. A division's branch
/// would hold up the loads after it. Brisebarre, Muller and Raina (2004) prove the method.
INGOT_FN float over_scale(float x, float scale) {
  const float reciprocal = 1 / scale, guess = x * reciprocal;
  const float better = INGOT_LIBM(fmaf)(INGOT_LIBM(fmaf)(-guess, scale, x), reciprocal, guess);
  return op_abs(guess) < 0x1p64F && x != 0 ? better : guess;
}

#ifdef __CUDA_ARCH__
/// As op_quantize, for two values at once. They go below the low half of `above`.
template <class Level>
__device__ __forceinline__ uint32_t quantize_pair(float low, float high, uint32_t above) {
  if constexpr (is_float8_v<Level>) {
    // ptxas makes the conversion do this itself.
    uint32_t word;
    asm("mov.b32 %0, {%1, %2};"
        : "=r"(word)
        : "h"(detail::float8_pair<Level::ExponentBits>(low, high)),
          "h"(static_cast<uint16_t>(above)));
    return word;
  } else {
    if constexpr (!std::is_signed_v<Level>) {
      // Without these, ptxas 13.0 folds a ReLU before them into F2IP.U8.RELU, which an H100 refuses
      // as an illegal instruction.
      low = __fadd_rn(low, 0.0F);
      high = __fadd_rn(high, 0.0F);
    }
    // ptxas makes one instruction of the two roundings and the packing.
    const int first = __float2int_rn(low), second = __float2int_rn(high);
    uint32_t word;
    if constexpr (std::is_signed_v<Level>) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
          : "=r"(word)
          : "r"(second), "r"(first), "r"(above));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;"
          : "=r"(word)
          : "r"(second), "r"(first), "r"(above));
    }
    return word;
  }
}
#endif

/// NaN gives an integer 0, and a float8 NaN.
template <class Level>
INGOT_FN Level op_quantize(float x) {
  if constexpr (is_float8_v<Level>) {
    return {static_cast<uint8_t>(detail::float8_pair<Level::ExponentBits>(x, 0))};
  } else {
#ifdef __CUDA_ARCH__
    return static_cast<Level>(quantize_pair<Level>(x, 0, 0));
#else
    return static_cast<Level>(detail::host_level<Level>(x));
#endif
  }
}

}  // namespace ingot::rt
