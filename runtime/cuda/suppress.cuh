// Non-maximum suppression, with a block for each row. Its cost follows the number of candidates,
// not the number of boxes. See "Scans, scatters and suppression" in docs/kernels.md.
#pragma once

#include "runtime/cuda/sorting_network.cuh"
#include "runtime/cuda/votes.cuh"
#include "runtime/suppression.h"

namespace ingot::rt {

template <class F>
struct Suppression {
  static constexpr int Threads = F::Columns <= 256 ? 256 : 1024, Warps = Threads / 32;
  /// More candidates than this are sorted in the workspace, and more kept boxes are loaded again.
  static constexpr int SharedKeys = F::Columns < 2048 ? F::Columns : 2048;
  static constexpr int SharedBoxes = F::Capacity < 1024 ? F::Capacity : 1024;

  struct Shared {
    uint64_t keys[SharedKeys];
    Box boxes[SharedBoxes];
    int scratch[32];
    /// For each of a batch: the earlier ones that overlap it, and itself if a kept box does.
    uint32_t rivals[32];
    int kept;
  };

  const F& functor;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  int64_t row = block_x();
  int64_t* positions = functor.positions() + row * F::Capacity;
  int lane = thread_index() % 32, warp = thread_index() / 32;
  uint64_t* keys = nullptr;
  int count = 0, kept = 0;

  INGOT_DEVICE void run() {
    const auto most = static_cast<int>(op_min<int64_t>(functor.most(), F::Capacity));
    const float threshold = functor.threshold();
    collect();
    sort_in_block<Threads>(keys, count, [](uint64_t a, uint64_t b) { return a < b; });
    Box next = count > 0 ? candidate(lane) : Box{};
    for (int first = 0; first < count && kept < most; first += 32) {
      const Box box = next;
      next = candidate(first + 32 + lane);
      for (int member = warp; member < 32; member += Warps) judge(first, member, box, threshold);
      sync_block();
      if (warp == 0) keep_winners(first, box, most);
      sync_block();
      kept = shared.kept;
    }
    for (int i = kept + thread_index(); i < F::Capacity; i += Threads) positions[i] = -1;
  }

  INGOT_DEVICE void collect() {
    int mine = 0;
    for (int column = thread_index(); column < F::Columns; column += Threads)
      mine += is_candidate(functor.score(row, column)) ? 1 : 0;
    auto [place, total] = block_prefix<Threads>(mine, shared.scratch);
    count = total;
    keys = count <= SharedKeys ? shared.keys : functor.workspace() + row * F::Columns;
    for (int column = thread_index(); mine > 0 && column < F::Columns; column += Threads) {
      const float score = functor.score(row, column);
      if (is_candidate(score)) keys[place++] = candidate_key(score, column);
    }
    sync_block();
  }

  /// Places past the end repeat the last one.
  INGOT_DEVICE int64_t position_of(int place) const {
    return static_cast<uint32_t>(keys[op_min(place, count - 1)]);
  }
  INGOT_DEVICE Box candidate(int place) const { return box_at(functor, row, position_of(place)); }

  /// A warp compares one member of the batch, of which each lane holds a box, with all the better.
  INGOT_DEVICE void judge(int first, int member, const Box& lanes_box, float threshold) const {
    const auto fetch = [&](float number) { return shuffle_xor(number, lane ^ member); };
    const Box box{{fetch(lanes_box.low[0]), fetch(lanes_box.low[1])},
                  {fetch(lanes_box.high[0]), fetch(lanes_box.high[1])},
                  fetch(lanes_box.area)};
    bool lost = first + member >= count;
    for (int i = lane; i < kept && !lost; i += 32) {
      const Box other = i < SharedBoxes ? shared.boxes[i] : box_at(functor, row, positions[i]);
      lost = overlap_exceeds(other, box, threshold);
    }
    const uint32_t itself = ballot(lost) != 0 ? 1U << member : 0;
    const uint32_t others = ballot(lane < member && overlap_exceeds(lanes_box, box, threshold));
    if (lane == 0) shared.rivals[member] = itself | others;
  }

  INGOT_DEVICE void keep_winners(int first, const Box& box, int most) const {
    uint32_t winners = 0;
    INGOT_UNROLL
    for (int member = 0; member < 32; ++member) {
      const uint32_t with_it = winners | 1U << member;
      if ((shared.rivals[member] & with_it) == 0) winners = with_it;
    }
    const int slot = kept + count_bits(winners & ((1U << lane) - 1));
    if ((winners >> lane & 1) != 0 && slot < most) {
      positions[slot] = position_of(first + lane);
      if (slot < SharedBoxes) shared.boxes[slot] = box;
    }
    if (lane == 0) shared.kept = op_min(kept + count_bits(winners), most);
  }
};

template <class F>
INGOT_KERNEL(Suppression<F>::Threads, 1)
void suppress(INGOT_PARAMETER F functor) {
  release_next();
  await_previous();
  Suppression<F>{functor}.run();
}

template <class F>
void launch_suppress(const F& functor, const Context& context) {
  launch(suppress<F>,
         {.blocks_x = F::Rows,
          .threads = Suppression<F>::Threads,
          .shared_bytes = sizeof(typename Suppression<F>::Shared),
          .cached = true},
         context, functor);
}

}  // namespace ingot::rt
