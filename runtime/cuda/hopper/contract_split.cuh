// Float32 accuracy from tf32 instructions. Each float is a high part, of tf32's digits, plus a low
// part; the product leaves out only low times low.
#pragma once

#include "runtime/cuda/hopper/contract_plan.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt::hopper {

/// High parts replace the floats in their stage. Low parts go to two buffers in turn.
template <class Plan, int Slices>
struct SplitOperands {
  static constexpr int Threads = 32 * Plan::Block::ConsumerWarps;
  static constexpr int Packets = Plan::StageBytes / 16, Rounds = divide_up(Packets, Threads);

  /// An infinity goes into the low part, which meets only the other operand's high part. In the
  /// high part it would meet a zero, and give NaN.
  static INGOT_DEVICE float high_part(float x) {
    constexpr float Largest = 0x1.FFCp127F;
    const uint32_t bits = bit_cast<uint32_t>(fminf(fmaxf(x, -Largest), Largest));
    return bit_cast<float>((bits + 0x1000U) & 0xFFFFE000U);
  }

  static INGOT_DEVICE int low_offset(int step) {
    return Plan::LowOffset + (step & 1) * Plan::StageBytes;
  }

  /// All consumer threads call it.
  static INGOT_DEVICE void prepare(int stage, int step) {
    float4* const high = reinterpret_cast<float4*>(shared_memory() + stage * Plan::StageBytes);
    float4* const low = reinterpret_cast<float4*>(shared_memory() + low_offset(step));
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
    fence_async_proxy();
  }

  /// Past this, the parts that were prepared may be multiplied, and the last step's are free.
  static INGOT_DEVICE void publish() { asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory"); }

  /// The small products come first, so that few additions truncate a large sum.
  static INGOT_DEVICE void issue(float (&part)[Plan::TileN / 2], int stage, int step,
                                 int slab_offset) {
    using Product = Wgmma<Plan::TileN>;
    const Descriptor high = Descriptor::at(Plan::memory()) + stage * Plan::StageBytes;
    const Descriptor low = Descriptor::at(Plan::memory()) + low_offset(step);
    const auto a = [&](Descriptor of, int slice) {
      return of + (slab_offset + slice * SliceBytes);
    };
    const auto b = [&](Descriptor of, int slice) {
      return of + (Plan::BytesA + slice * SliceBytes);
    };
    begin_wgmma();
    Product::template multiply<float, false>(part, a(low, 0), b(high, 0));
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice) {
      if (slice > 0) Product::template multiply<float>(part, a(low, slice), b(high, slice));
      Product::template multiply<float>(part, a(high, slice), b(low, slice));
    }
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice)
      Product::template multiply<float>(part, a(high, slice), b(high, slice));
    commit_wgmma();
  }
};

}  // namespace ingot::rt::hopper
