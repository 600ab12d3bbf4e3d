// The kernels of kernels.h, written once over a struct `Isa` that has a processor's vector types
// and its few special instructions. Each sum has one order, whatever the vectors' width.
#pragma once

#include "runtime/cpu/kernels.h"
#include "runtime/math.h"

#define INGOT_UNROLL_ALL _Pragma("GCC unroll 16")

namespace ingot::rt::vectors {

template <class Isa>
constexpr int Lanes = sizeof(typename Isa::Floats) / 4;

template <class Vector>
INGOT_FN Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class Vector>
INGOT_FN void store(void* to, const Vector& vector) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

/// One word in every lane.
template <class Vector>
INGOT_FN Vector spread(const void* from) {
#ifdef __aarch64__
  // g++ would load and then duplicate, which takes a turn from the multiplications.
  Vector vector;
  asm("ld1r {%0.4s}, %1" : "=w"(vector) : "Q"(*static_cast<const char (*)[4]>(from)));
  return vector;
#else
  return load<std::remove_cvref_t<decltype(Vector{}[0])>>(from) - Vector{};
#endif
}

/// Into the second cache, since the first would lose it before it is needed.
INGOT_FN void fetch(const void* line) { __builtin_prefetch(line, 0, 2); }

// A `Step` adds the products of a word of A and of B in each lane. It takes B's word in `Halves`
// parts, each of which meets a word of A.

template <class Isa>
struct FloatStep {
  using Vector = typename Isa::Floats;
  static constexpr int Halves = 1;

  static INGOT_FN Vector part(Vector b, int /*half*/) { return b; }
  static INGOT_FN void add(Vector& sum, Vector a, Vector b) { sum = Isa::multiply_add(a, b, sum); }
};

/// Without a dot product of bytes, the even and the odd ones are multiplied as 16-bit numbers.
/// x86's own instruction for pairs of bytes would saturate.
template <class Isa, bool SignedB>
struct SplitStep {
  using Vector = typename Isa::Words;
  using Shorts = typename Isa::Shorts;
  static constexpr int Halves = 2;

  static INGOT_FN Vector part(Vector b, int half) {
    if constexpr (SignedB) return Vector((half == 0 ? Shorts(b << 8) : Shorts(b)) >> 8);
    return (half == 0 ? b : b >> 8) & 0x00FF00FF;
  }
  static INGOT_FN void add(Vector& sum, Vector a, Vector b) {
    Isa::add_pairs(sum, Shorts(a), Shorts(b));
  }
};

template <class Isa, bool SignedB>
struct DotStep {
  using Vector = typename Isa::Words;
  static constexpr int Halves = 1;

  static INGOT_FN Vector part(Vector b, int /*half*/) { return b; }
  static INGOT_FN void add(Vector& sum, Vector a, Vector b) {
    Isa::template add_dots<SignedB>(sum, a, b);
  }
};

template <int Rows>
INGOT_FN bool is_padding(const void* const* pieces, const void* padding) {
  for (int row = 0; row < Rows; ++row) {
    if (pieces[row] != padding) return false;
  }
  return true;
}

/// All the sums stay in registers from the first step to the last.
template <class Isa, class Step, int Rows, int Panels, int Columns = Panels * PanelColumns>
__attribute__((noinline)) void multiply_part(const Block& block, int first_panel) {
  using Vector = typename Step::Vector;
  constexpr bool Streams = Rows < BlockRows;
  constexpr int InPanel = PanelColumns / Lanes<Isa>, Vectors = Columns / Lanes<Isa>;
  const int64_t stride = block.panel_bytes, run_bytes = int64_t{4} * Step::Halves * block.run_words;
  const char* b = block.b + first_panel * stride;
  const char* upcoming = block.upcoming + (Streams ? first_panel * stride : 0);
  const int64_t upcoming_step = block.upcoming_step;
  Vector sums[Rows][Vectors];
  INGOT_UNROLL_ALL
  for (int row = 0; row < Rows; ++row) {
    INGOT_UNROLL_ALL
    for (int i = 0; i < Vectors; ++i) sums[row][i] = Vector{};
  }
  const void* const* pieces = block.a;
  for (int runs = block.runs; runs > 0; --runs, pieces += block.a_stride) {
    if (is_padding<Rows>(pieces, block.padding)) {
      b += int64_t{block.run_words} * PanelStepBytes;
      continue;
    }
    const char* a[Rows];
    INGOT_UNROLL_ALL
    for (int row = 0; row < Rows; ++row) a[row] = static_cast<const char*>(pieces[row]) + run_bytes;
    int64_t k = -run_bytes;
    do {
      INGOT_UNROLL_ALL
      for (int panel = 0; panel < (Streams ? Panels : 1); ++panel) fetch(upcoming + panel * stride);
      INGOT_UNROLL_ALL
      for (int half = 0; half < Step::Halves; ++half) {
        Vector columns[Vectors];
        INGOT_UNROLL_ALL
        for (int i = 0; i < Vectors; ++i) {
          const char* from = b + i / InPanel * stride + i % InPanel * sizeof(Vector);
          columns[i] = Step::part(load<Vector>(from), half);
        }
        INGOT_UNROLL_ALL
        for (int row = 0; row < Rows; ++row) {
          const auto x = spread<Vector>(a[row] + k + 4 * half);
          INGOT_UNROLL_ALL
          for (int i = 0; i < Vectors; ++i) Step::add(sums[row][i], x, columns[i]);
        }
        // No register is free to keep B's word in for its second half.
        if constexpr (Step::Halves > 1) asm("" : "+r"(b));
      }
      b += PanelStepBytes;
      upcoming += upcoming_step;
    } while ((k += 4 * Step::Halves) != 0);
  }

  const int64_t sums_stride = block.sums_stride;
  auto* to = static_cast<float*>(block.sums) + first_panel * PanelColumns;
  const bool adds = block.adds;
  INGOT_UNROLL_ALL
  for (int row = 0; row < Rows; ++row) {
    INGOT_UNROLL_ALL
    for (int i = 0; i < Vectors; ++i) {
      float* place = to + row * sums_stride + i * Lanes<Isa>;
      store(place, adds ? load<Vector>(place) + sums[row][i] : sums[row][i]);
    }
  }
}

/// Takes as many panels at a time as the registers hold.
template <class Isa, class Step, int Rows, int Panels = BlockPanels>
INGOT_FN void multiply_rows(const Block& block, int panel = 0) {
  constexpr int Vectors = Panels * PanelColumns / Lanes<Isa>;
  if constexpr ((Rows + 1) * Vectors + Step::Halves <= Isa::Registers || Panels == 1) {
    for (; panel + Panels <= block.panels; panel += Panels) {
      multiply_part<Isa, Step, Rows, Panels>(block, panel);
    }
  }
  if constexpr (Panels > 1) multiply_rows<Isa, Step, Rows, Panels / 2>(block, panel);
}

template <class Isa, class Step>
void multiply(const Block& block) {
  if (block.rows == 1) return multiply_rows<Isa, Step, 1>(block);
  if (block.rows <= BlockRows / 2) return multiply_rows<Isa, Step, BlockRows / 2>(block);
  if constexpr (Lanes<Isa> < PanelColumns) {
    if (block.is_narrow) return multiply_part<Isa, Step, BlockRows, 1, PanelColumns / 2>(block, 0);
  }
  multiply_rows<Isa, Step, BlockRows>(block);
}

template <class Isa>
void widen_halves(const void* __restrict from, int count, float* __restrict to) {
  const auto* values = static_cast<const Half*>(from);
  for (int i = 0; i < count; i += 8) Isa::widen_eight(values + i, to + i);
}

template <class Isa>
void widen_bfloats(const void* __restrict from, int count, float* __restrict to) {
  const auto* values = static_cast<const BFloat16*>(from);
  for (int i = 0; i < count; ++i) to[i] = widen(values[i]);
}

/// The level in the lowest bits of each lane, less its zero point.
template <class Isa, int Bits, bool HasZeros>
INGOT_FN auto centred(typename Isa::Words words, typename Isa::Floats zero) {
  if constexpr (Bits <= 4 && Lanes<Isa> == 16) {
    // One permutation masks and converts, and subtracts too if all lanes have one zero point.
    constexpr typename Isa::Words Indices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const auto table = Isa::to_floats(Indices & ((1 << Bits) - 1));
    return HasZeros ? Isa::look_up(table, words) - zero : Isa::look_up(table - zero, words);
  } else {
    return Isa::to_floats(words & ((1 << Bits) - 1)) - zero;
  }
}

template <class Isa, int Bits, bool HasZeros>
struct Packed {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  static constexpr int PerWord = 32 / Bits;

  static INGOT_FN Floats zero_of(const PackedPanel& panel, int place) {
    return HasZeros ? load<Floats>(panel.zeros + place) : spread<Floats>(&panel.zero);
  }

  static INGOT_FN Words next_word(const uint32_t*& words, int64_t ahead) {
    fetch(reinterpret_cast<const char*>(words) + ahead);
    words += PanelColumns;
    return load<Words>(words - PanelColumns);
  }

  static void run(const PackedPanel panel, float* to) {
    for (int lane = 0; lane < PanelColumns; lane += Lanes<Isa>) {
      const uint32_t* words = panel.words + int64_t{panel.k} / PerWord * PanelColumns + lane;
      int block = 0, left = panel.block - panel.k % panel.block;
      Floats scale = load<Floats>(panel.scales + lane), zero = zero_of(panel, lane);
      for (int k = 0; k < panel.depth; k += PerWord) {
        const Words word = next_word(words, panel.ahead);
        INGOT_UNROLL_ALL
        for (int i = 0; i < PerWord; ++i) {
          store(to + (k + i) * PanelColumns + lane,
                centred<Isa, Bits, HasZeros>(word >> (i * Bits), zero) * scale);
          if (__builtin_expect(--left != 0, 1) || ++block == panel.blocks) continue;
          left = panel.block;
          scale = load<Floats>(panel.scales + block * PanelColumns + lane);
          zero = zero_of(panel, block * PanelColumns + lane);
        }
      }
    }
  }

  static void run(const PackedPanel panel, const float* a, float* sums) {
    for (int lane = 0; lane < PanelColumns; lane += Lanes<Isa>) {
      const uint32_t* words = panel.words + int64_t{panel.k} / PerWord * PanelColumns + lane;
      auto total = load<Floats>(sums + lane);
      int end = panel.block - panel.k % panel.block;
      for (int k = 0, place = lane; k < panel.depth; end += panel.block, place += PanelColumns) {
        const Floats zero = zero_of(panel, place);
        Floats parts[4]{};  // So that no sum waits for the one before.
        for (const int last = op_min(end, panel.depth); k < last; k += PerWord) {
          const Words word = next_word(words, panel.ahead);
          INGOT_UNROLL_ALL
          for (int i = 0; i < PerWord; ++i) {
            parts[i % 4] = Isa::multiply_add(centred<Isa, Bits, HasZeros>(word >> (i * Bits), zero),
                                             spread<Floats>(a + k + i), parts[i % 4]);
          }
        }
        total = Isa::multiply_add((parts[0] + parts[1]) + (parts[2] + parts[3]),
                                  load<Floats>(panel.scales + place), total);
      }
      store(sums + lane, total);
    }
  }
};

template <class Isa, class... Arguments>
void run_packed(const PackedPanel& panel, Arguments... arguments) {
  const bool zeros = panel.zeros != nullptr;
  (panel.bits == 8   ? zeros ? Packed<Isa, 8, true>::run(panel, arguments...)
                             : Packed<Isa, 8, false>::run(panel, arguments...)
   : panel.bits == 4 ? zeros ? Packed<Isa, 4, true>::run(panel, arguments...)
                             : Packed<Isa, 4, false>::run(panel, arguments...)
   : zeros           ? Packed<Isa, 2, true>::run(panel, arguments...)
                     : Packed<Isa, 2, false>::run(panel, arguments...));
}

/// exp(x) for x <= 0. What would soon be subnormal, and so very slow, is zero.
template <class Isa>
INGOT_FN typename Isa::Floats weight_of(typename Isa::Floats x) {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using namespace detail;
  constexpr float Least = -80;
  const Floats bounded = x < Least ? Least - Floats{} : x;
  const Floats shifted = bounded * kLog2E + kRounder;
  const Floats n = shifted - kRounder;
  const Floats r = bounded - n * kLn2High - n * kLn2Low;
  const Floats tail = kExp2 + r * (kExp3 + r * (kExp4 + r * (kExp5 + r * kExp6)));
  const auto power = Floats((Words(shifted) + 127) << 23);
  return x < Least ? Floats{} : (1 + (r + r * r * tail)) * power;
}

template <class Isa>
float weigh(float* scores, int count, float scale, SoftmaxRow& row) {
  using Floats = typename Isa::Floats;
  using Quad = float __attribute__((vector_size(16)));
  constexpr int InPanel = PanelColumns / Lanes<Isa>;
  auto peaks = spread<Floats>(&row.peak);
  for (int i = 0; i < count; i += Lanes<Isa>) {
    const auto next = load<Floats>(scores + i);
    peaks = next > peaks ? next : peaks;
  }
  float lanes[PanelColumns];
  store(lanes, peaks);
  auto four = load<Quad>(lanes);
  for (int i = 4; i < Lanes<Isa>; i += 4) {
    four = load<Quad>(lanes + i) > four ? load<Quad>(lanes + i) : four;
  }
  float peak = four[0];
  for (int i = 1; i < 4; ++i) peak = four[i] > peak ? four[i] : peak;
  const float origin = peak == SoftmaxRow().peak ? 0 : peak;

  Floats totals[InPanel]{};
  for (float* panel = scores; panel < scores + count; panel += PanelColumns) {
    INGOT_UNROLL_ALL
    for (int i = 0; i < InPanel; ++i) {
      const Floats weights =
          weight_of<Isa>((load<Floats>(panel + i * Lanes<Isa>) - origin) * scale);
      store(panel + i * Lanes<Isa>, weights);
      totals[i] += weights;
    }
  }
  store(lanes, totals);
  four = (load<Quad>(lanes) + load<Quad>(lanes + 8)) +
         (load<Quad>(lanes + 4) + load<Quad>(lanes + 12));
  const float shrink = weight_of<Isa>((row.peak - origin) * scale - Floats{})[0];
  row = {peak, row.total * shrink + ((four[0] + four[2]) + (four[1] + four[3]))};
  return shrink;
}

template <class Isa, template <class, bool> class ByteStep>
constexpr Kernels kernels_for(const char* name, bool mixes_signs = true) {
  return {name,
          multiply<Isa, FloatStep<Isa>>,
          {multiply<Isa, ByteStep<Isa, false>>, multiply<Isa, ByteStep<Isa, true>>},
          mixes_signs,
          ByteStep<Isa, true>::Halves > 1,
          widen_halves<Isa>,
          widen_bfloats<Isa>,
          run_packed<Isa, float*>,
          run_packed<Isa, const float*, float*>,
          weigh<Isa>};
}

}  // namespace ingot::rt::vectors
