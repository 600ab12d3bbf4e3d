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

/// The quicker split, which needs no such care. An infinity goes into the low part, x less this,
/// which meets only the other operand's high part. In the high part it would meet a zero.
INGOT_DEVICE float high_part(float x) {
  constexpr float Largest = 0x1.FFCp127F;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  uint32_t bits;
  asm("{.reg .f32 x; min.xorsign.abs.f32 x, %1, %2; cvt.rn.tf32.f32 %0, x;}"
      : "=r"(bits)
      : "f"(x), "f"(Largest));
  return bit_cast<float>(bits);
#else
  const uint32_t bits = bit_cast<uint32_t>(fminf(fmaxf(x, -Largest), Largest));
  return bit_cast<float>((bits + 0x1000U) & 0xFFFFE000U);
#endif
}

}  // namespace ingot::rt::portable
