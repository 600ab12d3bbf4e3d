// Products on the CPU. A functor contributes three short loops; the blocked product is shared.
#pragma once

#include "runtime/model.h"
#include "runtime/packet.h"

namespace ingot::rt {

/// A product with its functor's type erased. Integers are multiplied as floats, in pieces so short
/// that their sums are exact.
struct CpuProduct {
  /// Copies elements [k, k + count) of one row of an operand.
  using Gather = void(const void* functor, int b, int row, int k, int count, void* to);
  /// Turns narrower elements into floats.
  using Widen = void(const void* from, int count, float* to);
  /// Runs the epilogue on `count` stored columns of row m. The sums are float or int32_t.
  using Finish = void(const void* functor, int b, int m, int column, int count, const void* sums);

  struct Operand {
    Gather* gather;
    Widen* widen;  ///< Null if the elements are floats.
  };

  const void* functor;
  int batch, rows, columns, depth;
  Operand a, b;
  Finish* finish;
  bool integers;
};

void run_product(const CpuProduct& product, const Context& context);
void widen_halves(const void* from, int count, float* to);
void widen_bfloats(const void* from, int count, float* to);
void widen_signed_bytes(const void* from, int count, float* to);
void widen_unsigned_bytes(const void* from, int count, float* to);

namespace detail {

template <class Element>
constexpr CpuProduct::Widen* kWiden = std::is_same_v<Element, Half>       ? widen_halves
                                      : std::is_same_v<Element, BFloat16> ? widen_bfloats
                                      : std::is_same_v<Element, int8_t>   ? widen_signed_bytes
                                      : std::is_same_v<Element, uint8_t>  ? widen_unsigned_bytes
                                                                          : nullptr;

template <class F, bool OperandA>
void gather_row(const void* erased, int b, int row, int k, int count, void* to) {
  using Element = typename F::Element;
  constexpr int Step = 16 / sizeof(Element);
  const F functor = *static_cast<const F*>(erased);  // A copy cannot alias `to`.
  for (int i = 0; i < count; i += Step) {
    const void* from = nullptr;
    if constexpr (OperandA) {
      if (functor.has_a(b, row, k + i)) from = functor.address_a(b, row, k + i);
    } else {
      from = functor.address_b(b, row, k + i);
    }
    if (from) {
      memcpy(static_cast<Element*>(to) + i, from, 16);
    } else {
      memset(static_cast<Element*>(to) + i, 0, 16);
    }
  }
}

/// Packed weights unpack straight into floats, eight at a time. The rows are padded to allow that.
template <class F>
void unpack_row(const void* erased, int /*b*/, int row, int first, int count, void* to) {
  using Levels = int32_t __attribute__((vector_size(32)));
  using Floats = float __attribute__((vector_size(32)));
  constexpr int Bits = F::LayoutB.bits, Block = F::LayoutB.block, PerWord = 32 / Bits;
  const F functor = *static_cast<const F*>(erased);
  const auto* words = reinterpret_cast<const int32_t*>(functor.words() + row * F::RowWords);
  const auto block_of = [&](unsigned k) {
    return row * F::RowBlocks + op_min<int>(k / Block, F::RowBlocks - 1);
  };
  const auto zero_at = [&](auto block) -> float {
    if constexpr (F::HasZeros) return functor.zeros()[block];
    return F::LayoutB.zero;
  };
  constexpr int Run = Block % 32 == 0 ? 32 : 8;
  for (unsigned k = first; k < static_cast<unsigned>(first + count); k += Run) {
    Floats scale = Floats{} + convert<float>(functor.scales()[block_of(k)]);
    Floats zero = Floats{} + zero_at(block_of(k));
    for (int lane = 1; lane < 8 && Block % 8 != 0; ++lane) {
      scale[lane] = convert<float>(functor.scales()[block_of(k + lane)]);
      zero[lane] = zero_at(block_of(k + lane));
    }
    for (unsigned i = 0; i < Run; i += 8) {
      const int32_t low = words[(k + i) / PerWord] >> ((k + i) % PerWord * Bits);
      const int32_t high = Bits == 8 ? words[(k + i) / PerWord + 1] : low;
      const Levels spread{low, low, low, low, high, high, high, high};
      const Levels levels =
          spread >> (Levels{0, 1, 2, 3, 4, 5, 6, 7} * Bits % 32) & ((1 << Bits) - 1);
      const Floats values = (__builtin_convertvector(levels, Floats) - zero) * scale;
      memcpy(static_cast<float*>(to) + (k + i - first), &values, sizeof(values));
    }
  }
}

template <class F>
constexpr CpuProduct::Operand operand_b() {
  if constexpr (requires { F::RowWords; }) {
    return {unpack_row<F>, nullptr};
  } else {
    return {gather_row<F, false>, kWiden<ElementOfB<F>>};
  }
}

template <class F>
void finish_row(const void* erased, int b, int m, int column, int count, const void* sums) {
  using Total = Sum<typename F::Element>;
  const F functor = *static_cast<const F*>(erased);
  for (int i = 0; i < count; i += F::Parts * F::Lanes) {
    Total values[F::Parts][F::Lanes];
    for (int part = 0; part < F::Parts; ++part) {
      for (int lane = 0; lane < F::Lanes; ++lane) {
        memcpy(&values[part][lane], static_cast<const Total*>(sums) + i + lane * F::Parts + part,
               sizeof(Total));
      }
    }
    const int n = (column + i) / F::Parts;
    functor.finish(b, m, n, values, functor.fetch(b, m, n));
  }
}

}  // namespace detail

template <class F>
void launch_contract_cpu(const F& functor, const Context& context) {
  using Element = typename F::Element;
  static_assert(is_half_v<Element> || std::is_same_v<Element, float> || sizeof(Element) == 1);
  static_assert(16 % (F::Parts * F::Lanes) == 0, "An epilogue call must not straddle two tiles");
  run_product({.functor = &functor,
               .batch = F::Batch,
               .rows = F::M,
               .columns = F::N * F::Parts,
               .depth = F::K,
               .a = {detail::gather_row<F, true>, detail::kWiden<Element>},
               .b = detail::operand_b<F>(),
               .finish = detail::finish_row<F>,
               .integers = std::is_integral_v<Element>},
              context);
}

}  // namespace ingot::rt
