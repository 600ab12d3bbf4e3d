// Quantised weights as kernels load them; see "Packed weights" in docs/kernels.md. A level becomes
// a float without a conversion: masked in place under the right exponent, it reads as 2^n plus
// itself.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

/// (word & Mask) | Set, as one instruction.
template <uint32_t Mask, uint32_t Set>
INGOT_DEVICE uint32_t mask_and_set(uint32_t word) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "n"(Mask), "n"(Set));
  return word;
#else
  return (word & Mask) | Set;
#endif
}

INGOT_DEVICE uint32_t subtract_halves(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  const auto half = [](uint32_t bits) { return widen(Half{static_cast<uint16_t>(bits)}); };
  return pack_pair<Half>(half(a) - half(b), half(a >> 16) - half(b >> 16));
#endif
}

/// Both halves of `a` times one half of `factors`, which the instruction itself picks.
INGOT_DEVICE uint32_t scale_halves(uint32_t a, uint32_t factors, bool upper) {
#ifdef __CUDA_ARCH__
#define INGOT_SCALE(half)                                                \
  asm("{.reg .b16 low, high; .reg .b32 both; mov.b32 {low, high}, %1;"   \
      " mov.b32 both, {" half ", " half "}; mul.rn.f16x2 %0, %0, both;}" \
      : "+r"(a)                                                          \
      : "r"(factors))
  if (upper) {
    INGOT_SCALE("high");
  } else {
    INGOT_SCALE("low");
  }
#undef INGOT_SCALE
  return a;
#else
  const auto half = [](uint32_t bits) { return widen(Half{static_cast<uint16_t>(bits)}); };
  const float factor = half(upper ? factors >> 16 : factors);
  return pack_pair<Half>(half(a) * factor, half(a >> 16) * factor);
#endif
}

/// Each hexadecimal digit of `choice` picks one of the eight bytes of `low` and `high`.
INGOT_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choice));
  return low;
#else
  const uint64_t bytes = low | uint64_t{high} << 32;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (choice >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return picked;
#endif
}

/// A value for each of a lane's two rows. As one integer they wait in as few registers as they can.
template <class T>
struct RowPair {
  using Bits = std::conditional_t<sizeof(T) == 4, uint64_t,
                                  std::conditional_t<sizeof(T) == 2, uint32_t, uint16_t>>;
  Bits bits;

  INGOT_DEVICE void load(const T* from) {
    bits = load_packet<1>(reinterpret_cast<const Bits*>(from))[0];
  }
  INGOT_DEVICE T operator[](int row) const { return bit_cast<Packet<T, 2>>(bits)[row]; }
};

template <class F>
struct PackedFormat {
  static constexpr int Bits = F::LayoutB.bits, Block = F::LayoutB.block;
  static constexpr uint32_t Mask = (1U << Bits) - 1;
  static constexpr int PerWord = 32 / Bits, PacketK = 4 * PerWord, StepK = 4 * PacketK;
  static constexpr int Steps = (F::K + StepK - 1) / StepK, Blocks = (F::K + Block - 1) / Block;
  /// A packet's words form this many groups, each within one block.
  static constexpr int Groups = Block % PacketK == 0 ? 1 : Block % (PacketK / 2) == 0 ? 2 : 4;
  /// Then one exact subtraction takes off both the power of two and the zero point.
  static constexpr bool WholeZeros = std::is_integral_v<typename F::Zero>;
  static_assert(Block % PerWord == 0);

  /// A lane's packets of two rows, as loaded.
  struct Step {
    Packet<uint32_t, 4> words[2];
    RowPair<typename F::Scale> scales[Groups];
    RowPair<typename F::Zero> zeros[Groups];

    INGOT_DEVICE uint32_t whole_zero(int group, int row) const {
      constexpr auto Shared = static_cast<uint32_t>(F::LayoutB.zero);
      return !WholeZeros ? 0 : F::HasZeros ? static_cast<uint32_t>(zeros[group][row]) : Shared;
    }
  };
};

}  // namespace ingot::rt::portable
