#include "runtime/cpu/contract.h"

#include <algorithm>
#include <memory>

#include "runtime/cpu/thread_pool.h"

namespace ingot::rt {
namespace {

using Vector = float __attribute__((vector_size(32), may_alias));
using Integers = int32_t __attribute__((vector_size(32), may_alias));
using Wrapping = uint32_t __attribute__((vector_size(32), may_alias));
using Quad = float __attribute__((vector_size(16), may_alias));

// Six rows by two vectors of sums leave four of AVX2's registers for the operands.
constexpr int kPanelRows = 6;
constexpr int kPanelColumns = 16;
constexpr int kTileRows = 32 * kPanelRows;
constexpr int kTileColumns = 16 * kPanelColumns;
constexpr int kTileDepth = 256;  // So many products of bytes sum exactly in a float.
// With so few rows, transposing B would cost more than the product.
constexpr int kThinRows = 4;
constexpr int kThinDepth = 1024;

struct alignas(64) Workspace {
  float a[kTileRows][kTileDepth];
  float b[kTileDepth][kPanelColumns];
  float sums[kTileRows][kTileColumns];  ///< Or the bits of int32_t.
  float thin_a[kThinRows][kThinDepth];
  float lines[4][kThinDepth];
  uint16_t narrow[kThinDepth];
};

struct Tile {
  int batch, row, rows, column, columns;
};

int divide_up(int count, int step) { return (count + step - 1) / step; }

INGOT_FN void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
#if defined(__FMA__) && !defined(__clang__)
  sum = __builtin_ia32_vfmaddps256(a, b, sum);  // Fused whatever -ffp-contract says.
#else
  sum += a * b;
#endif
}

INGOT_FN void add_partial(Vector& sum, const Vector& partial, bool integers) {
  if (integers) {
    reinterpret_cast<Wrapping&>(sum) +=
        __builtin_convertvector(__builtin_convertvector(partial, Integers), Wrapping);
  } else {
    sum += partial;
  }
}

template <class Byte>
void widen_bytes(const void* __restrict from, int count, float* __restrict to) {
  const auto* bytes = static_cast<const Byte*>(from);
  for (int i = 0; i < count; i += 16) {
    for (int lane = 0; lane < 16; ++lane) to[i + lane] = bytes[i + lane];
  }
}

/// Adds the product of six rows of A and one panel of B to `sums`.
void multiply_panel(const float (*a)[kTileDepth], const float (*b)[kPanelColumns], int depth,
                    float (*sums)[kTileColumns], int column, bool integers) {
  Vector partial[kPanelRows][2] = {};
#pragma GCC unroll 4
  for (int k = 0; k < depth; ++k) {
    const auto* columns = reinterpret_cast<const Vector*>(b[k]);
#pragma GCC unroll 6
    for (int row = 0; row < kPanelRows; ++row) {
      const float x = a[row][k];
      const Vector spread = {x, x, x, x, x, x, x, x};
      multiply_add(partial[row][0], spread, columns[0]);
      multiply_add(partial[row][1], spread, columns[1]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kPanelRows; ++row) {
    auto* to = reinterpret_cast<Vector*>(sums[row] + column);
    add_partial(to[0], partial[row][0], integers);
    add_partial(to[1], partial[row][1], integers);
  }
}

/// Turns four lines into four neighbouring columns of a panel.
void transpose_lines(const float (*lines)[kThinDepth], int depth, float (*panel)[kPanelColumns],
                     int column) {
  for (int k = 0; k < depth; k += 4) {
    const auto in = [&](int line) { return *reinterpret_cast<const Quad*>(lines[line] + k); };
    const auto out = [&](int i) { return reinterpret_cast<Quad*>(panel[k + i] + column); };
    const Quad low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
    const Quad low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
    const Quad high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
    const Quad high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
    *out(0) = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *out(1) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *out(2) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *out(3) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
  }
}

float dot(const float* a, const float* b, int depth) {
  Vector partial[4] = {};
  int k = 0;
  for (; k + 32 <= depth; k += 32) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      multiply_add(partial[i], reinterpret_cast<const Vector*>(a + k)[i],
                   reinterpret_cast<const Vector*>(b + k)[i]);
    }
  }
  const Vector all = (partial[0] + partial[1]) + (partial[2] + partial[3]);
  float sum = ((all[0] + all[4]) + (all[1] + all[5])) + ((all[2] + all[6]) + (all[3] + all[7]));
  for (; k < depth; ++k) sum += a[k] * b[k];
  return sum;
}

/// One thread's work on one tile of the result.
class TileProduct {
 public:
  TileProduct(const CpuProduct& product, const Tile& tile, Workspace& space)
      : product_(product), tile_(tile), space_(space) {}

  void run() {
    for (int row = 0; row < padded_rows(); ++row) {
      std::fill_n(space_.sums[row], padded_columns(), 0.0F);
    }
    const bool thin = product_.rows <= kThinRows;
    const int step = thin && !product_.integers ? kThinDepth : kTileDepth;
    for (k_ = 0; k_ < product_.depth; k_ += step) {
      depth_ = std::min(step, product_.depth - k_);
      thin ? add_dots() : add_panels();
    }
    for (int row = 0; row < tile_.rows; ++row) {
      product_.finish(product_.functor, tile_.batch, tile_.row + row, tile_.column, tile_.columns,
                      space_.sums[row]);
    }
  }

 private:
  int padded_rows() const { return divide_up(tile_.rows, kPanelRows) * kPanelRows; }
  int padded_columns() const { return divide_up(tile_.columns, kPanelColumns) * kPanelColumns; }

  void load(const CpuProduct::Operand& operand, int row, int limit, float* to) {
    if (row >= limit) {
      std::fill_n(to, depth_, 0.0F);
    } else if (operand.widen) {
      operand.gather(product_.functor, tile_.batch, row, k_, depth_, space_.narrow);
      operand.widen(space_.narrow, depth_, to);
    } else {
      operand.gather(product_.functor, tile_.batch, row, k_, depth_, to);
    }
  }
  void load_a(int row, float* to) { load(product_.a, tile_.row + row, product_.rows, to); }
  void load_b(int column, float* to) {
    load(product_.b, tile_.column + column, product_.columns, to);
  }

  void add_dots() {
    for (int row = 0; row < tile_.rows; ++row) load_a(row, space_.thin_a[row]);
    for (int column = 0; column < tile_.columns; ++column) {
      load_b(column, space_.lines[0]);
      for (int row = 0; row < tile_.rows; ++row) {
        float& sum = space_.sums[row][column];
        const float partial = dot(space_.thin_a[row], space_.lines[0], depth_);
        sum = product_.integers
                  ? bit_cast<float>(op_add(bit_cast<int32_t>(sum), static_cast<int32_t>(partial)))
                  : sum + partial;
      }
    }
  }

  void add_panels() {
    for (int row = 0; row < padded_rows(); ++row) load_a(row, space_.a[row]);
    for (int column = 0; column < tile_.columns; column += kPanelColumns) {
      for (int first = 0; first < kPanelColumns; first += 4) {
        for (int line = 0; line < 4; ++line) load_b(column + first + line, space_.lines[line]);
        transpose_lines(space_.lines, depth_, space_.b, first);
      }
      for (int row = 0; row < tile_.rows; row += kPanelRows) {
        multiply_panel(space_.a + row, space_.b, depth_, space_.sums + row, column,
                       product_.integers);
      }
    }
  }

  const CpuProduct& product_;
  Tile tile_;
  Workspace& space_;
  int k_ = 0, depth_ = 0;
};

/// The size of `pieces` even pieces of `count`, in whole panels.
int piece_size(int count, int pieces, int panel) {
  return divide_up(divide_up(count, pieces), panel) * panel;
}

}  // namespace

void run_product(const CpuProduct& product, const Context& context) {
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return;
  int rows = piece_size(product.rows, divide_up(product.rows, kTileRows), kPanelRows);
  int columns =
      piece_size(product.columns, divide_up(product.columns, kTileColumns), kPanelColumns);
  const auto tiles = [&] {
    return int64_t{product.batch} * divide_up(product.rows, rows) *
           divide_up(product.columns, columns);
  };
  // The order of each sum does not depend on the tiles, so neither do the bits of the result.
  const int wanted_tiles = 3 * thread_count(context) - 2;
  while (tiles() < wanted_tiles && std::max(rows, columns) > 48) {
    if (rows > columns) {
      rows = piece_size(rows, 2, kPanelRows);
    } else {
      columns = piece_size(columns, 2, kPanelColumns);
    }
  }
  const int down = divide_up(product.rows, rows);
  const int across = divide_up(product.columns, columns);
  const int64_t grain = 1 + (1 << 18) / (int64_t{rows} * columns * (product.depth + 1));
  parallel_for(context, tiles(), grain, [&](int64_t begin, int64_t end) {
    thread_local const std::unique_ptr<Workspace> space(new Workspace);
    for (int64_t index = begin; index < end; ++index) {
      const int row = static_cast<int>(index % down) * rows;
      const int column = static_cast<int>(index / down % across) * columns;
      const Tile tile{static_cast<int>(index / down / across), row,
                      std::min(rows, product.rows - row), column,
                      std::min(columns, product.columns - column)};
      TileProduct(product, tile, *space).run();
    }
  });
}

void widen_halves(const void* from, int count, float* to) {
#if defined(__F16C__) && !defined(__clang__)
  using Shorts = short __attribute__((vector_size(16), may_alias));
  for (int i = 0; i < count / 8; ++i) {
    reinterpret_cast<Vector*>(to)[i] =
        __builtin_ia32_vcvtph2ps256(static_cast<const Shorts*>(from)[i]);
  }
#else
  for (int i = 0; i < count; ++i) to[i] = widen(Half{static_cast<const uint16_t*>(from)[i]});
#endif
}

void widen_bfloats(const void* from, int count, float* to) {
  using Shorts = uint16_t __attribute__((vector_size(16), may_alias));
  using Words = uint32_t __attribute__((vector_size(32), may_alias));
  for (int i = 0; i < count / 8; ++i) {
    reinterpret_cast<Words*>(to)[i] =
        __builtin_convertvector(static_cast<const Shorts*>(from)[i], Words) << 16;
  }
}

void widen_signed_bytes(const void* from, int count, float* to) {
  widen_bytes<int8_t>(from, count, to);
}

void widen_unsigned_bytes(const void* from, int count, float* to) {
  widen_bytes<uint8_t>(from, count, to);
}

}  // namespace ingot::rt
