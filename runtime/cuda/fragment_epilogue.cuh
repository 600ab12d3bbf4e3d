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

/// See "Rows in the epilogue" in docs/kernels.md. Of four neighbouring threads, two compute the
/// values of their upper row and two the lower's.
template <class F>
struct RowValues {
  static constexpr int Registers = 0;

  template <bool Holds>
  INGOT_DEVICE void start(const auto& /*strip*/) {}
  template <bool Holds>
  INGOT_DEVICE void settle(const auto& /*strip*/) {}
  INGOT_DEVICE bool halves() const { return false; }
};

template <class F>
  requires requires { typename F::Row; }
struct RowValues<F> {
  typename F::RowFetched fetched{};
  typename F::Row own{};
  static constexpr int Registers = sizeof(fetched) / 4;

  /// The loads queue behind the operands' own. A template that `Holds` them in registers until
  /// settle() multiplies meanwhile.
  template <bool Holds>
  INGOT_DEVICE void start(const auto& strip) {
    strip.functor.fetch_row(strip.batch, row_of(strip), Pair{}, fetched);
    if constexpr (!Holds || Registers == 0) compute(strip);
  }

  template <bool Holds>
  INGOT_DEVICE void settle(const auto& strip) {
    if constexpr (Holds && Registers > 0) compute(strip);
  }

  struct Halves {
    typename F::Row rows[2];
  };

  /// Every thread of the warp must ask.
  INGOT_DEVICE Halves halves() const {
    Halves both;
    INGOT_UNROLL
    for (int i = 0; i < int{sizeof(own) / 4}; ++i) {
      const float other = shuffle_xor(own.values[i], 2);
      both.rows[0].values[i] = own_half() == 0 ? own.values[i] : other;
      both.rows[1].values[i] = own_half() == 0 ? other : own.values[i];
    }
    return both;
  }

 private:
  using Pair = Team<2, 1, 32>;

  static INGOT_DEVICE int own_half() { return thread_index() / 2 % 2; }
  static INGOT_DEVICE int row_of(const auto& strip) {
    return op_min(strip.row + strip.gap * own_half(), strip.rows - 1);
  }
  INGOT_DEVICE void compute(const auto& strip) {
    strip.functor.row_values(strip.batch, row_of(strip), Pair{}, fetched, own);
  }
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

  static constexpr bool FoldsBlocks = requires { F::FoldsBlocks; };

  const F& functor;
  int batch, row, n;
  int rows = functor.M;  ///< A caller whose tiles divide the result may give any larger number.
  int gap = 8;           ///< From the thread's upper row to its lower one.

  INGOT_DEVICE FragmentEpilogue(const F& f, int b, int first_row, int first_column)
      : functor(f),
        batch(b),
        row(first_row + thread_index() % 32 / 4),
        n(first_column / F::Parts + thread_index() % 4 * Run) {}

  /// Places outside the result fetch its last element, which spares the loads a branch.
  INGOT_DEVICE Fetched fetch(int block) const {
    Fetched fetched;
    INGOT_UNROLL
    for (int half = 0; half < 2; ++half) {
      INGOT_UNROLL
      for (int call = 0; call < Calls; ++call) {
        fetched.calls[half][call] = functor.fetch(batch, op_min(row + gap * half, rows - 1),
                                                  op_min(column(block, call), F::N - F::Lanes));
      }
    }
    return fetched;
  }

  /// `sums` points at the block's first sum, and must resolve to registers. `Inside` promises that
  /// the strip lies within the result, which spares each call a branch. A `place` says where in
  /// shared memory the results of each half go.
  template <bool Inside = false>
  INGOT_DEVICE void finish(int block, const Total* sums, const Fetched& fetched,
                           const RowValues<F>& of_rows, auto... place) const {
    [[maybe_unused]] const auto halves = of_rows.halves();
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
        const int m = row + gap * half, first = column(block, call);
        if (Inside || FoldsBlocks || (m < rows && first < F::N)) {
          if constexpr (requires { typename F::Row; }) {
            functor.finish(batch, m, first, values, halves.rows[half], place(half)...,
                           fetched.calls[half][call]);
          } else {
            functor.finish(batch, m, first, values, place(half)..., fetched.calls[half][call]);
          }
        }
      }
    }
  }

 private:
  INGOT_DEVICE int column(int block, int call) const { return n + block * 4 * Run + call; }
};

}  // namespace ingot::rt
