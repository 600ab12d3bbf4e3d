// The inner loops of products and attention, in a set for each kind of processor. A program picks
// its set when it starts. See docs/cpu.md.
#pragma once

#include <cstdint>

#include "runtime/model.h"

namespace ingot::rt {

/// B comes in panels, in which each step along k is one word, a float or four bytes, for each of
/// this many columns. That is the same for every set, so that weights are packed while compiling.
inline constexpr int PanelColumns = 16, PanelStepBytes = 4 * PanelColumns;
/// The most sums that one call makes. They fill 24 of AVX-512's 32 registers.
inline constexpr int BlockRows = 6, BlockPanels = 4, BlockColumns = BlockPanels * PanelColumns;

/// A few rows of A times a few panels of B. A is read where it is, in `runs` pieces for each row.
struct Block {
  /// Piece i of row r is a[i * a_stride + r]. There must be BlockRows rows, whatever `rows` says.
  const void* const* a;
  int a_stride, rows, runs, run_words;
  const char* b;
  int64_t panel_bytes;
  int panels;
  /// Floats or int32_t, with room for BlockRows rows.
  void* sums;
  int sums_stride;
  bool adds;  ///< If not, the sums are overwritten.
  /// Memory to fetch meanwhile: a line at each step, `upcoming_step` bytes after the last. Three
  /// rows or fewer read B too quickly for that, and fetch a line for each of their panels.
  const char* upcoming;
  int upcoming_step;
  const void* padding = nullptr;  ///< Zeros. A run in which every row is this is left out.
  bool is_narrow = false;         ///< Whether the sums of half of one panel are enough.
};

/// Steps [k, k + depth) of one panel of packed weights.
struct PackedPanel {
  const uint32_t* words;        ///< The panel's first.
  const float *scales, *zeros;  ///< Those of k's block. Without zeros, all are `zero`.
  float zero;
  int bits, block, blocks;  ///< `blocks` counts from k's.
  int k, depth;             ///< k starts a word.
  int64_t ahead;            ///< Words so many bytes further on are fetched meanwhile.
};

/// What an online softmax knows of the keys so far.
struct SoftmaxRow {
  float peak = -__builtin_huge_valf(), total = 0;
};

struct Kernels {
  using Multiply = void(const Block& block);
  using Widen = void(const void* from, int count, float* to);

  const char* name;
  Multiply* multiply_floats;
  Multiply* multiply_bytes[2];  ///< For unsigned and for signed B.
  bool mixes_signs;             ///< Whether A must be signed where B is not, or else as B is.
  /// Whether each word of A must be two, of 16-bit numbers: its even bytes, then its odd ones.
  bool splits_bytes;
  Widen *widen_halves, *widen_bfloats;  ///< `count` is a multiple of 8.
  /// Makes a panel of floats, up to the end of the last word.
  void (*unpack)(const PackedPanel& panel, float* to);
  /// Adds one row's product with the panel to `sums`. Blocks and the depth are whole words.
  void (*multiply_packed)(const PackedPanel& panel, const float* a, float* sums);
  /// Turns whole panels of scores, times `scale`, into weights. Returns the factor for earlier
  /// ones.
  float (*weigh)(float* scores, int count, float scale, SoftmaxRow& row);
};

/// The sets that this processor runs, the quickest first.
List<const Kernels*> usable_kernels();
/// The one that INGOT_KERNELS names, or else the quickest. Null if there is none of that name.
const Kernels* chosen_kernels();

/// Makes a panel of `words` steps, a multiple of 4, from up to 16 lines. Further columns repeat
/// one.
void transpose_lines(const void* first, int64_t line_bytes, int lines, int words, void* panel);

}  // namespace ingot::rt

// Code between these may use more instructions than the rest of its file.
#define INGOT_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define INGOT_BEGIN_TARGET(features) \
  INGOT_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define INGOT_END_TARGET INGOT_PRAGMA(clang attribute pop)
#else
#define INGOT_BEGIN_TARGET(features) \
  INGOT_PRAGMA(GCC push_options) INGOT_PRAGMA(GCC target(features))
#define INGOT_END_TARGET INGOT_PRAGMA(GCC pop_options)
#endif
