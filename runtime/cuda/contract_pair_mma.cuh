// A pair of products on mma.sync.
#pragma once

#include "runtime/cuda/pair_product.cuh"

namespace ingot::rt {
namespace portable {

/// A sum may take its terms in any order, so a lane takes the weights' packets as they lie.
struct WarpCores {
  static constexpr int Warps = 1;
  static constexpr bool TakesWholeChunks = false;

  static INGOT_DEVICE int warp_index() { return thread_index() / 32U; }
  static INGOT_DEVICE int place_in_line(int lane) { return lane; }
  static INGOT_DEVICE void publish_copies() {}

  /// There are `Pitch` pieces of weights for each of A's packets.
  template <class A, class B, int Pitch, int Strips, int Groups, int Packets, int Halves>
  static INGOT_DEVICE void multiply(Sum<A> (&sums)[Strips][Groups][4],
                                    const uint32_t (&a)[Packets][Halves][Strips][4],
                                    const char* pieces) {
    constexpr int Words = 2 * Halves;
    const auto* const own = reinterpret_cast<const uint32_t*>(pieces) + thread_index() % 32U * Words;
    INGOT_UNROLL
    for (int turn = 0; turn < Packets * Groups / 4; ++turn) {
      const int packet = turn / (Groups / 4), first = turn % (Groups / 4) * 4;
      Packet<uint32_t, Words> b[4];
      INGOT_UNROLL
      for (int group = 0; group < 4; ++group)
        b[group] = load_packet<Words>(own + (packet * Pitch + first + group) * 32 * Words);
      INGOT_UNROLL
      for (int i = 0; i < 4 * Halves * Strips; ++i) {
        const int strip = i % Strips, group = i / Strips % 4, half = i / (4 * Strips);
        mma<A, B>(sums[strip][first + group], a[packet][half][strip], b[group][2 * half],
                  b[group][2 * half + 1]);
      }
    }
  }
};

}  // namespace portable

template <class F, PairConfig Config>
void launch_contract_pair_mma(const F& functor, const Context& context) {
  portable::launch_pair<portable::WarpCores, Config>(functor, context);
}

}  // namespace ingot::rt
