#include "runtime/cpu/contract.h"

#include "runtime/cpu/product_method.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cpu/tiling.h"
#include "runtime/cpu/workspace.h"

namespace ingot::rt {
namespace {

using Type = CpuProduct::Type;
using Method = ProductMethod;

/// Less work than this, in multiplications, is not worth waking another thread for.
constexpr int64_t kLeastShared = 1 << 19;
constexpr int64_t kSecondCache = 1 << 20;  ///< Its bytes, on most servers' cores.

struct ProductSpace {
  alignas(64) float a[CpuProduct::TileRows * kStretch];
  float b[BlockPanels][kConvertedStretch + 32][PanelColumns];  // Packed words may stick out.
  float sums[Tiling::MostColumns / BlockColumns][CpuProduct::TileRows][BlockColumns];
  float lines[PanelColumns * kConvertedStretch];
  float scales[kStreamedStretch / 4 + 2][PanelColumns],
      zeros[kStreamedStretch / 4 + 2][PanelColumns];
  const void* pieces[kMostRuns][CpuProduct::TileRows];
};

alignas(64) float zero_line[2 * kStreamedStretch];  // Never written.

/// Fetches from `ahead` bytes after b meanwhile. The depth is a multiple of 4.
float dot(const float* a, const float* b, int depth, int64_t ahead) {
  Wide<float, 32> parts = 0;
  int k = 0;
  for (; k + 32 <= depth; k += 32) {
    __builtin_prefetch(reinterpret_cast<const char*>(b + k) + ahead, 0, 2);
    __builtin_prefetch(reinterpret_cast<const char*>(b + k + 16) + ahead, 0, 2);
    parts = parts + load_lanes<32>(a + k) * load_lanes<32>(b + k);
  }
  float sum = sum_lanes(parts);
  for (; k < depth; ++k) sum += a[k] * b[k];
  return sum;
}

/// One thread's work on one tile of the result.
class TileProduct {
 public:
  TileProduct(const CpuProduct& product, const Kernels& kernels, const Method& method,
              const Tile& tile)
      : product_(product),
        kernels_(kernels),
        method_(method),
        tile_(tile),
        space_(thread_workspace<ProductSpace>()),
        panel_bytes_(PanelColumns * product.column_bytes) {}

  void run() {
    const int run = product_.config.run;
    for (k_ = 0; k_ < product_.depth; k_ += depth_) {
      const int runs = op_min(method_.runs, divide_up(product_.depth - k_, run));
      const int piece = op_min(method_.piece, run - k_ % run);
      depth_ = runs * piece;
      prepare_a(runs, piece);
      for (column_ = 0; column_ < tile_.columns; column_ += BlockColumns) {
        columns_ = op_min(BlockColumns, tile_.columns - column_);
        block_.panels = divide_up(columns_, PanelColumns);
        method_.b == Method::OfB::PackedRows ? add_packed_rows()
        : method_.b == Method::OfB::Dots     ? add_dots()
                                             : add_blocks();
      }
    }
  }

 private:
  bool is_last() const { return k_ + depth_ == product_.depth; }

  /// Sums that need no further stretch share one place, which stays in the first cache.
  float* sums_of(int row) const {
    return depth_ == product_.depth && method_.b <= Method::OfB::Converted
               ? space_.sums[0][0]
               : space_.sums[column_ / BlockColumns][row];
  }

  void finish(int row, int rows) const {
    if (!is_last()) return;
    product_.finish(product_.functor, tile_.batch, tile_.row + row, rows, tile_.column + column_,
                    columns_, sums_of(row));
  }

  const float* as_floats(Type type, const void* from, int count, float* to) const {
    if (type == Type::Float) return static_cast<const float*>(from);
    if (type == Type::Unsigned) {
      for (int i = 0; i < count; ++i) to[i] = static_cast<const uint8_t*>(from)[i];
    } else {
      (type == Type::Half ? kernels_.widen_halves : kernels_.widen_bfloats)(from, count, to);
    }
    return to;
  }

  /// Gives A's bytes the form that the kernels want.
  void convert_bytes(const void* from, int words, void* to) const {
    const auto* __restrict in = static_cast<const uint32_t*>(from);
    auto* __restrict out = static_cast<uint32_t*>(to);
    const uint32_t flipped = method_.flips_a ? 0x80808080U : 0;
    if (!method_.splits_a) {
      for (int i = 0; i < words; ++i) out[i] = in[i] ^ flipped;
      return;
    }
    const uint32_t signs = product_.b_type == Type::Signed ? 0 : 0x00800080U;
    const auto extended = [signs](uint32_t x) { return (x & 0x00FF00FFU) | (x & signs) * 0x1FE; };
    for (int i = 0; i < words; ++i) {
      out[2 * i] = extended(in[i] ^ flipped);
      out[2 * i + 1] = extended((in[i] ^ flipped) >> 8);
    }
  }

  void prepare_a(int runs, int piece) {
    const int words = piece / method_.per_word, copied = method_.splits_a ? 2 * words : words;
    product_.locate(product_.functor, tile_.batch, tile_.row, tile_.rows, k_, runs, zero_line,
                    space_.pieces);
    for (int row = 0; row < tile_.rows && method_.copies_a; ++row) {
      float* line = space_.a + row * runs * copied;
      for (int i = 0; i < runs; ++i) {
        if (method_.per_word > 1) {
          convert_bytes(space_.pieces[i][row], words, line + i * copied);
        } else {
          as_floats(product_.a_type, space_.pieces[i][row], words, line + i * words);
        }
      }
      space_.pieces[0][row] = line;
    }
    block_.runs = method_.copies_a ? 1 : runs;
    block_.run_words = method_.copies_a ? runs * words : words;
    for (int i = 0; i < block_.runs; ++i) {
      for (int row = tile_.rows; row % BlockRows != 0; ++row) space_.pieces[i][row] = zero_line;
    }
  }

  /// Where a column of the tile starts in B, or its panel does.
  const char* start_of(int column) const {
    return static_cast<const char*>(product_.b) + tile_.batch * product_.batch_bytes +
           (tile_.column + column) * product_.column_bytes;
  }

  /// How many bytes after this block of panels the next one starts.
  int64_t distance_to_next() const {
    constexpr int64_t kMostCached = 256 << 10;
    const int bits = product_.packed.layout.bits;
    const int64_t step_bytes =
        (bits != 0 ? bits : 8 * bytes_of(product_.b_type)) * PanelColumns / 8;
    const int64_t beside = block_.panels * panel_bytes_;
    if (column_ + columns_ < tile_.columns || (tile_.rows <= BlockRows && beside <= kMostCached))
      return beside;
    return is_last() ? beside - k_ * step_bytes
                     : depth_ * step_bytes - column_ * product_.column_bytes;
  }

  /// From the start of k's word.
  PackedPanel packed_panel(int column) const {
    const CpuProduct::Packed& packed = product_.packed;
    const auto [bits, block, zero] = packed.layout;
    const int k = k_ - k_ % (32 / bits), first = op_min(k / block, packed.blocks - 1);
    const int blocks = op_min((k_ + depth_ - 1) / block + 1, packed.blocks) - first;
    const auto of_blocks = [&](const void* all, Type type, float* to) {
      const int64_t column_bytes = int64_t{packed.blocks} * bytes_of(type);
      const int step_bytes = PanelColumns * bytes_of(type);
      const char* from = static_cast<const char*>(all) + (tile_.column + column) * column_bytes +
                         int64_t{first} * step_bytes;
      for (int i = 0; i < blocks * step_bytes; i += 64) {
        __builtin_prefetch(from + columns_ * column_bytes + i, 0, 2);
      }
      return as_floats(type, from, blocks * PanelColumns, to);
    };
    return {reinterpret_cast<const uint32_t*>(start_of(column)),
            of_blocks(packed.scales, packed.scale_type, space_.scales[0]),
            packed.zeros ? of_blocks(packed.zeros, packed.zero_type, space_.zeros[0]) : nullptr,
            zero,
            bits,
            block,
            blocks,
            k,
            k_ + depth_ - k,
            distance_to_next()};
  }

  /// Makes a panel of words. Returns how many steps come before k's.
  int convert_panel(int column, float* to) const {
    const int element_bytes = bytes_of(product_.b_type);
    if (product_.packed.layout.bits != 0) {
      const PackedPanel panel = packed_panel(column);
      kernels_.unpack(panel, to);
      return k_ - panel.k;
    }
    if (product_.config.panels) {
      const char* from = start_of(column) + int64_t{k_} * PanelColumns * element_bytes;
      const char* next = from + distance_to_next();
      for (int k = 0; k < depth_; k += 8) {
        for (int i = 0; i < 4; ++i) __builtin_prefetch(next + 32 * k + 64 * i, 0, 2);
        as_floats(product_.b_type, from + 32 * k, 8 * PanelColumns, to + k * PanelColumns);
      }
      return 0;
    }
    const char* from = start_of(column) + int64_t{k_} * element_bytes;
    const int lines = op_min(PanelColumns, tile_.columns - column);
    if (element_bytes != 2) {
      transpose_lines(from, product_.column_bytes, lines, depth_ / method_.per_word, to);
      return 0;
    }
    for (int i = 0; i < lines; ++i) {
      as_floats(product_.b_type, from + i * product_.column_bytes, depth_,
                space_.lines + i * depth_);
    }
    transpose_lines(space_.lines, int64_t{4} * depth_, lines, depth_, to);
    return 0;
  }

  void prepare_b() {
    if (method_.b == Method::OfB::InPlace) {
      block_.b = start_of(column_) + int64_t{k_} / method_.per_word * PanelStepBytes;
      block_.panel_bytes = panel_bytes_;
      return;
    }
    int skipped = 0;
    for (int i = 0; i < block_.panels; ++i) {
      skipped = convert_panel(column_ + i * PanelColumns, space_.b[i][0]);
    }
    block_.b = reinterpret_cast<const char*>(space_.b[0][skipped]);
    block_.panel_bytes = sizeof(space_.b[0]);
  }

  /// Flipping A's signs adds 128 to each element, or takes it away. This is what that adds to a
  /// sum.
  void sum_flipped_zeros(uint32_t* sums) {
    convert_bytes(zero_line, block_.run_words, space_.lines);
    const void* line = space_.lines;
    Block one = block_;
    one.a = &line;
    one.rows = 1;
    one.sums = sums;
    one.adds = false;
    one.upcoming = block_.b;
    one.upcoming_step = 0;
    method_.multiply(one);
  }

  void add_blocks() {
    prepare_b();
    alignas(64) uint32_t excess[BlockColumns];
    if (method_.flips_a) {
      for (uint32_t& sum : excess) sum = 0;
      sum_flipped_zeros(excess);
    }
    // The blocks of rows share the work of fetching the next panels, a part of one each.
    const bool fetches = method_.b == Method::OfB::InPlace && !method_.has_b_cached;
    const char* next = fetches ? block_.b + distance_to_next() : block_.b;
    const int parts = tile_.rows >= 16 * BlockRows ? 4 : tile_.rows >= 8 * BlockRows ? 2 : 1;
    const int64_t part_bytes = int64_t{depth_} / method_.per_word * PanelStepBytes / parts;
    block_.adds = k_ > 0;
    for (int row = 0, turn = 0; row < tile_.rows; row += BlockRows, ++turn) {
      const bool has_turn =
          fetches && turn < BlockPanels * parts && (turn == 0 || row + BlockRows / 2 < tile_.rows);
      block_.a = space_.pieces[0] + row;
      block_.rows = op_min(BlockRows, tile_.rows - row);
      block_.sums = sums_of(row);
      block_.upcoming =
          has_turn ? next + turn / parts * panel_bytes_ + turn % parts * part_bytes : block_.b;
      block_.upcoming_step = has_turn ? PanelStepBytes / parts : 0;
      method_.multiply(block_);
      for (int i = 0; i < block_.rows && method_.flips_a; ++i) {
        uint32_t* sums = static_cast<uint32_t*>(block_.sums) + i * BlockColumns;
        for (int column = 0; column < BlockColumns; ++column) sums[column] -= excess[column];
      }
      finish(row, block_.rows);
    }
  }

  const float* row_of_a(int row) const { return static_cast<const float*>(space_.pieces[0][row]); }

  void clear_sums() const {
    if (k_ == 0) __builtin_memset(sums_of(0), 0, sizeof(float) * BlockColumns * tile_.rows);
  }

  void add_packed_rows() const {
    clear_sums();
    for (int column = 0; column < columns_; column += PanelColumns) {
      const PackedPanel panel = packed_panel(column_ + column);
      for (int row = 0; row < tile_.rows; ++row) {
        kernels_.multiply_packed(panel, row_of_a(row), sums_of(row) + column);
      }
    }
    finish(0, tile_.rows);
  }

  void add_dots() const {
    constexpr int64_t kAhead = 8 << 10;
    clear_sums();
    for (int column = 0; column < columns_; ++column) {
      const char* from = start_of(column_ + column) + int64_t{k_} * bytes_of(product_.b_type);
      const float* line = as_floats(product_.b_type, from, depth_, space_.lines);
      for (int row = 0; row < tile_.rows; ++row) {
        sums_of(row)[column] += dot(row_of_a(row), line, depth_, kAhead);
      }
    }
    finish(0, tile_.rows);
  }

  const CpuProduct& product_;
  const Kernels& kernels_;
  const Method& method_;
  const Tile tile_;
  ProductSpace& space_;
  const int64_t panel_bytes_;
  int k_ = 0, depth_ = 0, column_ = 0, columns_ = 0;  ///< The stretch, and the block's columns.
  Block block_{.a_stride = CpuProduct::TileRows,
               .sums_stride = BlockColumns,
               .padding = zero_line,
               .is_narrow = product_.is_narrow};
};

}  // namespace

void run_product(const CpuProduct& product, const Kernels& kernels, const Context& context) {
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return;
  Method method(product, kernels);
  // As in the steps of a recurrent layer.
  thread_local const void* last_b = nullptr;
  method.has_b_cached = product.b == last_b && product.columns * product.column_bytes <=
                                                   kSecondCache * thread_count(context);
  last_b = product.b;
  const double work =
      1.0 * product.batch * (product.rows + 12) * product.columns * (product.depth + 16);
  const bool is_shared = work >= kLeastShared;
  const Tiling tiles(product, is_shared ? thread_count(context) : 1);
  parallel_for(context, tiles.count(), is_shared ? 1 : tiles.count(),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i)
                   TileProduct(product, kernels, method, tiles[i]).run();
               });
}

}  // namespace ingot::rt
