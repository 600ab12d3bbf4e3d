// Applies a softmax's weights, which are in registers, to values in shared memory.
#pragma once

#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt::hopper {

/// A fragment of sums, rounded in pairs, is a fragment of A.
template <class Element, int Pairs>
INGOT_DEVICE void round_weights(const float (&scores)[2 * Pairs], uint32_t (&weights)[Pairs]) {
  INGOT_UNROLL
  for (int i = 0; i < Pairs; ++i) weights[i] = pack_pair<Element>(scores[2 * i], scores[2 * i + 1]);
}

/// Adds to the `results`. The `values` have a line for each key.
template <class Element, int Sums, int Pairs, int LineBytes>
INGOT_DEVICE void start_weighted_sums(float (&results)[Sums], uint32_t (&weights)[Pairs],
                                      SwizzledRows<LineBytes> values) {
  pin(results);
  pin(weights);
  begin_wgmma();
  INGOT_UNROLL
  for (int slice = 0; slice < Pairs / 4; ++slice) {
    Wgmma<2 * Sums>::template multiply_held<Element, true>(results, weights + 4 * slice,
                                                           values + slice * 16 * LineBytes);
  }
  commit_wgmma();
}

}  // namespace ingot::rt::hopper
