// Two products in a row on sm_90. A consumer takes 64 rows through both, a chunk of the columns
// between them at a time. See "Pairs" in docs/kernels.md.
#pragma once

#include "runtime/cuda/fragment_epilogue.cuh"
#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/tensor_map.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

struct PairWgmmaConfig {
  int consumers = 3;
  int chunk = 64;  ///< Columns between the products that a consumer holds at once: 64 or 128.
  int stages = 3;  ///< Chunks whose weights shared memory holds. If those are all, they stay there.
  int blocks = 1;  ///< The size of the persistent grid.
};

namespace hopper {

struct PairMaps {
  CUtensorMap a, b, next;
};

/// A pair's second epilogue, under the names of a product's own.
template <class F>
struct NextFunctor {
  using Element = typename F::Staged;
  using Fetched = typename F::NextFetched;
  static constexpr int N = F::NextN, Parts = 1, Lanes = 8;

  const F& pair;
  int M = pair.M;

  INGOT_METHOD Fetched fetch(int b, int m, int n) const { return pair.fetch_next(b, m, n); }
  INGOT_METHOD void finish(int b, int m, int n, const float (&sums)[Parts][Lanes],
                           const Fetched& fetched) const {
    pair.finish_next(b, m, n, sums, fetched);
  }
};

template <class F, PairWgmmaConfig Config>
struct PairPlan {
  using Functor = F;
  static constexpr int Consumers = Config.consumers, Chunk = Config.chunk, Stages = Config.stages;
  static constexpr int Chunks = F::N / Chunk, TileRows = 64 * Consumers;
  static constexpr bool Streams = Stages < Chunks;

  // Shared memory: stages with a chunk of both weights, each consumer's rows of A, then the
  // barriers. All lie in panels of 64 terms.
  static constexpr int Panels = divide_up(F::K, 64), NextPanels = Chunk / 64;
  static constexpr int PanelA = 64 * RowBytes, PanelB = Chunk * RowBytes,
                       PanelNext = F::NextColumns * RowBytes;
  static constexpr int BytesA = Panels * PanelA, BytesB = Panels * PanelB;
  static constexpr int StageBytes = BytesB + NextPanels * PanelNext;
  static constexpr int OffsetA = Stages * StageBytes, RingOffset = OffsetA + Consumers * BytesA;
  static constexpr int RowRingOffset = RingOffset + Ring<Stages>::BarrierBytes;
  static constexpr int SharedBytes = RowRingOffset + Consumers * Ring<1>::BarrierBytes;
  using Block = Roles<Consumers, false, 0, SharedBytes, 1>;

  static_assert(is_half_v<typename F::Element> && F::Lanes == 8 && F::Parts == 1 && F::ConstantB);
  static_assert(F::N % Chunk == 0 && Chunk % 64 == 0 && F::NextColumns % 32 == 0);
  static_assert(Block::Trades && Stages <= Chunks && (!Streams || Stages >= 2));

  static INGOT_FN int tiles_for(int rows) { return unsigned(rows + TileRows - 1) / TileRows; }

  static INGOT_DEVICE uint32_t memory() { return shared_address(shared_memory()); }
  static INGOT_DEVICE Ring<Stages> ring() { return {memory() + RingOffset}; }
  static INGOT_DEVICE uint32_t weights(int stage) { return memory() + stage * StageBytes; }
  static INGOT_DEVICE Ring<1> row_ring(int consumer) {
    return {memory() + RowRingOffset + consumer * Ring<1>::BarrierBytes};
  }
  static INGOT_DEVICE uint32_t rows(int consumer) { return memory() + OffsetA + consumer * BytesA; }

  static INGOT_DEVICE int first_row(const F& functor, int turn, int tiles, int consumer) {
    return at_turn(functor, turn, tiles) * TileRows + 64 * consumer;
  }
};

/// Weights do not depend on the previous kernel.
template <class Plan>
INGOT_DEVICE void load_pair_weights(const PairMaps& maps, int tiles) {
  auto ring = Plan::ring();
  INGOT_NO_UNROLL
  for (int turn = blockIdx.x; turn < tiles; turn += Plan::Streams ? gridDim.x : tiles) {
    INGOT_NO_UNROLL
    for (int n = 0; n < Plan::Functor::N; n += Plan::Chunk, ring.advance()) {
      const uint32_t to = Plan::weights(ring.stage);
      ring.await_empty();
      ring.full().arrive_expecting(Plan::StageBytes);
      INGOT_UNROLL
      for (int panel = 0; panel < Plan::Panels; ++panel)
        load_box(to + panel * Plan::PanelB, maps.b, ring.full(), 64 * panel, n, 0);
      INGOT_UNROLL
      for (int panel = 0; panel < Plan::NextPanels; ++panel)
        load_box(to + Plan::BytesB + panel * Plan::PanelNext, maps.next, ring.full(),
                 n + 64 * panel, 0, 0);
    }
  }
}

template <class Plan>
INGOT_DEVICE void load_pair_rows(const PairMaps& maps, const typename Plan::Functor& functor,
                                 int tiles, int consumer) {
  auto ring = Plan::row_ring(consumer);
  await_previous();
  INGOT_NO_UNROLL
  for (int turn = blockIdx.x; turn < tiles; turn += gridDim.x, ring.advance()) {
    const int row = least(Plan::first_row(functor, turn, tiles, consumer), functor.M - 1);
    ring.await_empty();
    ring.full().arrive_expecting(Plan::BytesA);
    INGOT_UNROLL
    for (int panel = 0; panel < Plan::Panels; ++panel)
      load_box(Plan::rows(consumer) + panel * Plan::PanelA, maps.a, ring.full(), 64 * panel, row,
               0);
  }
}

/// It waits for each of its products. The other consumers keep the tensor cores busy meanwhile.
template <class Plan>
class PairConsumer {
 public:
  using F = typename Plan::Functor;

  INGOT_DEVICE PairConsumer(const F& functor, int warp)
      : functor_(functor), consumer_(warp / 4), warp_(warp % 4) {}

  INGOT_DEVICE void run(int tiles) {
    await_previous();
    release_next();
    INGOT_NO_UNROLL
    for (int turn = blockIdx.x; turn < tiles; turn += gridDim.x) {
      const int row = Plan::first_row(functor_, turn, tiles, consumer_) + 16 * warp_;
      Sums sums = {};
      rows_.await_full();
      INGOT_NO_UNROLL
      for (int n = 0; n < F::N; n += Plan::Chunk) add_chunk(sums, row, n);
      rows_.advance();
      if constexpr (!Plan::Streams) ring_.parity = 0;
      finish(sums, row);
    }
  }

 private:
  using Element = typename F::Element;
  using Sums = float[F::NextColumns / 2];
  using Between = FragmentEpilogue<F, Plan::Chunk>;
  using Last = FragmentEpilogue<NextFunctor<F>, F::NextColumns>;

  INGOT_DEVICE void add_chunk(Sums& sums, int row, int n) {
    float own[Plan::Chunk / 2];
    ring_.await_full();
    start_panels<Element, F::K, Plan::PanelA, Plan::PanelB, false>(
        own, Descriptor::at(Plan::rows(consumer_)), Descriptor::at(Plan::weights(ring_.stage)));
    const Between between(functor_, 0, row, n);
    __builtin_assume(between.n >= 0 && between.n <= F::N - Plan::Chunk + 24);
    auto fetched = between.fetch(0);
    await_wgmma<0>();
    pin(own);
    if (n + Plan::Chunk == F::N && lane_in_warp() == 0) rows_.empty().arrive();

    uint32_t terms[Plan::Chunk / 4];
    INGOT_UNROLL
    for (int block = 0; block < Between::Blocks; ++block) {
      const auto loaded = fetched;
      if (block + 1 < Between::Blocks) fetched = between.fetch(block + 1);
      Packet<typename F::Staged, 8> results[2];
      between.template finish<true>(block, own + 16 * block, loaded, {},
                                    [&](int half) { return &results[half][0]; });
      INGOT_LANES(8)
      terms[8 * block + lane] = bit_cast<Packet<uint32_t, 4>>(results[lane % 2])[lane / 2];
    }
    add_second(sums, terms);
    if (Plan::Streams && lane_in_warp() == 0) ring_.empty().arrive();
    ring_.advance();
  }

  /// The compiler has put the second weights' terms in the order of the first's sums.
  INGOT_DEVICE void add_second(Sums& sums, uint32_t (&terms)[Plan::Chunk / 4]) const {
    const auto b = Descriptor::at(Plan::weights(ring_.stage) + Plan::BytesB);
    pin(sums);
    pin(terms);
    begin_wgmma();
    INGOT_UNROLL
    for (int slice = 0; slice < Plan::Chunk / 16; ++slice) {
      Wgmma<F::NextColumns>::template multiply_held<typename F::Staged, false>(
          sums, terms + 4 * slice, b + (slice / 4 * Plan::PanelNext + slice % 4 * SliceBytes));
    }
    commit_wgmma();
    await_wgmma<0>();
    pin(sums);
    pin(terms);
  }

  /// The registers of a chunk are free for loads.
  INGOT_DEVICE void finish(const Sums& sums, int row) const {
    constexpr int Ahead = greatest(1, 2 * Plan::Chunk / int(sizeof(typename Last::Fetched)));
    const NextFunctor<F> next{functor_};
    const Last last(next, 0, row, 0);
    typename Last::Fetched fetched[Last::Blocks];
    INGOT_UNROLL
    for (int block = -Ahead; block < Last::Blocks; ++block) {
      if (block >= 0) last.finish(block, sums + 16 * block, fetched[block], {});
      if (block + Ahead < Last::Blocks) fetched[block + Ahead] = last.fetch(block + Ahead);
    }
    sync_warp();
  }

  const F& functor_;
  int consumer_, warp_;
  Ring<Plan::Stages> ring_ = Plan::ring();
  Ring<1> rows_ = Plan::row_ring(consumer_);
};

template <class Plan>
INGOT_KERNEL(Plan::Block::Threads, 1)
void contract_pair_wgmma(INGOT_PARAMETER PairMaps maps,
                         INGOT_PARAMETER typename Plan::Functor functor) {
  using Block = typename Plan::Block;
  const int warp = uniform_warp_index();
  if (warp == Block::ConsumerWarps && elect_lane()) {
    prefetch_map(maps.a);
    Plan::ring().init(1, Block::ConsumerWarps);
    for (int i = 0; i < Plan::Consumers; ++i) Plan::row_ring(i).init(1, 4);
    publish_barriers();
  }
  const int tiles = uniform(Plan::tiles_for(live_rows(functor, +functor.M)));
  sync_block();
  if (warp >= Block::ConsumerWarps) {
    Block::become_producer();
    const int consumer = warp - Block::ConsumerWarps - 1;
    if (consumer >= Plan::Consumers || !elect_lane()) return;
    if (consumer < 0) return load_pair_weights<Plan>(maps, tiles);
    load_pair_rows<Plan>(maps, functor, tiles, consumer);
  } else {
    Block::become_consumer();
    PairConsumer<Plan>(functor, warp).run(tiles);
  }
}

}  // namespace hopper

template <class F, PairWgmmaConfig Config>
void launch_contract_pair_wgmma(const F& functor, const Context& context) {
  using Plan = hopper::PairPlan<F, Config>;
  const auto map = [](const auto* base, MatrixOperand layout, int rows, int depth, int box_rows) {
    return hopper::tiled_map(base, depth, {{rows, layout.row_stride}, {1, 0}}, box_rows);
  };
  const hopper::PairMaps maps{
      map(functor.base_a(), F::LayoutA, functor.M, F::K, 64),
      map(functor.base_b(), F::LayoutB, F::N, F::K, Plan::Chunk),
      map(functor.base_next(), F::LayoutNext, F::NextColumns, F::N, F::NextColumns)};
  launch(hopper::contract_pair_wgmma<Plan>,
         {.blocks_x = unsigned(hopper::least(Plan::tiles_for(functor.M), Config.blocks)),
          .threads = Plan::Block::Threads,
          .shared_bytes = Plan::SharedBytes},
         context, maps, functor);
}

}  // namespace ingot::rt
