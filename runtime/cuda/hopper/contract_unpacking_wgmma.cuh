// The product with packed weights, on wgmma.
#pragma once

#include "runtime/cuda/contract_unpacking.cuh"
#include "runtime/cuda/hopper/barrier.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt {
namespace hopper {

/// As portable::UnpackingMma. Each packet is unpacked while the one before it is multiplied.
template <class Stage, int TileM, int Slabs>
struct UnpackingWgmma {
  float sums[Slabs][TileM / 2] = {};

  static INGOT_DEVICE void publish_copies() { fence_async_proxy(); }

  template <class Unpack>
  INGOT_DEVICE void multiply(const Stage& stage, Unpack unpack) {
    const Descriptor rows = Descriptor::at(shared_address(stage.memory));
    Weights weights[2];
    pin_sums();
    INGOT_UNROLL
    for (int packet = 0; packet < 4; ++packet) {
      Weights& own = weights[packet % 2];
      INGOT_UNROLL
      for (int slab = 0; slab < Slabs; ++slab) unpack(own[slab], slab, packet);
      pin_weights(own);
      begin_wgmma();
      INGOT_UNROLL
      for (int i = 0; i < Stage::Slices * Slabs; ++i) {
        const int slab = i % Slabs, slice = packet * Stage::Slices + i / Slabs;
        Wgmma<TileM>::template multiply_held<typename Stage::Element, false>(
            sums[slab], own[slab][i / Slabs],
            rows + (slice / 4 * Stage::PanelBytes + slice % 4 * SliceBytes));
      }
      commit_wgmma();
      if (packet > 0) {
        await_wgmma<1>();
        pin_weights(weights[1 - packet % 2]);
      }
    }
    await_wgmma<0>();
    pin_weights(weights[1]);
    pin_sums();
  }

 private:
  using Weights = typename Stage::Fragments[Slabs];

  static INGOT_DEVICE void pin_weights(Weights& weights) {
    INGOT_UNROLL
    for (int i = 0; i < Stage::Slices * Slabs; ++i) pin(weights[i % Slabs][i / Slabs]);
  }

  INGOT_DEVICE void pin_sums() {
    INGOT_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) pin(sums[slab]);
  }
};

}  // namespace hopper

template <class F, UnpackingConfig Config>
void launch_contract_unpacking_wgmma(const F& functor, const Context& context) {
  launch_contract_unpacking<F, Config, hopper::UnpackingWgmma>(functor, context);
}

}  // namespace ingot::rt
