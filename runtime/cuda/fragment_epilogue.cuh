// Hands a tensor-core thread's sums to a product's epilogue. See "Column order" in docs/kernels.md.
#pragma once

#include "runtime/cuda/team.cuh"

namespace ingot::rt {

/// Combines `term(lane)` over the columns that four neighbouring threads hold of one row.
template <int Lanes, class Term, class Combine>
INGOT_DEVICE auto fold_block(Term term, Combine combine) {
  decltype(term(0)) total[1]{term(0)};
  INGOT_UNROLL
  for (int lane = 1; lane < Lanes; ++lane) total[0] = combine(total[0], term(lane));
  Team<4, 1, 32>{}.reduce(total, combine);
  return total[0];
}

template <class F>
struct RowOf {
  struct Type {};
};

template <class F>
  requires requires { typename F::Row; }
struct RowOf<F> {
  using Type = typename F::Row;
};

/// For a strip of 16 rows by `Width` stored columns, of which this thread holds sums[4j + 2h + e]:
/// row lane / 4 + 8h, column 8j + 2 (lane % 4) + e. mma.sync and wgmma agree on that.
template <class F, int Width>
struct FragmentEpilogue {
  using Total = Sum<typename F::Element>;
  static constexpr int Run = F::Lanes < 2 ? 2 : F::Lanes;
  static constexpr int BlockWidth = 4 * Run * F::Parts;
  static constexpr int Blocks = Width / BlockWidth;
  static constexpr int Calls = Run / F::Lanes;
  static_assert(Blocks * BlockWidth == Width);

  /// What one block of columns needs from memory, for both of the thread's rows.
  struct Fetched {
    typename F::Fetched calls[2][Calls];
  };

  using Row = typename RowOf<F>::Type;
  static constexpr bool HasRow = requires { typename F::Row; };
  static constexpr bool FoldsBlocks = requires { F::FoldsBlocks; };

  const F& functor;
  int batch, row, n;
  int rows = functor.M;  ///< A caller whose tiles divide the result may give any larger number.

  INGOT_DEVICE FragmentEpilogue(const F& f, int b, int first_row, int first_column)
      : functor(f),
        batch(b),
        row(first_row + thread_index() % 32 / 4),
        n(first_column / F::Parts + thread_index() % 4 * Run) {}

  /// Of four neighbouring threads, two compute the values of their upper row and two the lower's.
  INGOT_DEVICE Row row_values() const {
    Row own{};
    if constexpr (HasRow)
      functor.row_values(batch, op_min(row + 8 * own_half(), rows - 1), Team<2, 1, 32>{}, own);
    return own;
  }

  /// Places outside the result fetch its last element, which spares the loads a branch.
  INGOT_DEVICE Fetched fetch(int block) const {
    Fetched fetched;
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      INGOT_UNROLL
      for (int call = 0; call < Calls; ++call) {
        fetched.calls[half][call] = functor.fetch(batch, op_min(row + 8 * half, rows - 1),
                                                  op_min(column(block, call), F::N - F::Lanes));
      }
    }
    return fetched;
  }

  /// `sums` points at the block's first sum, and must resolve to registers. `Inside` promises that
  /// the strip lies within the result, which spares each call a branch.
  template <bool Inside = false>
  INGOT_DEVICE void finish(int block, const Total* sums, const Fetched& fetched,
                           const Row& own) const {
    Row other = own;
    if constexpr (HasRow) {
      INGOT_UNROLL
      for (float& value : other.values) value = shuffle_xor(value, 2);
    }
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      INGOT_UNROLL
      for (int call = 0; call < Calls; ++call) {
        Total values[F::Parts][F::Lanes];
        INGOT_UNROLL
        for (int i = 0; i < F::Parts * F::Lanes; ++i) {
          const int part = i / F::Lanes, lane = i % F::Lanes + call;
          values[part][i % F::Lanes] = sums[part * 2 * Run + lane / 2 * 4 + half * 2 + lane % 2];
        }
        const int m = row + 8 * half, first = column(block, call);
        if (Inside || FoldsBlocks || (m < rows && first < F::N)) {
          if constexpr (HasRow) {
            const Row of_row = half == own_half() ? Row(own) : Row(other);
            functor.finish(batch, m, first, values, of_row, fetched.calls[half][call]);
          } else {
            functor.finish(batch, m, first, values, fetched.calls[half][call]);
          }
        }
      }
    }
  }

 private:
  static INGOT_DEVICE int own_half() { return thread_index() / 2 % 2; }
  INGOT_DEVICE int column(int block, int call) const { return n + block * 4 * Run + call; }
};

}  // namespace ingot::rt
