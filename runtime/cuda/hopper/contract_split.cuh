// Float32 accuracy from tf32 instructions. Each float is a high part, of tf32's digits, plus a low
// part; the product leaves out only low times low.
#pragma once

#include "runtime/cuda/hopper/contract_plan.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt::hopper {

/// A is split in registers, since shared memory has no bandwidth to spare. B's high parts replace
/// the floats in their stage, and its low parts go to three buffers in turn.
template <class Plan, int Slices>
class SplitOperands {
 public:
  /// All consumer threads call it. Past it, the stage may be multiplied, and every warpgroup has
  /// finished all but the last step that it issued.
  INGOT_DEVICE void prepare(int stage) {
    const int row = thread_index() / 32 * 16 + lane_in_warp() % 16;
    char* const tiles = shared_memory() + stage * Plan::StageBytes;
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice) {
      const int packet = 2 * slice + lane_in_warp() / 16;
      load_matrices(floats_[slice], tiles + row * RowBytes + (packet ^ row % 8) * 16);
    }
    low_offset_ = low_offset_ == LastLowOffset ? Plan::LowOffset : low_offset_ + Plan::BytesB;
    split_b(reinterpret_cast<float4*>(tiles + Plan::BytesA),
            reinterpret_cast<float4*>(shared_memory() + low_offset_));
    fence_async_proxy();
    meet();
  }

  static INGOT_DEVICE void meet() { asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory"); }

  /// For the stage that was prepared last. The small products come first, so that few additions
  /// truncate a large sum.
  INGOT_DEVICE void issue(float (&part)[Plan::TileN / 2], int stage) {
    using Product = Wgmma<Plan::TileN>;
    INGOT_UNROLL
    for (int i = 0; i < 4 * Slices; ++i) {
      const float x = bit_cast<float>(floats_[i / 4][i % 4]), top = high_part(x);
      high_[i] = bit_cast<uint32_t>(top);
      low_[i] = bit_cast<uint32_t>(x - top);
    }
    pin(high_);
    pin(low_);
    const Descriptor start = Descriptor::at(Plan::memory());
    const Descriptor high_b = start + (stage * Plan::StageBytes + Plan::BytesA);
    const Descriptor low_b = start + low_offset_;
    begin_wgmma();
    Product::template multiply_held_floats<false>(part, low_, high_b);
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice) {
      if (slice > 0)
        Product::template multiply_held_floats<true>(part, low_ + 4 * slice,
                                                     high_b + slice * SliceBytes);
      Product::template multiply_held_floats<true>(part, high_ + 4 * slice,
                                                   low_b + slice * SliceBytes);
    }
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice)
      Product::template multiply_held_floats<true>(part, high_ + 4 * slice,
                                                   high_b + slice * SliceBytes);
    commit_wgmma();
  }

  INGOT_DEVICE void await(float (&part)[Plan::TileN / 2]) {
    await_wgmma<0>();
    pin(part);
    pin(high_);
    pin(low_);
  }

 private:
  static constexpr int Threads = 32 * Plan::Block::ConsumerWarps;
  static constexpr int Packets = Plan::BytesB / 16, Rounds = divide_up(Packets, Threads);
  static constexpr int LastLowOffset = Plan::LowOffset + 2 * Plan::BytesB;

  /// An infinity goes into the low part, which meets only the other operand's high part. In the
  /// high part it would meet a zero, and give NaN.
  static INGOT_DEVICE float high_part(float x) {
    constexpr float Largest = 0x1.FFCp127F;
    const uint32_t bits = bit_cast<uint32_t>(fminf(fmaxf(x, -Largest), Largest));
    return bit_cast<float>((bits + 0x1000U) & 0xFFFFE000U);
  }

  static INGOT_DEVICE void split_b(float4* high, float4* low) {
    constexpr int Batch = 4;
    INGOT_UNROLL
    for (int first = 0; first < Rounds; first += Batch) {
      const auto packet = [&](int i) { return (first + i) * Threads + thread_index(); };
      const auto exists = [&](int i) {
        return first + i < Packets / Threads || (first + i < Rounds && packet(i) < Packets);
      };
      float4 exact[Batch];
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        if (exists(i)) exact[i] = high[packet(i)];
      }
      INGOT_UNROLL
      for (int i = 0; i < Batch; ++i) {
        if (!exists(i)) continue;
        const float4 x = exact[i];
        const float4 top{high_part(x.x), high_part(x.y), high_part(x.z), high_part(x.w)};
        high[packet(i)] = top;
        low[packet(i)] = {x.x - top.x, x.y - top.y, x.z - top.z, x.w - top.w};
      }
    }
  }

  uint32_t floats_[Slices][4], high_[4 * Slices], low_[4 * Slices];
  int low_offset_ = Plan::LowOffset;
};

}  // namespace ingot::rt::hopper
