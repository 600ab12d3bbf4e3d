// One packet for each call of the functor.
#pragma once

#include "runtime/cuda/hardware.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

struct PointwiseConfig {
  int threads = 256;
  int unroll = 1;       ///< Packets whose loads a thread has in flight.
  bool cached = false;  ///< See LaunchShape.
};

template <class F, int Threads, int Unroll>
INGOT_KERNEL(Threads, 1)
void pointwise(INGOT_PARAMETER F functor) {
  using Offset = typename F::Offset;
  release_next();
  const Offset packets = live_rows(functor, Offset{functor.Packets});
  const int block =
      at_turn(functor, block_x(), (packets + Threads * Unroll - 1) / (Threads * Unroll));
  const Offset first = Offset{block} * (Threads * Unroll) + thread_index();
  constexpr bool Ragged = skips_v<F> || !comes_in_v<F, Threads * Unroll>;
  if (Ragged && first >= packets) return;
  await_previous();
  typename F::Fetched fetched[Unroll];
  INGOT_UNROLL
  for (int i = 0; i < Unroll; ++i) {
    fetched[i] =
        functor.fetch(Ragged ? op_min(first + i * Threads, packets - 1) : first + i * Threads);
  }
  INGOT_UNROLL
  for (int i = 0; i < Unroll; ++i) {
    if (!Ragged || first + i * Threads < packets) functor.finish(first + i * Threads, fetched[i]);
  }
}

template <class F, PointwiseConfig Config>
void launch_pointwise(const F& functor, const Context& context) {
  constexpr int PerBlock = Config.threads * Config.unroll;
  launch(pointwise<F, Config.threads, Config.unroll>,
         {.blocks_x = static_cast<unsigned>((functor.Packets + PerBlock - 1) / PerBlock),
          .threads = Config.threads,
          .cached = Config.cached},
         context, functor);
}

}  // namespace ingot::rt
