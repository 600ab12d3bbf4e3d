// Brings rows of A and packed weights to shared memory, and unpacks the weights from there.
#pragma once

#include "runtime/cuda/packed_format.cuh"

namespace ingot::rt::portable {

/// A stage holds one step of k: `TileM` rows of A in swizzled panels of 64 columns, then the words,
/// scales and zero points of `Tiles` tiles of 16 rows of B.
template <class F, int TileM, int Tiles, int Threads>
struct UnpackingStage {
  using Element = typename F::Element;
  using Format = PackedFormat<F>;
  static constexpr int Bits = Format::Bits, Block = Format::Block, StepK = Format::StepK;
  static constexpr int TileColumns = 16 / F::Parts;
  static constexpr int AllTiles = (F::N + TileColumns - 1) / TileColumns;
  static constexpr bool EvenBlocks = Block % StepK == 0 || StepK % Block == 0;
  static constexpr int StepBlocks = (StepK + Block - 1) / Block + (EvenBlocks ? 0 : 1);

  static constexpr int PanelBytes = TileM * 128, WordsOffset = StepK / 64 * PanelBytes;
  static constexpr int ScalesOffset = WordsOffset + Tiles * 1024;
  static constexpr int BlockValues = Tiles * StepBlocks * 16;
  static constexpr int ZerosOffset = ScalesOffset + BlockValues * sizeof(typename F::Scale);
  static constexpr int End =
      ZerosOffset + (F::HasZeros ? BlockValues * sizeof(typename F::Zero) : 0);
  static constexpr int Bytes = (End + 1023) / 1024 * 1024;

  /// A packet of words gives this many operands of the tensor cores, each for 16 values of k.
  static constexpr int Slices = Format::PacketK / 16;
  using Fragments = uint32_t[Slices][4];
  static_assert(is_half_v<Element> && Block % 8 == 0);

  char* memory;

  static INGOT_DEVICE int first_block(unsigned step) { return step * StepK / Block; }

  INGOT_DEVICE void copy_a(const F& functor, int first_row, int step) const {
    constexpr int Packets = StepK / 8;
    static_assert(Threads % Packets == 0);
    for_each<TileM * Packets>([&](int base, unsigned own) {
      const int above = base / Packets, row = own / Packets, packet = own % Packets;
      const int k = step * StepK + packet * 8, wanted = first_row + row + above;
      const bool inside = F::K % StepK == 0 || k < F::K;
      const int m = F::M % TileM == 0 ? wanted : op_min(wanted, F::M - 1), at = inside ? k : 0;
      const int place =
          packet / 8 * PanelBytes + row * 128 + (packet % 8 ^ (row + above % 8) % 8) * 16;
      copy_async(memory + place + above * 128, functor.address_a(0, m, at),
                 inside && functor.has_a(0, m, at));
    });
  }

  /// Tiles and blocks past the end repeat the last ones.
  INGOT_DEVICE void copy_b(const F& functor, int first_tile, int step) const {
    using Offset = typename F::Offset;
    const auto tile = [&](int i) -> Offset {
      return AllTiles % Tiles == 0 ? first_tile + i : op_min(first_tile + i, AllTiles - 1);
    };
    static_assert(Threads % 64 == 0);
    for_each<Tiles * 64>([&](int base, unsigned own) {
      const Offset first = tile(own / 64), further = tile(own / 64 + base / 64) - first;
      const uint32_t* words =
          functor.words() + ((first * Format::Steps + step) * 256 + own % 64 * 4);
      copy_async(memory + packet_offset(own / 4, own % 4) + base * 16,
                 words + further * Format::Steps * 256);
    });
    const auto copy_blocks = [&](int offset, const auto* values) {
      constexpr int Packets = sizeof(*values);
      for_each<Tiles * StepBlocks * Packets>([&](int base, unsigned own) {
        const unsigned i = base + own;
        const int block =
            op_min<int>(first_block(step) + i / Packets % StepBlocks, Format::Blocks - 1);
        const auto* from = values + (tile(i / Packets / StepBlocks) * Format::Blocks + block) * 16;
        copy_async(memory + offset + i * 16, from + i % Packets * (16 / Packets));
      });
    };
    copy_blocks(ScalesOffset, functor.scales());
    if constexpr (F::HasZeros) copy_blocks(ZerosOffset, functor.zeros());
  }

  /// One of the step's four packets of a tile, as first operands. The four lanes of a row read the
  /// same words and each take their own levels, so A can stay in its natural order.
  /// `part` keeps the scales from one packet of a block to the next.
  INGOT_DEVICE void unpack(Fragments& to, typename Format::Step& part, int tile, int step,
                           int packet) const {
    constexpr int GroupK = Format::PacketK / Format::Groups;
    const int row = thread_index() % 32 / 4;
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int offset = packet_offset(row, packet) + tile * 1024 + half * 512;
      part.words[half] = load_packet<4>(reinterpret_cast<const uint32_t*>(memory + offset));
    }
    INGOT_UNROLL
    for (int group = 0; group < Format::Groups; ++group) {
      const unsigned k = packet * Format::PacketK + group * GroupK;
      if (EvenBlocks && Format::Groups == 1 && k % Block != 0) continue;
      const int block = EvenBlocks ? k / Block : (step * StepK + k) / Block - first_block(step);
      const int at = (tile * StepBlocks + block) * 16 + row * 2;
      part.scales[group].load(reinterpret_cast<const typename F::Scale*>(memory + ScalesOffset) +
                              at);
      if constexpr (F::HasZeros)
        part.zeros[group].load(reinterpret_cast<const typename F::Zero*>(memory + ZerosOffset) +
                               at);
    }
    INGOT_UNROLL
    for (int i = 0; i < 4 * Slices; ++i) {
      const int eighth = i / 2, half = i % 2;
      to[i / 4][i % 4] = weights(levels(part.words[half], eighth), part, eighth * 8 / GroupK, half);
    }
  }

 private:
  /// The second level of a pair lies this far up in the high half of its word.
  static constexpr int Shift = Bits % 8;

  /// A thread's items are a constant `base` plus its own number. Kept apart, they give addresses a
  /// constant away from each other, which need no registers.
  template <int Count, class Visit>
  static INGOT_DEVICE void for_each(Visit visit) {
    INGOT_UNROLL
    for (int base = 0; base < Count; base += Threads) {
      const unsigned own = thread_index() % unsigned{Threads};
      if (base + Threads <= Count || base + own < Count) visit(base, own);
    }
  }

  /// The XOR spreads one packet of eight neighbouring rows over all banks.
  static INGOT_DEVICE int packet_offset(unsigned row, int packet) {
    return WordsOffset + row * 64 + (packet ^ row / 2 % 4) * 16;
  }

  /// This lane's two of the levels 8 * eighth to 8 * eighth + 7, one in each half, among other
  /// bits.
  static INGOT_DEVICE uint32_t levels(const Packet<uint32_t, 4>& words, int eighth) {
    const uint32_t own = thread_index() % 4U;
    if constexpr (Bits == 8) {
      return pick_bytes(words[2 * eighth], words[2 * eighth + 1], own * 0x202 + 0x100);
    } else if constexpr (Bits == 4) {
      return pick_bytes(words[eighth], 0, own * 0x101);
    } else {
      return pick_bytes(words[eighth / 2] >> 4 * own, 0, eighth % 2 * 0x202);
    }
  }

  /// Either way, each weight is rounded once.
  static INGOT_DEVICE uint32_t weights(uint32_t pair, const typename Format::Step& part, int group,
                                       int half) {
    constexpr uint32_t Mask = Format::Mask;
    const uint32_t whole_zero = part.whole_zero(group, half);
    if constexpr (std::is_same_v<Element, Half> && std::is_same_v<typename F::Scale, Half> &&
                  Format::WholeZeros) {
      constexpr uint32_t Ones = 1 | 1 << (16 + Shift), Exponents = 25 << 10 | (25 - Shift) << 26;
      const uint32_t centred = subtract_halves(mask_and_set<Mask * Ones, Exponents>(pair),
                                               whole_zero * Ones + Exponents);
      return scale_halves(centred, part.scales[group].bits, half == 1);
    } else {
      constexpr uint32_t Low = 150 << 23, High = (150 - Shift) << 23;
      const auto weight = [&](uint32_t raised, uint32_t power) {
        float centred = bit_cast<float>(raised) - (bit_cast<float>(power) + whole_zero);
        if constexpr (!Format::WholeZeros) centred -= part.zeros[group][half];
        return centred * convert<float>(part.scales[group][half]);
      };
      return pack_pair<Element>(weight(mask_and_set<Mask, Low>(pair), Low),
                                weight(mask_and_set<Mask << Shift, High>(pair >> 16), High));
    }
  }
};

}  // namespace ingot::rt::portable
