// Products on the CPU. A functor contributes three short loops; the blocked product is shared.
#pragma once

#include "runtime/model.h"
#include "runtime/packet.h"

namespace ingot::rt {

/// A product with its functor's type erased.
struct CpuProduct {
  /// Copies elements [k, k + count) of one row of an operand.
  using Gather = void(const void* functor, int b, int row, int k, int count, void* to);
  /// Runs the epilogue on `count` stored columns of row m.
  using Finish = void(const void* functor, int b, int m, int column, int count, const float* sums);
  /// Turns 16-bit elements into floats.
  using Widen = void(const void* from, int count, float* to);

  const void* functor;
  int batch, rows, columns, depth;
  Gather* gather_a;
  Gather* gather_b;
  Finish* finish;
  Widen* widen;  ///< Null if the elements are floats.
};

void run_product(const CpuProduct& product, const Context& context);
void widen_halves(const void* from, int count, float* to);
void widen_bfloats(const void* from, int count, float* to);

namespace detail {

template <class F, bool OperandA>
void gather_row(const void* erased, int b, int row, int k, int count, void* to) {
  using Element = typename F::Element;
  constexpr int Step = 16 / sizeof(Element);
  const F functor = *static_cast<const F*>(erased);  // A copy cannot alias `to`.
  for (int i = 0; i < count; i += Step) {
    const Element* from =
        OperandA ? functor.address_a(b, row, k + i) : functor.address_b(b, row, k + i);
    if (from) {
      memcpy(static_cast<Element*>(to) + i, from, 16);
    } else {
      memset(static_cast<Element*>(to) + i, 0, 16);
    }
  }
}

template <class F>
void finish_row(const void* erased, int b, int m, int column, int count, const float* sums) {
  const F functor = *static_cast<const F*>(erased);
  for (int i = 0; i < count; i += F::Parts * F::Lanes) {
    float values[F::Parts][F::Lanes];
    for (int part = 0; part < F::Parts; ++part) {
      for (int lane = 0; lane < F::Lanes; ++lane) {
        values[part][lane] = sums[i + lane * F::Parts + part];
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
  static_assert(is_half_v<Element> || std::is_same_v<Element, float>);
  static_assert(16 % (F::Parts * F::Lanes) == 0, "An epilogue call must not straddle two tiles");
  run_product({.functor = &functor,
               .batch = F::Batch,
               .rows = F::M,
               .columns = F::N * F::Parts,
               .depth = F::K,
               .gather_a = detail::gather_row<F, true>,
               .gather_b = detail::gather_row<F, false>,
               .finish = detail::finish_row<F>,
               .widen = std::is_same_v<Element, Half>       ? widen_halves
                        : std::is_same_v<Element, BFloat16> ? widen_bfloats
                                                            : nullptr},
              context);
}

}  // namespace ingot::rt
