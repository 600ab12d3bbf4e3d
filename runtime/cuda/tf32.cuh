// Float32 accuracy from tf32 instructions: a float is a high part, of tf32's digits, plus a low
// part.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

/// To nearest. What would round up to infinity is truncated instead, as NaN and infinity are.
INGOT_DEVICE uint32_t round_to_tf32(uint32_t bits) {
  return (fabsf(bit_cast<float>(bits)) < 0x1.FFEp127F ? bits + 0x1000U : bits) & 0xFFFFE000U;
}

INGOT_DEVICE uint32_t below_tf32(uint32_t bits) {
  return bit_cast<uint32_t>(bit_cast<float>(bits) - bit_cast<float>(round_to_tf32(bits)));
}

/// An infinite operand spoils the correction, and the main product is then the answer.
INGOT_DEVICE float corrected(float sum, float correction) {
  return fabsf(correction) < __builtin_huge_valf() ? sum + correction : sum;
}

/// The split whose sums need no corrected(). An infinity goes into the low part, x
/// less this, which meets only the other operand's high part. Its own high part is a half: infinity
/// would meet zeros, and a large number would overflow against a low part of the other sign.
INGOT_DEVICE float high_part(float x) {
  constexpr float Largest = 0x1.FFCp127F;
  constexpr uint32_t LargestToHalf = 0xBF800000U;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  uint32_t bits;
  asm("{.reg .f32 x; min.xorsign.abs.f32 x, %1, %2; cvt.rn.tf32.f32 %0, x;}"
      : "=r"(bits)
      : "f"(x), "f"(Largest));
#else
  const uint32_t bits =
      (bit_cast<uint32_t>(fminf(fmaxf(x, -Largest), Largest)) + 0x1000U) & 0xFFFFE000U;
#endif
  return bit_cast<float>(fabsf(x) == __builtin_huge_valf() ? bits & LargestToHalf : bits);
}

}  // namespace ingot::rt::portable
