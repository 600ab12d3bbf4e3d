// Float32 accuracy from tf32 instructions: a float is a high part, of tf32's digits, plus a low
// part.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

inline constexpr float RoundsToInfinity = 0x1.FFEp127F;

/// To nearest. What would round up to infinity is truncated instead, as NaN and infinity are.
INGOT_DEVICE uint32_t round_to_tf32(uint32_t bits) {
  return (fabsf(bit_cast<float>(bits)) < RoundsToInfinity ? bits + 0x1000U : bits) & 0xFFFFE000U;
}

INGOT_DEVICE uint32_t below_tf32(uint32_t bits) {
  return bit_cast<uint32_t>(bit_cast<float>(bits) - bit_cast<float>(round_to_tf32(bits)));
}

/// An infinite operand spoils the correction, and the main product is then the answer.
INGOT_DEVICE float corrected(float sum, float correction) {
  return fabsf(correction) < __builtin_huge_valf() ? sum + correction : sum;
}

/// The split for products that keep no sum of corrections apart. An infinity goes into the low
/// part, x less this, which meets only the other operand's high part. Its high part is 1: infinity
/// would meet zeros, and a large number would overflow against a low part of the other sign.
INGOT_DEVICE float high_part(float x) {
  constexpr uint32_t InfinityToOne = 0xBF800000U;
  const uint32_t bits = bit_cast<uint32_t>(x);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  uint32_t rounded;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
#else
  const uint32_t rounded = (bits + 0x1000U) & 0xFFFFE000U;
#endif
  return bit_cast<float>(fabsf(x) < RoundsToInfinity ? rounded : bits & InfinityToOne);
}

}  // namespace ingot::rt::portable
