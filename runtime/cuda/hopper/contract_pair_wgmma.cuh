// A pair of 16-bit products on sm_90, where four warps share each read of the weights.
#pragma once

#include "runtime/cuda/hopper/barrier.cuh"
#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"
#include "runtime/cuda/pair_product.cuh"

namespace ingot::rt {
namespace hopper {

/// The instruction fixes which terms a lane holds, so the compiler has put the weights in the order
/// of A's packets. A line is eight swizzled rows of 64 bytes.
struct WarpgroupCores {
  static constexpr int Warps = 4;
  static constexpr bool TakesWholeChunks = true;

  static INGOT_DEVICE int warp_index() { return uniform_warp_index(); }
  static INGOT_DEVICE int place_in_line(unsigned lane) { return lane ^ lane / 8; }
  static INGOT_DEVICE void publish_copies() { fence_async_proxy(); }

  template <class A, class B, int Pitch, int Groups, int Packets>
  static INGOT_DEVICE void multiply(float (&groups)[1][Groups][4], uint32_t (&a)[Packets][2][1][4],
                                    const char* pieces) {
    auto& sums = reinterpret_cast<float (&)[4 * Groups]>(groups);
    auto& terms = reinterpret_cast<uint32_t (&)[8 * Packets]>(a);
    const auto b = SwizzledRows<64>::at(shared_address(pieces));
    pin(sums);
    pin(terms);
    begin_wgmma();
    INGOT_UNROLL
    for (int i = 0; i < 2 * Packets; ++i) {
      Wgmma<8 * Groups>::template multiply_held<A, false>(
          sums, terms + 4 * i, b + (i / 2 * Pitch * 512 + i % 2 * SliceBytes));
    }
    commit_wgmma();
    await_wgmma<0>();
    pin(sums);
    pin(terms);
  }
};

}  // namespace hopper

template <class F, PairConfig Config>
void launch_contract_pair_wgmma(const F& functor, const Context& context) {
  static_assert(is_half_v<typename F::Element> && F::K % 32 == 0 && Config.strips == 1);
  portable::launch_pair<hopper::WarpgroupCores, Config>(functor, context);
}

}  // namespace ingot::rt
