// Float32 accuracy from tf32 instructions. Each float is a high part, of tf32's digits, plus a low
// part; the product leaves out only low times low.
#pragma once

#include "runtime/cuda/hopper/contract_plan.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"
#include "runtime/cuda/tf32.cuh"

namespace ingot::rt::hopper {

using portable::high_part;

/// B's high parts replace the floats in their stage, and its low parts go to a buffer of their own.
template <class Plan, int Threads, int Batch>
INGOT_DEVICE void split_b(int stage, int buffer, int thread) {
  constexpr int Packets = Plan::BytesB / 16, Rounds = divide_up(Packets, Threads);
  auto* const high = reinterpret_cast<float4*>(shared_memory() + Plan::offset_of_b(stage, 0));
  auto* const low = reinterpret_cast<float4*>(shared_memory() + Plan::offset_of_low(buffer));
  INGOT_UNROLL
  for (int first = 0; first < Rounds; first += Batch) {
    const auto packet = [&](int i) { return (first + i) * Threads + thread; };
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

/// What the idle warps of the producer's warpgroup do, if the block has them.
template <class Plan>
INGOT_DEVICE void split_all_of_b(typename Plan::Work work) {
  constexpr int Batch = Plan::Block::ProducerRegisters >= 40 ? 4 : 3;
  const int thread = thread_index() - 32 * (Plan::Block::ConsumerWarps + 1);
  const int jobs =
      Plan::Persistent ? divide_up(work.jobs() - Plan::first_job(), Plan::MostClusters) : 1;
  auto ring = Plan::ring();
  auto lows = Plan::low_ring();
  INGOT_NO_UNROLL
  for (int left = jobs * Plan::step_count(); left > 0; --left) {
    lows.await_empty();
    ring.await_full();
    split_b<Plan, Plan::Splitters, Batch>(ring.stage, lows.stage, thread);
    lows.full().arrive();
    ring.advance();
    lows.advance();
  }
}

/// A consumer's operands. A is split in registers, since shared memory has no bandwidth to spare.
template <class Plan, int Slices>
class SplitOperands {
 public:
  INGOT_DEVICE explicit SplitOperands(int group) : turns_{group} {}

  /// These come before the block's first tile, and after its last.
  INGOT_DEVICE void begin() const { turns_.begin(); }
  INGOT_DEVICE void end() const { turns_.end(); }

  /// Where the consumers split B, all their threads call this while the step before is multiplied.
  /// Its barrier also says that the low parts after these have been read.
  INGOT_DEVICE void prepare(int stage, bool is_first) {
    load_a(stage);
    auto next = lows_;
    if (!is_first) next.advance();
    split_b<Plan, Threads, 4>(stage, next.stage, thread_index());
    asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
  }

  /// The small products come first, so that few additions
  /// truncate a large sum.
  INGOT_DEVICE void issue(float (&part)[Plan::TileN / 2], int stage) {
    using Product = Wgmma<Plan::TileN>;
    if constexpr (Plan::Splitters > 0) load_a(stage);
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
    const Descriptor low_b = start + Plan::offset_of_low(lows_.stage);
    if constexpr (Plan::Splitters > 0) lows_.await_full();
    turns_.await();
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
    turns_.pass();
  }

  INGOT_DEVICE void await(float (&part)[Plan::TileN / 2]) {
    await_wgmma<0>();
    pin(part);
    pin(high_);
    pin(low_);
    if (Plan::Splitters > 0 && lane_in_warp() == 0) lows_.empty().arrive();
    lows_.advance();
  }

 private:
  static constexpr int Threads = 32 * Plan::Block::ConsumerWarps;

  INGOT_DEVICE void load_a(int stage) {
    const int row = thread_index() / 32 * 16 + lane_in_warp() % 16;
    const char* const tile = shared_memory() + stage * Plan::StageBytes;
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice) {
      const int packet = 2 * slice + lane_in_warp() / 16;
      load_matrices(floats_[slice], tile + row * RowBytes + (packet ^ row % 8) * 16);
    }
  }

  uint32_t floats_[Slices][4], high_[4 * Slices], low_[4 * Slices];
  Ring<Plan::LowBuffers> lows_ = Plan::low_ring();
  /// One warpgroup adds and splits while another multiplies.
  Relay<(Plan::Splitters > 0 ? Plan::Sharers : 1)> turns_;
};

}  // namespace ingot::rt::hopper
