// How a strip of mma.sync attention reaches the epilogue.
#pragma once

#include "runtime/cuda/attention_strip.cuh"

namespace ingot::rt::portable {

/// Results pass through shared memory, 64 columns at a time, so that each thread finishes eight
/// neighbours. An odd number of groups in a row spreads the stores over all banks.
template <class F>
struct StagedResults {
  static constexpr int Across = F::ValueDepth / 8, MostGroups = Across < 8 ? Across : 8;
  static constexpr int Pitch = 8 * (MostGroups | 1), Bytes = 16 * Pitch * 4;

  /// `staged` is the warp's own. Unless `Inside`, rows may lie beyond the queries.
  template <bool Inside, int First = 0, class Strip>
  static INGOT_DEVICE void finish(const F& functor, const Strip& strip, int b, int query,
                                  float* staged) {
    constexpr int Groups = Across - First < MostGroups ? Across - First : MostGroups;
    const int lane = thread_index() % 32;
    INGOT_UNROLL
    for (int i = 0; i < 2 * Groups; ++i) {
      const int j = i / 2, h = i % 2;
      const float (&four)[4] = strip.sums[First + j];
      store_packet(staged + (lane / 4 + 8 * h) * Pitch + 8 * j + lane % 4 * 2,
                   Packet<float, 2>{
                       {four[2 * h] * strip.normaliser(h), four[2 * h + 1] * strip.normaliser(h)}});
    }
    sync_warp();
    INGOT_UNROLL
    for (int i = 0; i < 16 * Groups; i += 32) {
      const int row = unsigned(i + lane) / Groups, j = unsigned(i + lane) % Groups;
      if ((Groups % 2 != 0 && row >= 16) || (!Inside && query + row >= functor.Queries)) continue;
      float values[8];
      INGOT_UNROLL
      for (int half = 0; half < 8; half += 4) {
        const auto four = load_packet<4>(staged + row * Pitch + 8 * j + half);
        INGOT_UNROLL
        for (int e = 0; e < 4; ++e) values[half + e] = four[e];
      }
      functor.finish(b, query + row, 8 * (First + j), values);
    }
    sync_warp();
    if constexpr (First + Groups < Across)
      finish<Inside, First + Groups>(functor, strip, b, query, staged);
  }
};

}  // namespace ingot::rt::portable
