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

}  // namespace ingot::rt::portable
