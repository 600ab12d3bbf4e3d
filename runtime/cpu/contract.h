// Products on the CPU. A functor contributes two short loops; the blocked product is shared.
#pragma once

#include "runtime/cpu/kernels.h"
#include "runtime/cpu/lane_memory.h"

namespace ingot::rt {

struct CpuProductConfig {
  int run;      ///< A is in pieces of so many elements along k, each contiguous or all padding.
  bool panels;  ///< Whether B is in panels, or else a matrix with a row for each column.
};

/// A product with its functor's type erased.
struct CpuProduct {
  enum class Type : uint8_t { Float, Half, BFloat16, Signed, Unsigned };

  /// The most rows of a tile, with room for the last block's.
  static constexpr int TileRows = 32 * BlockRows;

  /// Sets pieces[i][r] to where piece i of row `row + r` starts, from k on, or to `zeros`.
  using Locate = void(const void* functor, int b, int row, int rows, int k, int runs,
                      const void* zeros, const void* (*pieces)[TileRows]);
  /// Runs the epilogue on one block's sums, float or int32_t. The parts take turns with a panel.
  using Finish = void(const void* functor, int b, int row, int rows, int column, int columns,
                      const void* sums);

  /// Weights that stay quantised. All three arrays are in panels.
  struct Packed {
    PackedOperand layout{};  ///< No bits if B is not packed.
    const void *scales = nullptr, *zeros = nullptr;
    Type scale_type = Type::Float, zero_type = Type::Float;
    int blocks = 0;
  };

  const void* functor;
  Locate* locate;
  Finish* finish;
  int batch, rows, columns, depth;  ///< `columns` of all parts, as B stores them.
  CpuProductConfig config;
  Type a_type, b_type;
  const void* b = nullptr;
  int64_t column_bytes = 0, batch_bytes = 0;  ///< In B. A panel has 16 columns' bytes.
  Packed packed{};
  bool is_narrow = false;  ///< See Block::is_narrow.
};

void run_product(const CpuProduct& product, const Kernels& kernels, const Context& context);

namespace detail {

template <class T>
constexpr CpuProduct::Type kTypeOf = std::is_same_v<T, Half>       ? CpuProduct::Type::Half
                                     : std::is_same_v<T, BFloat16> ? CpuProduct::Type::BFloat16
                                     : std::is_same_v<T, int8_t>   ? CpuProduct::Type::Signed
                                     : std::is_same_v<T, uint8_t>  ? CpuProduct::Type::Unsigned
                                                                   : CpuProduct::Type::Float;

template <class F, int Run>
void locate_rows(const void* erased, int b, int row, int rows, int k, int runs, const void* zeros,
                 const void* (*pieces)[CpuProduct::TileRows]) {
  const F functor = *static_cast<const F*>(erased);  // A copy cannot alias the stores.
  const int first = Run == F::K ? 0 : k / Run, within = k - first * Run;
  for (int r = 0; r < rows; ++r) {
    for (int i = 0; i < (Run == F::K ? 1 : runs); ++i) {
      const int start = (first + i) * Run;
      pieces[i][r] =
          functor.has_a(b, row + r, start) ? functor.address_a(b, row + r, start) + within : zeros;
    }
  }
}

template <class F>
void finish_block(const void* erased, int b, int row, int rows, int column, int columns,
                  const void* __restrict sums) {
  using Total = Sum<typename F::Element>;
  const F functor = *static_cast<const F*>(erased);
  const auto* line = static_cast<const Total*>(sums);
  constexpr bool IsWhole = F::Columns <= PanelColumns;  // Then g++ should know the loop's length.
  const int first = IsWhole ? 0 : column / F::Parts;
  const int count = IsWhole ? F::N : op_min(columns / F::Parts, F::N - first);
  for (int m = row; m < row + rows; ++m, line += BlockColumns) {
#pragma GCC unroll 1
    for (int i = 0; i < count; i += F::Lanes) {
      const int place = i + (F::Parts - 1) * (i & -PanelColumns);
      const Total* values[F::Parts];
      for (int part = 0; part < F::Parts; ++part) values[part] = line + place + part * PanelColumns;
      functor.finish(b, m, first + i, values);
    }
  }
}

}  // namespace detail

template <class F, CpuProductConfig Config>
CpuProduct erased_product(const F& functor) {
  using Element = typename F::Element;
  static_assert(is_half_v<Element> || std::is_same_v<Element, float> || sizeof(Element) == 1);
  static_assert(F::Parts == 1 || (F::Parts == 2 && Config.panels));
  CpuProduct product{.functor = &functor,
                     .locate = detail::locate_rows<F, Config.run>,
                     .finish = detail::finish_block<F>,
                     .batch = F::Batch,
                     .rows = F::M,
                     .columns = F::Columns,
                     .depth = F::K,
                     .config = Config,
                     .a_type = detail::kTypeOf<Element>,
                     .b_type = CpuProduct::Type::Float,
                     .is_narrow = F::Parts == 1 && F::N <= PanelColumns / 2};
  if constexpr (requires { F::RowWords; }) {
    product.b = functor.words();
    product.column_bytes = 4 * F::RowWords;
    product.packed = {F::LayoutB,
                      functor.scales(),
                      nullptr,
                      detail::kTypeOf<typename F::Scale>,
                      detail::kTypeOf<typename F::Zero>,
                      F::RowBlocks};
    if constexpr (F::HasZeros) product.packed.zeros = functor.zeros();
  } else {
    product.b_type = detail::kTypeOf<ElementOfB<F>>;
    product.b = functor.base_b();
    product.column_bytes = F::LayoutB.row_stride * sizeof(Element);
    product.batch_bytes = F::LayoutB.batch_stride * sizeof(Element);
  }
  return product;
}

template <class F, CpuProductConfig Config>
void launch_contract_cpu(const F& functor, const Context& context) {
  if constexpr (requires { F::Choices; }) {
    for (int choice = 0; choice < F::Choices; ++choice) {
      const int matrix = functor.matrix(choice);
      if (matrix < 0) continue;
      const F own = functor.for_choice(choice, matrix);
      run_product(erased_product<F, Config>(own), *chosen_kernels(), context);
    }
  } else {
    run_product(erased_product<F, Config>(functor), *chosen_kernels(), context);
  }
}

}  // namespace ingot::rt
