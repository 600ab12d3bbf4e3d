// A thin layer in patches, with wgmma: four warps read the weights together. See "Convolutions in
// patches" in docs/kernels.md.
#pragma once

#include "runtime/cuda/contract_patches_mma.cuh"
#include "runtime/cuda/hopper/barrier.cuh"
#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt {
namespace hopper {

/// Takes the place of portable::WarpCores. A piece of the weights is four blocks, one for each word
/// of the lanes' packets, so that the tensor cores find the terms in the order of A's registers.
struct WarpgroupCores {
  static constexpr int MostColumns = 256;

  static INGOT_DEVICE int leading_warp(int thread) {
    return uniform(thread / WarpgroupThreads) * 4;
  }

  static INGOT_DEVICE void copy_packet(uint32_t* piece, int own, const auto* from, bool exists) {
    const Packet<uint32_t, 4> words = load_if(from, exists);
    INGOT_LANES(4) piece[32 * lane + own] = words[lane];
  }
  static INGOT_DEVICE void end_copies() { fence_async_proxy(); }

  template <class Kernel, int Blocks, int Groups>
  static INGOT_DEVICE void multiply(Sum<typename Kernel::Element> (&sums)[Blocks][1][Groups][4],
                                    const uint32_t* pieces, int /*lane*/, auto packet_of_a) {
    static_assert(Kernel::StagesInput && Kernel::Threads % WarpgroupThreads == 0);
    constexpr int Width = 8 * Blocks * Groups;
    uint32_t a[8 * Kernel::Packets];
    INGOT_UNROLL
    for (int i = 0; i < 2 * Kernel::Packets; ++i) {
      const Packet<uint32_t, 4> words = packet_of_a(i % 2, i / 2);
      INGOT_LANES(4) a[i / 2 * 8 + 2 * lane + i % 2] = words[lane];
    }
    const auto b =
        PlainBlocks::at(shared_address(pieces), Kernel::Packets * 4 * PlainBlocks::Bytes);
    Sum<typename Kernel::Element> flat[Width / 2] = {};
    pin(flat);
    pin(a);
    begin_wgmma();
    INGOT_UNROLL
    for (int step = 0; step < 2 * Kernel::Packets; ++step) {
      if (!Kernel::has_terms(step / 2, step % 2 * 2)) break;
      Wgmma<Width>::template multiply_held<typename Kernel::Element, false,
                                           typename Kernel::Weight>(
          flat, a + 4 * step, b + 2 * step * PlainBlocks::Bytes);
    }
    commit_wgmma();
    await_wgmma<0>();
    pin(flat);
    INGOT_UNROLL
    for (int i = 0; i < Width / 2; ++i) sums[i / 4 / Groups][0][i / 4 % Groups][i % 4] = flat[i];
  }
};

}  // namespace hopper

template <class F, PatchConfig Config>
void launch_contract_patches_wgmma(const F& functor, const Context& context) {
  portable::launch_patches<F, hopper::WarpgroupCores, Config>(functor, context);
}

}  // namespace ingot::rt
