// Picks a token on the GPU, in two to seven kernels. One file of a program includes this.
#pragma once

#include "runtime/cuda/atomics.cuh"
#include "runtime/sampling.h"

namespace ingot::rt {
namespace sampling {

/// A block has Threads * Each tokens.
constexpr int Threads = 256, Each = 4, Warps = Threads / 32, BinsEach = Bins / Threads;
/// Where a kernel's predecessor left the search: nowhere, in the ranks, or else in a Pass.
constexpr int Unstarted = -2, AfterPeak = -1;

struct Scratch {
  uint64_t histograms[Passes][Bins];
  Search before[Passes];
  /// Each block's best: of the logits, and of the draw.
  uint64_t peaks[Threads * 3], draws[Threads * 3];
};
static_assert(sizeof(Scratch) <= SamplingScratchBytes);
constexpr int MostBlocks = sizeof(Scratch::draws) / sizeof(uint64_t);

struct Shared {
  /// Shared memory adds 32 bits at a time, so a weight goes in two parts.
  uint32_t low[Bins], high[Bins];
  uint64_t of_warp[Warps];
  Search search;
};

INGOT_FN int block_count(const SamplingJob& job) {
  return op_min((job.count + Threads * Each - 1) / (Threads * Each), +MostBlocks);
}

struct Block {
  const SamplingJob& job;
  Scratch& scratch = *reinterpret_cast<Scratch*>(job.scratch);
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  int thread = thread_index(), warp = thread_index() / 32, lane = thread_index() % 32;

  /// Calls visit(token, logit) for the block's share.
  template <class Visit>
  INGOT_DEVICE void for_each_token(Visit visit) const {
    for (int first = block_x() * Threads * Each + thread; first < job.count;
         first += block_count(job) * Threads * Each) {
      float values[Each];
      INGOT_UNROLL
      for (int i = 0; i < Each; ++i)
        values[i] = logit(job, op_min(first + i * Threads, job.count - 1));
      INGOT_UNROLL
      for (int i = 0; i < Each; ++i) {
        if (first + i * Threads < job.count) visit(first + i * Threads, values[i]);
      }
    }
  }

  INGOT_DEVICE uint64_t highest(uint64_t rank) const {
    INGOT_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) rank = op_max(rank, shuffle_xor(rank, mask));
    if (lane == 0) shared.of_warp[warp] = rank;
    sync_block();
    for (const uint64_t other : shared.of_warp) rank = op_max(rank, other);
    return rank;
  }

  INGOT_DEVICE uint64_t highest_of(const uint64_t* ranks) const {
    uint64_t rank = 0;
    for (int i = thread; i < block_count(job); i += Threads) rank = op_max(rank, ranks[i]);
    return highest(rank);
  }

  /// The search after the step `last`. Every block works it out for itself.
  INGOT_DEVICE Search resume(int last) const {
    if (last == Unstarted) return {};
    if (last == AfterPeak) return {score_of(highest_of(scratch.peaks))};
    Search search = scratch.before[last];
    uint64_t bins[BinsEach], own = 0, before = 0;
    INGOT_UNROLL
    for (int i = 0; i < BinsEach; ++i)
      own += bins[i] = scratch.histograms[last][thread * BinsEach + i];
    uint64_t total = own;
    INGOT_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) {
      const uint64_t other = shuffle_xor(total, mask);
      if ((lane & mask) != 0) before += other;
      total += other;
    }
    if (lane == 0) shared.of_warp[warp] = total;
    sync_block();
    total = 0;
    for (int other = 0; other < Warps; ++other) {
      if (other < warp) before += shared.of_warp[other];
      total += shared.of_warp[other];
    }
    const uint64_t goal = search.goal(job, last, total);
    INGOT_UNROLL
    for (int i = 0; i < BinsEach; ++i) {
      if (before < goal && goal <= before + bins[i]) {
        search.advance(last, thread * BinsEach + i, goal - before);
        shared.search = search;
      }
      before += bins[i];
    }
    sync_block();
    return shared.search;
  }

  INGOT_DEVICE void find_peak() const {
    uint64_t* const words = &scratch.histograms[0][0];
    for (int i = block_x() * Threads + thread; i < Passes * Bins; i += block_count(job) * Threads)
      words[i] = 0;
    uint64_t best = 0;
    for_each_token([&](int token, float x) { best = op_max(best, rank_of(x, token)); });
    best = highest(best);
    if (thread == 0) scratch.peaks[block_x()] = best;
  }

  INGOT_DEVICE void count(int pass, int last) const {
    constexpr int LowBits = 20;
    for (int bin = thread; bin < Bins; bin += Threads) shared.low[bin] = shared.high[bin] = 0;
    const Search search = resume(last);
    if (block_x() == 0 && thread == 0) scratch.before[pass] = search;
    for_each_token([&](int /*token*/, float x) {
      const int level = search.level(job, x), bin = search.bin_of(pass, level);
      const uint64_t weight = bin < 0 ? 0 : Search::weight(pass, level);
      const auto low = static_cast<uint32_t>(weight % (1U << LowBits));
      const auto high = static_cast<uint32_t>(weight >> LowBits);
      if (low != 0) atomic_add(&shared.low[bin], low);
      if (high != 0) atomic_add(&shared.high[bin], high);
    });
    sync_block();
    for (int bin = thread; bin < Bins; bin += Threads) {
      const uint64_t weight = (uint64_t{shared.high[bin]} << LowBits) + shared.low[bin];
      if (weight != 0) atomic_add(&scratch.histograms[pass][bin], weight);
    }
  }

  INGOT_DEVICE void draw(int last) const {
    const Search search = resume(last);
    uint64_t best = 0;
    for_each_token([&](int token, float x) { best = op_max(best, search.contend(job, token, x)); });
    best = highest(best);
    if (thread == 0) scratch.draws[block_x()] = best;
  }
};

INGOT_KERNEL(Threads, 1) void sample_peak(INGOT_PARAMETER SamplingJob job) {
  release_next();
  await_previous();
  Block{job}.find_peak();
}

INGOT_KERNEL(Threads, 1)
void sample_histogram(INGOT_PARAMETER SamplingJob job, int pass, int last) {
  release_next();
  await_previous();
  Block{job}.count(pass, last);
}

INGOT_KERNEL(Threads, 1) void sample_draw(INGOT_PARAMETER SamplingJob job, int last) {
  release_next();
  await_previous();
  Block{job}.draw(last);
}

INGOT_KERNEL(Threads, 1) void sample_announce(INGOT_PARAMETER SamplingJob job, const int* fault) {
  await_previous();
  const Block block{job};
  const uint64_t best = block.highest_of(block.scratch.draws);
  if (block.thread == 0) announce(job, best, fault);
}

}  // namespace sampling

// NOLINTNEXTLINE(misc-definitions-in-headers)
void launch_sampling(const SamplingJob& job, const Context& context) {
  using namespace sampling;
  LaunchShape shape{.blocks_x = static_cast<unsigned>(block_count(job)),
                    .threads = Threads,
                    .shared_bytes = sizeof(Shared)};
  int last = Unstarted;
  for (int pass = 0; pass < Passes; ++pass) {
    if (!needs(job, pass)) continue;
    if (last == Unstarted) {
      launch(sample_peak, shape, context, job);
      last = AfterPeak;
    }
    launch(sample_histogram, shape, context, job, pass, last);
    last = pass;
  }
  launch(sample_draw, shape, context, job, last);
  shape.blocks_x = 1;
  launch(sample_announce, shape, context, job, static_cast<const int*>(context.fault));
}

}  // namespace ingot::rt
