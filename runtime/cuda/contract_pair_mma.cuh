// Two products in a row, whose rows between them stay in registers. A warp takes strips of rows
// through both, a few of those columns at a time. See "Pairs" in docs/kernels.md.
#pragma once

#include "runtime/cuda/held_packets.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

struct PairConfig {
  int warps = 16;
  int strips = 1;  ///< Of 16 rows, that a warp multiplies at once. Two halve the reads of weights.
  int chunk = 64;  ///< Columns between the products that a warp holds at once: a multiple of 32.
  int stages = 3;  ///< Chunks whose weights shared memory holds. If those are all, they stay there.
};

namespace portable {

/// A sum may take its terms in any order. So lane 4g + t takes the packets t, t + 4, ... of A's
/// rows g and g + 8, and the results that it gets are the next product's terms just as they are.
template <class F, int Warps, int Strips, int Chunk, int Stages>
struct PairProduct {
  using Element = typename F::Element;
  using Staged = typename F::Staged;
  using Total = Sum<Element>;
  using NextWeight =
      std::remove_cvref_t<decltype(*static_cast<const F*>(nullptr)->address_next(0, 0, 0))>;
  static constexpr int Threads = 32 * Warps, PacketSize = 16 / sizeof(Element);
  /// A job is what a warp takes at a time.
  static constexpr int Rows = 2 * Strips, JobRows = 16 * Strips;
  /// A block is 32 columns, of which a lane holds eight neighbours in `Words` registers.
  static constexpr int Blocks = Chunk / 32, Chunks = F::N / Chunk, Words = 2 * sizeof(Staged);
  static constexpr int Packets = (F::K - 1) / (4 * PacketSize) + 1;
  static constexpr int NextBlocks = F::NextColumns / 32, NextGroups = F::NextColumns / 8;
  static constexpr bool Streams = Stages < Chunks;
  /// A stage has lines of 32 packets: first B's, then those of the next product's weights. A piece
  /// is what eight columns have for one packet of each lane; those of all columns lie together.
  static constexpr int FirstLines = Chunk / 8 * Packets,
                       NextLines = NextGroups * Blocks * Words / 4;
  static constexpr int StageBytes = (FirstLines + NextLines) * 512;
  static_assert(F::Lanes == 8 && F::Parts == 1 && F::Batch == 1 && F::ConstantB);
  static_assert(F::N % Chunk == 0 && F::NextColumns % 32 == 0 && sizeof(Staged) == sizeof(Element));
  static_assert(Stages <= Chunks && (!Streams || Stages >= 2));

  struct Job {
    int first;  ///< Row, for this lane.
    uint32_t a[Packets][2][Strips][4];
    InWords<typename F::Fetched> fetched[Blocks][Rows];
    Total sums[Strips][NextGroups][4];
  };

  const F& functor;
  int lane = thread_index() % 32U, warp = thread_index() / 32U;
  int g = lane / 4U, t = lane % 4U;
  int stage = 0;

  /// Jobs go round the blocks, so that each multiprocessor has as many.
  INGOT_DEVICE void run() {
    const int jobs = unsigned(live_rows(functor, +functor.M) + JobRows - 1) / JobRows;
    if (skips_v<F> && block_x() >= jobs) return;
    INGOT_NO_UNROLL
    for (int chunk = 0; chunk < (Streams ? Stages - 1 : Stages); ++chunk)
      copy_weights(chunk, chunk);
    await_previous();
    release_next();
    if constexpr (!Streams) await_stages<0>();
    INGOT_NO_UNROLL
    for (int round = block_x(); round < jobs; round += Warps * blocks_x()) {
      const int turn = round + warp * blocks_x();
      if (!Streams && turn >= jobs) break;
      take(at_turn(functor, op_min(turn, jobs - 1), jobs), !Streams || turn < jobs);
    }
    if constexpr (Streams) await_copies<0>();
  }

  /// A warp that is not `active` only helps with the weights.
  INGOT_DEVICE void take(int number, bool active) {
    Job job{number * JobRows + g};
    if (active) load_a(job);
    INGOT_NO_UNROLL
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      const char* const weights = await_weights(chunk);
      if (!active) continue;
      Packet<Staged, 8> between[Blocks][Rows] = {};
      INGOT_UNROLL
      for (int block = 0; block < Blocks; ++block) multiply(job, weights, chunk, block, between);
      if (chunk + 1 < Chunks) fetch(job, chunk + 1);
      sync_warp();  // Or ptxas puts those loads off until the next product is under way.
      uint32_t terms[Blocks][Words / 2][Strips][4];
      to_fragments(between, terms);
      add_products<Staged, NextWeight, NextGroups>(job.sums, terms, weights + 512 * FirstLines);
    }
    if (active) finish_next(job);
  }

  INGOT_DEVICE int row(const Job& job, int i) const {
    return comes_in_v<F, JobRows> ? job.first + 8 * i : op_min(job.first + 8 * i, functor.M - 1);
  }
  INGOT_DEVICE bool has_row(const Job& job, int i) const {
    return comes_in_v<F, JobRows> || job.first + 8 * i < functor.M;
  }
  INGOT_DEVICE int depth(int packet) const { return (4 * packet + t) * PacketSize; }
  INGOT_DEVICE bool has_depth(int packet) const {
    return F::K % (4 * PacketSize) == 0 || depth(packet) < F::K;
  }

  INGOT_DEVICE void copy_weights(int chunk, int to) const {
    char* const lines = shared_memory() + to * StageBytes + 16 * lane;
    INGOT_UNROLL
    for (int first = 0; first < FirstLines; first += Warps) {
      const unsigned line = first + warp, packet = line / (Chunk / 8);
      if (first + Warps > FirstLines && line >= FirstLines) break;
      copy_async(lines + 512 * line,
                 functor.address_b(0, chunk * Chunk + line % (Chunk / 8) * 8 + g,
                                   has_depth(packet) ? depth(packet) : 0),
                 has_depth(packet));
    }
    INGOT_UNROLL
    for (int first = 0; first < NextLines; first += Warps) {
      const unsigned line = first + warp, packet = 32 * line + lane, piece = packet / (8 * Words);
      if (first + Warps > NextLines && line >= NextLines) break;
      const int k = chunk * Chunk + piece / NextGroups * 32 + packet % Words * PacketSize;
      copy_async(lines + 512 * (FirstLines + line),
                 functor.address_next(0, piece % NextGroups * 8 + packet / Words % 8, k));
    }
    commit_copies();
  }

  template <int Pending>
  static INGOT_DEVICE void await_stages() {
    await_copies<Pending>();
    sync_block();
  }

  /// If they stream, all warps call it together, and the chunk before gives up its stage.
  INGOT_DEVICE const char* await_weights(int chunk) {
    if constexpr (Streams) {
      await_stages<Stages - 2>();
      const int own = stage, ahead = chunk + Stages - 1;
      stage = own + 1 == Stages ? 0 : own + 1;
      copy_weights(ahead < Chunks ? ahead : ahead - Chunks, own == 0 ? Stages - 1 : own - 1);
      return shared_memory() + own * StageBytes;
    } else {
      return shared_memory() + chunk * StageBytes;
    }
  }

  /// Each instruction takes two words of each of a strip's two rows.
  template <class Held, int Count, int Halves>
  static INGOT_DEVICE void to_fragments(const Held (&packets)[Count][Rows],
                                        uint32_t (&to)[Count][Halves][Strips][4]) {
    INGOT_UNROLL
    for (int i = 0; i < Count * Rows; ++i) {
      const int packet = i / Rows, own = i % Rows;
      const auto words = bit_cast<Packet<uint32_t, 2 * Halves>>(packets[packet][own]);
      INGOT_LANES(2 * Halves)
      to[packet][lane / 2][own / 2][lane % 2 * 2 + own % 2] = moved(words[lane]);
    }
  }

  INGOT_DEVICE void load_a(Job& job) const {
    Packet<uint32_t, 4> held[Packets][Rows];
    INGOT_UNROLL
    for (int i = 0; i < Packets * Rows; ++i) {
      const int packet = i % Packets, m = row(job, i / Packets);
      const int k = has_depth(packet) ? depth(packet) : 0;
      held[packet][i / Packets] =
          load_if(functor.address_a(0, m, k), has_depth(packet) && functor.has_a(0, m, k));
    }
    fetch(job, 0);
    to_fragments(held, job.a);
  }

  /// Loads for an epilogue run a chunk ahead of it.
  INGOT_DEVICE void fetch(Job& job, int chunk) const {
    INGOT_UNROLL
    for (int i = 0; i < Blocks * Rows; ++i) {
      job.fetched[i % Blocks][i / Blocks].set(
          functor.fetch(0, row(job, i / Blocks), chunk * Chunk + i % Blocks * 32 + 8 * t));
    }
  }

  /// This lane's eight results in the upper or the lower row of a strip.
  static INGOT_DEVICE void gather(const Total (*groups)[4], int lower, Total (&values)[1][8]) {
    INGOT_LANES(8) values[0][lane] = groups[lane / 2][2 * lower + lane % 2];
  }

  /// There are `Pitch` pieces of weights for each of A's packets.
  template <class A, class B, int Pitch, int Groups, int Packets, int Halves>
  static INGOT_DEVICE void add_products(Sum<A> (&sums)[Strips][Groups][4],
                                        const uint32_t (&a)[Packets][Halves][Strips][4],
                                        const char* pieces) {
    constexpr int Count = 2 * Halves;
    const auto* const own =
        reinterpret_cast<const uint32_t*>(pieces) + thread_index() % 32U * Count;
    INGOT_UNROLL
    for (int turn = 0; turn < Packets * Groups / 4; ++turn) {
      const int packet = turn / (Groups / 4), first = turn % (Groups / 4) * 4;
      Packet<uint32_t, Count> b[4];
      INGOT_UNROLL
      for (int group = 0; group < 4; ++group)
        b[group] = load_packet<Count>(own + (packet * Pitch + first + group) * 32 * Count);
      INGOT_UNROLL
      for (int i = 0; i < 4 * Halves * Strips; ++i) {
        const int strip = i % Strips, group = i / Strips % 4, half = i / (4 * Strips);
        mma<A, B>(sums[strip][first + group], a[packet][half][strip], b[group][2 * half],
                  b[group][2 * half + 1]);
      }
    }
  }

  INGOT_DEVICE void multiply(const Job& job, const char* weights, int chunk, int block,
                             Packet<Staged, 8> (&results)[Blocks][Rows]) const {
    Total sums[Strips][4][4] = {};
    add_products<Element, ElementOfB<F>, Chunk / 8>(sums, job.a, weights + block * 4 * 512);
    INGOT_UNROLL
    for (int own = 0; own < Rows; ++own) {
      Total values[1][8];
      gather(sums[own / 2], own % 2, values);
      if (has_row(job, own)) {
        functor.finish(0, row(job, own), chunk * Chunk + 32 * block + 8 * t, values,
                       &results[block][own][0], job.fetched[block][own].get());
      }
    }
  }

  /// Loads run a few blocks ahead, in the registers that A and the first epilogue had.
  INGOT_DEVICE void finish_next(const Job& job) const {
    constexpr int Ahead = NextBlocks < 2 ? NextBlocks : 2;
    typename F::NextFetched fetched[NextBlocks][Rows];
    INGOT_UNROLL
    for (int block = -Ahead; block < NextBlocks; ++block) {
      INGOT_UNROLL
      for (int i = 0; i < Rows && block >= 0; ++i) {
        const int n = 32 * block + 8 * t;
        Total values[1][8];
        gather(job.sums[i / 2] + 4 * block, i % 2, values);
        if (has_row(job, i) && (32 * (block + 1) <= F::NextN || n < F::NextN))
          functor.finish_next(0, row(job, i), n, values, fetched[block][i]);
      }
      INGOT_UNROLL
      for (int i = 0; i < Rows && block + Ahead < NextBlocks; ++i) {
        fetched[block + Ahead][i] =
            functor.fetch_next(0, row(job, i), op_min(32 * (block + Ahead) + 8 * t, F::NextN - 8));
      }
    }
  }
};

template <class Kernel, class F>
INGOT_KERNEL(Kernel::Threads, 1)
void contract_pair_mma(INGOT_PARAMETER F functor) {
  Kernel{functor}.run();
}

}  // namespace portable

template <class F, PairConfig Config>
void launch_contract_pair_mma(const F& functor, const Context& context) {
  using Kernel = portable::PairProduct<F, Config.warps, Config.strips, Config.chunk, Config.stages>;
  LaunchShape shape{.threads = Kernel::Threads, .shared_bytes = Config.stages * Kernel::StageBytes};
  const int jobs = (functor.M - 1) / Kernel::JobRows + 1;
  shape.blocks_x =
      op_max(op_min(jobs, resident_blocks(portable::contract_pair_mma<Kernel, F>, shape)), 1);
  launch(portable::contract_pair_mma<Kernel, F>, shape, context, functor);
}

}  // namespace ingot::rt
