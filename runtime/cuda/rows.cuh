// A team of threads for each row. The functor holds the loops, one for each stage of reductions.
#pragma once

#include "runtime/cuda/team.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

struct RowsConfig {
  int team = 1;         ///< The threads for each row, as the functor's loops were printed.
  int threads = 128;    ///< A power of two, and at least the team's size.
  bool cached = false;  ///< See LaunchShape.
};

/// Neighbouring threads follow memory: they share a row, unless the lanes lie across rows.
template <class F, int Threads>
using RowTeam = Team<F::TeamSize, F::AcrossRows ? Threads / F::TeamSize : 1, Threads>;

template <class F, int Threads>
INGOT_KERNEL(Threads, 1)
void rows(INGOT_PARAMETER F functor) {
  using Offset = typename F::Offset;
  constexpr int PerBlock = Threads / F::TeamSize;
  const int slot = F::AcrossRows ? thread_index() % PerBlock : thread_index() / F::TeamSize;
  const Offset count = live_rows(functor, Offset{functor.Rows});
  if (skips_v<F> && Offset{block_x()} * PerBlock >= count) return;
  const Offset row =
      Offset{at_turn(functor, block_x(), (count + PerBlock - 1) / PerBlock)} * PerBlock + slot;
  const bool active = (!skips_v<F> && comes_in_v<F, PerBlock>) || row < count;
  const RowTeam<F, Threads> team{shared_memory()};
  release_next();
  // Spare teams repeat the last row without storing, since barriers need every thread.
  if (F::TeamSize > 1 || active) functor.run(active ? row : count - 1, active, team);
}

template <class F, RowsConfig Config>
void launch_rows(const F& functor, const Context& context) {
  static_assert(Config.team == F::TeamSize);
  constexpr int PerBlock = Config.threads / F::TeamSize;
  launch(rows<F, Config.threads>,
         {.blocks_x = static_cast<unsigned>((functor.Rows + PerBlock - 1) / PerBlock),
          .threads = Config.threads,
          .shared_bytes = RowTeam<F, Config.threads>::ScratchBytes,
          .cached = Config.cached},
         context, functor);
}

}  // namespace ingot::rt
