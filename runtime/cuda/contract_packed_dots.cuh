// A lane's dot products of rows of A with packets of quantised weights.
#pragma once

#include "runtime/cuda/packed_format.cuh"

namespace ingot::rt::portable {

/// In float32 arithmetic. All eight groups of lanes read the same activations.
template <class F>
struct PackedDots : PackedFormat<F> {
  using Format = PackedFormat<F>;
  using Element = typename F::Element;
  using Format::Bits, Format::Groups, Format::PacketK, Format::PerWord;
  static constexpr int PacketSize = 16 / sizeof(Element);
  static constexpr int Rows = F::M, RowLength = Format::Steps * Format::StepK;
  static constexpr int Run = PerWord < PacketSize ? PerWord : PacketSize;

  float sums[F::M][2] = {};

  /// Where element k of a row of A is kept: the four lanes of a group then read different banks.
  static INGOT_DEVICE int kept_at(int k) {
    return PacketK >= 4 * PacketSize ? k ^ k / PacketK % 4 * PacketSize : k;
  }

  static INGOT_DEVICE void keep(Element* row, int k, const Packet<Element, PacketSize>& values) {
    store_packet(row + kept_at(k), values);
  }

  template <int First = 0>
  static INGOT_DEVICE void unpack(uint32_t word, float zero, float (&weights)[PerWord]) {
    constexpr int Shift = First * Bits % 16;
    constexpr uint32_t Exponent = uint32_t{150 - Shift} << 23;
    const auto raised = bit_cast<float>(
        mask_and_set<Format::Mask << Shift, Exponent>(First * Bits < 16 ? word : word >> 16));
    const auto power = bit_cast<float>(Exponent);
    weights[First] = Format::WholeZeros ? raised - (power + zero) : raised - power - zero;
    if constexpr (First + 1 < PerWord) unpack<First + 1>(word, zero, weights);
  }

  /// The step starts at `k`.
  INGOT_DEVICE void add(const typename Format::Step& step, const Element* a, int k) {
    k += thread_index() % 4 * PacketK;
    INGOT_UNROLL
    for (int group = 0; group < Groups; ++group) {
      float partial[F::M][2] = {};
      INGOT_UNROLL
      for (int word = group * 4 / Groups; word < (group + 1) * 4 / Groups; ++word) {
        float weights[2][PerWord];
        INGOT_UNROLL
        for (int row = 0; row < 2; ++row) {
          const float zero = Format::WholeZeros ? static_cast<float>(step.whole_zero(group, row))
                                                : static_cast<float>(step.zeros[group][row]);
          unpack(step.words[row][word], zero, weights[row]);
        }
        INGOT_UNROLL
        for (int i = 0; i < F::M * PerWord; i += Run) {
          const int m = i / PerWord, first = i % PerWord;
          const auto values =
              load_packet<Run>(a + m * RowLength + kept_at(k + word * PerWord + first));
          INGOT_UNROLL
          for (int j = 0; j < 2 * Run; ++j) {
            partial[m][j % 2] = fmaf(convert<float>(values[j / 2]), weights[j % 2][first + j / 2],
                                     partial[m][j % 2]);
          }
        }
      }
      INGOT_UNROLL
      for (int i = 0; i < 2 * F::M; ++i) {
        const auto scale = convert<float>(step.scales[group][i % 2]);
        sums[i / 2][i % 2] = fmaf(partial[i / 2][i % 2], scale, sums[i / 2][i % 2]);
      }
    }
  }
};

/// On a tensor core, with the weights as its first operand. Columns 2q and 2q + 1 of the second
/// operand are two rows of A where lane q of a group holds the weights, and zeros elsewhere. So
/// each lane gets back the dot products of its own packets, to which it can apply its own scales.
template <class F>
  requires(std::is_same_v<typename F::Element, Half> && F::LayoutB.bits >= 4)
struct PackedDots<F> : PackedFormat<F> {
  using Format = PackedFormat<F>;
  using Format::Bits, Format::Groups, Format::PerWord;
  static constexpr int Pairs = PerWord / 2;
  /// The extra row is all zeros. The extra packet moves each row to other banks.
  static constexpr int Rows = F::M + 1, RowLength = Format::Steps * Format::StepK + 8;

  float sums[F::M][2] = {};

  /// The two halves of a word unpack together, so A is kept with element i beside i + Pairs.
  static INGOT_DEVICE void keep(Half* row, int k, const Packet<Half, 8>& values) {
    Packet<Half, 8> paired;
    INGOT_UNROLL
    for (int i = 0; i < 8; ++i) {
      paired[i] = values[i / PerWord * PerWord + i % PerWord / 2 + i % 2 * Pairs];
    }
    store_packet(row + k, paired);
  }

  template <int Shift>
  static INGOT_DEVICE uint32_t unpack(uint32_t word, const typename Format::Step& step, int group,
                                      int row) {
    constexpr uint32_t Both = 0x10001, Exponents = ((25U - Shift) << 10) * Both;
    const uint32_t centred =
        subtract_halves(mask_and_set<(Format::Mask << Shift) * Both, Exponents>(word),
                        step.whole_zero(group, row) * (Both << Shift) + Exponents);
    if constexpr (Format::WholeZeros) {
      return centred;
    } else {
      return subtract_halves(centred,
                             pack_pair<Half>(step.zeros[group][row], step.zeros[group][row]));
    }
  }

  INGOT_DEVICE void add(const typename Format::Step& step, const Half* a, int k) {
    const int lane = thread_index() % 32, odd = lane / 4 % 2;
    const bool feeds = lane / 8 == lane % 4;
    a += k + lane / 8 * Format::PacketK;
    INGOT_UNROLL
    for (int group = 0; group < Groups; ++group) {
      float partial[(F::M + 1) / 2][4] = {};
      INGOT_UNROLL
      for (int word = group * 4 / Groups; word < (group + 1) * 4 / Groups; ++word) {
        uint32_t weights[Pairs / 2][4];
        INGOT_UNROLL
        for (int i = 0; i < 2 * Pairs; ++i) {
          const int row = i % 2, pair = i / 2;
          const uint32_t bytes = step.words[row][word] >> (pair * Bits / 8 * 8);
          weights[i / 4][i % 4] = pair * Bits % 8 == 0 ? unpack<0>(bytes, step, group, row)
                                                       : unpack<4>(bytes, step, group, row);
        }
        INGOT_UNROLL
        for (int m = 0; m < F::M; m += 2) {
          const Half* row = a + (feeds && m + odd < F::M ? m + odd : F::M) * RowLength;
          const auto values =
              load_packet<Pairs>(reinterpret_cast<const uint32_t*>(row + word * PerWord));
          INGOT_UNROLL
          for (int i = 0; i < Pairs / 2; ++i) {
            mma<Half>(partial[m / 2], weights[i], values[2 * i], values[2 * i + 1]);
          }
        }
      }
      INGOT_UNROLL
      for (int i = 0; i < 2 * F::M; ++i) {
        const int m = i / 2, row = i % 2;
        const auto scale = convert<float>(step.scales[group][row]);
        sums[m][row] = fmaf(partial[m / 2][2 * row + m % 2], scale, sums[m][row]);
      }
    }
  }
};

}  // namespace ingot::rt::portable
