// All steps of a recurrent layer in one kernel, with the weights in registers. See "Recurrences" in
// docs/kernels.md.
#pragma once

#include "runtime/cuda/tf32.cuh"

namespace ingot::rt {

struct RecurrenceConfig {
  int units = 16;  ///< Columns of the state for each block: a power of two.
  int rows = 8;    ///< Rows of the state for each block: a multiple of 8.
  int warps = 8;   ///< They share the sum, 64 bytes at a time.
};

namespace portable {

/// Each step's state has its own place, which starts as all ones: a NaN that no result is. So a
/// value announces itself, and the blocks need neither a barrier nor a fence.
template <class F>
struct Exchange {
  using Element = typename F::Element;
  using Bits = std::conditional_t<sizeof(Element) == 2, uint16_t, uint32_t>;
  static constexpr auto Pending = static_cast<Bits>(~0U);
  static constexpr typename F::Offset StepSize = F::M * F::K, Size = F::Steps * StepSize;

  static INGOT_DEVICE Bits* at(const F& functor, int step, int m, int n) {
    return reinterpret_cast<Bits*>(functor.exchange()) + (step * StepSize + m * F::K + n);
  }

  static INGOT_DEVICE Bits code(float value) {
    const auto bits = bit_cast<Bits>(convert<Element>(value));
    return bits == Pending ? Pending >> 1 : bits;
  }

  static INGOT_DEVICE bool is_pending(const Packet<uint32_t, 4>& words) {
    constexpr uint32_t Ones = sizeof(Element) == 2 ? 0x10001 : 1, Signs = Ones * (Pending / 2 + 1U);
    uint32_t carries = 0;
    INGOT_UNROLL
    for (int i = 0; i < 4; ++i) carries |= ((words[i] & ~Signs) + Ones) & words[i];
    return (carries & Signs) != 0;
  }
};

constexpr int ExchangeThreads = 256;

/// Gives the first step its state, marks the later ones as pending, and makes the padding zero.
template <class F>
INGOT_KERNEL(ExchangeThreads, 1)
void open_exchange(INGOT_PARAMETER F functor) {
  using Places = Exchange<F>;
  await_previous();
  const auto first = (typename F::Offset{block_x()} * ExchangeThreads + thread_index()) * 4;
  if (first >= Places::Size) return;
  Packet<typename Places::Bits, 4> codes;
  INGOT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const auto m = static_cast<int>(first / F::K % F::M), n = static_cast<int>(first % F::K) + i;
    codes[i] = n >= F::N                  ? 0
               : first < Places::StepSize ? Places::code(functor.first(m, n))
                                          : Places::Pending;
  }
  store_packet(Places::at(functor, 0, 0, 0) + first, codes);
}

/// A block holds all gates of `Units` columns, as tiles of 16 rows of weights.
template <class F, int Units, int Rows, int Warps>
struct Recurrence {
  using Element = typename F::Element;
  using Words = Packet<uint32_t, 4>;
  static constexpr int Threads = 32 * Warps, Slabs = (Units * F::Parts + 15) / 16;
  static constexpr int PacketSize = 16 / sizeof(Element), ChunkK = 4 * PacketSize;
  static constexpr int Chunks = F::K / ChunkK, OwnChunks = (Chunks + Warps - 1) / Warps;
  static constexpr int Slices = (F::N + Units - 1) / Units;
  static constexpr int Blocks = Slices * ((F::M + Rows - 1) / Rows);
  static constexpr int Turns = (Units * Rows + Threads - 1) / Threads;
  /// Steps alternate between two sets of the warps' sums, so one barrier a step is enough.
  static constexpr int Pitch = (16 * Slabs + 31) / 32 * 32 + 4, WarpTotals = Rows * Pitch;
  static constexpr int SharedBytes = 2 * Warps * WarpTotals * 4;
  static_assert(F::K % ChunkK == 0 && Rows % 8 == 0 && F::Lanes == 1);

  const F& functor;
  int lane = thread_index() % 32, warp = thread_index() / 32;
  int first_unit = block_x() % Slices * Units, first_row = block_x() / Slices * Rows;
  Words weights[Slabs][OwnChunks][2] = {};

  INGOT_DEVICE void run(int first_step, int end_step) {
    load_weights();
    await_previous();
    INGOT_NO_UNROLL
    for (int step = first_step; step < end_step; ++step) {
      typename F::Fetched fetched[Turns];
      for_each_element([&](int turn, int m, int n) { fetched[turn] = functor.fetch(step, m, n); });
      float* const totals =
          reinterpret_cast<float*>(shared_memory()) + step % 2 * Warps * WarpTotals;
      INGOT_NO_UNROLL
      for (int row = 0; row < Rows && first_row + row < F::M; row += 8)
        multiply(step, row, totals + warp * WarpTotals + row * Pitch);
      sync_block();
      for_each_element([&](int turn, int m, int n) { finish(step, m, n, totals, fetched[turn]); });
    }
  }

  INGOT_DEVICE bool owns(int chunk) const {
    return Chunks % Warps == 0 || chunk * Warps + warp < Chunks;
  }
  INGOT_DEVICE int k_of(int chunk) const {
    return (chunk * Warps + warp) * ChunkK + lane % 4 * PacketSize;
  }

  INGOT_DEVICE void load_weights() {
    INGOT_UNROLL
    for (int i = 0; i < 2 * Slabs * OwnChunks; ++i) {
      const int half = i % 2, slab = i / 2 % Slabs, chunk = i / 2 / Slabs;
      const int row = 16 * slab + 8 * half + lane / 4, n = first_unit + row % Units;
      if (!owns(chunk) || row >= Units * F::Parts || n >= F::N) continue;
      const Element* from = functor.weights() + (row / Units * F::N + n) * F::K + k_of(chunk);
      weights[slab][chunk][half] = load_packet<4>(reinterpret_cast<const uint32_t*>(from));
    }
  }

  template <class Visit>
  INGOT_DEVICE void for_each_element(Visit visit) const {
    INGOT_UNROLL
    for (int turn = 0; turn < Turns; ++turn) {
      const unsigned i = turn * Threads + thread_index();
      const int m = first_row + i / Units, n = first_unit + i % Units;
      if (i < Units * Rows && m < F::M && n < F::N) visit(turn, m, n);
    }
  }

  INGOT_DEVICE void await_state(Words (&state)[OwnChunks], int step, int row) const {
    const int m = op_min(first_row + row + lane / 4, F::M - 1);
    for (bool pending = true; pending;) {
      INGOT_UNROLL
      for (int chunk = 0; chunk < OwnChunks; ++chunk)
        state[chunk] =
            owns(chunk) ? load_fresh(Exchange<F>::at(functor, step, m, k_of(chunk))) : Words{};
      pending = false;
      INGOT_UNROLL
      for (const Words& words : state) pending |= Exchange<F>::is_pending(words);
    }
    sync_warp();
  }

  /// A lane's packet of k serves two instructions; both operands have that same order.
  INGOT_DEVICE void multiply(int step, int row, float* totals) const {
    Words state[OwnChunks];
    await_state(state, step, row);
    float sums[Slabs][4] = {}, corrections[Slabs][4] = {};
    INGOT_UNROLL
    for (int i = 0; i < 2 * OwnChunks * Slabs; ++i) {
      const int slab = i % Slabs, word = i / Slabs % 2 * 2, chunk = i / Slabs / 2;
      const auto& [upper, lower] = weights[slab][chunk];
      const uint32_t a[4]{upper[word], lower[word], upper[word + 1], lower[word + 1]};
      add_product(sums[slab], corrections[slab], a, state[chunk][word], state[chunk][word + 1]);
    }
    INGOT_UNROLL
    for (int i = 0; i < 4 * Slabs; ++i) {
      const float sum = sums[i / 4][i % 4];
      totals[(lane % 4 * 2 + i % 2) * Pitch + i / 2 * 8 + lane / 4] =
          is_half_v<Element> ? sum : corrected(sum, corrections[i / 4][i % 4]);
    }
  }

  static INGOT_DEVICE void add_product(float (&sums)[4], float (&corrections)[4],
                                       const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (is_half_v<Element>) {
      mma<Element>(sums, a, b0, b1);
    } else {
      uint32_t high[4], low[4];
      INGOT_UNROLL
      for (int i = 0; i < 4; ++i) {
        high[i] = round_to_tf32(a[i]);
        low[i] = below_tf32(a[i]);
      }
      mma<float>(sums, high, round_to_tf32(b0), round_to_tf32(b1));
      mma<float>(corrections, low, round_to_tf32(b0), round_to_tf32(b1));
      mma<float>(corrections, high, below_tf32(b0), below_tf32(b1));
    }
  }

  INGOT_DEVICE void finish(int step, int m, int n, const float* totals,
                           const typename F::Fetched& fetched) const {
    totals += (m - first_row) * Pitch + n - first_unit;
    float sums[F::Parts][1] = {};
    INGOT_UNROLL
    for (int i = 0; i < Warps * F::Parts; ++i)
      sums[i % F::Parts][0] += totals[i / F::Parts * WarpTotals + i % F::Parts * Units];
    const float next = functor.finish(step, m, n, sums, fetched);
    if (step + 1 < F::Steps)
      store_fresh(Exchange<F>::at(functor, step + 1, m, n), Exchange<F>::code(next));
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, 1)
void recurrence(INGOT_PARAMETER F functor, int first_step, int end_step) {
  Kernel{functor}.run(first_step, end_step);
}

}  // namespace portable

template <class F, RecurrenceConfig Config>
void launch_recurrence(const F& functor, const Context& context) {
  using Kernel = portable::Recurrence<F, Config.units, Config.rows, Config.warps>;
  constexpr unsigned Openers =
      (portable::Exchange<F>::Size / 4 - 1) / portable::ExchangeThreads + 1;
  launch(portable::open_exchange<F>, {.blocks_x = Openers, .threads = portable::ExchangeThreads},
         context, functor);
  const auto kernel = portable::recurrence<Kernel, F>;
  LaunchShape shape{
      .blocks_x = Kernel::Blocks, .threads = Kernel::Threads, .shared_bytes = Kernel::SharedBytes};
  // Blocks wait for each other, so a GPU that cannot hold them all takes a launch for each step.
  shape.together = fits_together(kernel, shape);
  const int stride = shape.together ? F::Steps : 1;
  for (int step = 0; step < F::Steps; step += stride)
    launch(kernel, shape, context, functor, step, step + stride);
}

}  // namespace ingot::rt
