// Attention on sm_90, on a persistent grid. A producer thread streams Q, K and V; each consumer
// warpgroup weighs one tile of keys while the tensor cores apply the tile before it to V.
// See "Attention" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hopper/attention_softmax.cuh"
#include "runtime/cuda/hopper/attention_weights.cuh"

namespace ingot::rt {
namespace hopper {

struct AttentionMaps {
  CUtensorMap q, k, v;
};

/// Fills the ring's next stage with `Panels` boxes.
template <int Panels, int PanelBytes, int Stages>
INGOT_DEVICE void load_head(Ring<Stages>& ring, uint32_t to, const CUtensorMap& map,
                            HeadsOperand layout, unsigned batch, int row) {
  const int inner = layout.inner_stride == 0 ? 0 : batch % layout.inner / layout.share;
  const int outer = layout.outer_stride == 0 ? 0 : batch / layout.inner;
  ring.await_empty();
  ring.full().arrive_expecting(Panels * PanelBytes);
  INGOT_UNROLL
  for (int panel = 0; panel < Panels; ++panel) {
    load_box(to + panel * PanelBytes, map, ring.full(), panel * 64, row, inner, outer);
  }
  ring.advance();
}

template <class Plan>
INGOT_DEVICE void load_keys(typename Plan::Rings& rings, const CUtensorMap& map,
                            const typename Plan::Functor& functor, typename Plan::Job job,
                            int key) {
  if constexpr (Plan::Terms) {
    if (job.has_terms(key)) {
      const int bytes = least(Plan::TileKeys / 4, divide_up(job.span.end - key, 4)) * 16;
      rings.k.await_empty();
      rings.k.full().expect(bytes);
      load_bytes(shared_address(rings.terms()), functor.key_terms(job.batch) + key, rings.k.full(),
                 bytes);
    }
  }
  load_head<Plan::Panels, Plan::KeyPanelBytes>(rings.k, rings.buffer_k(), map,
                                               Plan::Functor::LayoutK, job.batch, key);
}

template <class Plan>
INGOT_DEVICE void produce_attention(const AttentionMaps& maps,
                                    const typename Plan::Functor& functor) {
  using F = typename Plan::Functor;
  constexpr HeadsOperand Q = F::LayoutQ, V = F::LayoutV;
  typename Plan::Rings rings;
  const int batch = live_batch(functor, functor.Batch);
  await_previous();
  typename Plan::Schedule jobs(functor, key_range(functor), batch);
  KeySpan span = jobs.load_span();
  INGOT_NO_UNROLL
  while (jobs.has_more()) {
    const auto job = jobs.take(span);
    if constexpr (Plan::Spans) {
      rings.q.await_empty();
      rings.span() = span;
      span = jobs.load_span();
    }
    load_head<Plan::Panels, Plan::QueryPanelBytes>(rings.q, rings.buffer_q(), maps.q, Q, job.batch,
                                                   job.query);
    if constexpr (Plan::Surveys) {
      INGOT_NO_UNROLL
      for (int tile = 0; tile < job.tiles; ++tile)
        load_keys<Plan>(rings, maps.k, functor, job, job.key + tile * Plan::TileKeys);
    }
    // K runs one tile ahead of V, as it does in the consumers.
    INGOT_NO_UNROLL
    for (int tile = 0; tile <= job.tiles; ++tile) {
      const int key = job.key + tile * Plan::TileKeys;
      if (!Plan::Keeps && tile < job.tiles) load_keys<Plan>(rings, maps.k, functor, job, key);
      if (tile > 0) {
        load_head<Plan::ValuePanels, Plan::KeyPanelBytes>(rings.v, rings.buffer_v(), maps.v, V,
                                                          job.batch, key - Plan::TileKeys);
      }
    }
  }
}

template <class Plan>
class AttentionConsumer {
 public:
  using F = typename Plan::Functor;

  INGOT_DEVICE explicit AttentionConsumer(int warp)
      : warp_(Plan::Hands > 1 ? warp % 4 : warp), group_(warp / 4) {
    rings_.k.stage = rings_.v.stage = hand();
  }

  INGOT_DEVICE void run(const F& functor) {
    turns().begin();
    const int batch = skips_v<F> ? uniform(live_batch(functor, functor.Batch)) : functor.Batch;
    await_previous();
    KeyRange<F> range = key_range(functor);
    if constexpr (KeyRange<F>::Limited) range = KeyRange<F>(uniform(range.limit()));
    INGOT_NO_UNROLL
    for (Schedule jobs(functor, range, batch); jobs.has_more();) {
      if constexpr (Plan::Keeps) {
        attend_with_kept_weights(functor, range, await_job(jobs));
      } else {
        attend(functor, range, jobs);
      }
    }
    turns().end();
  }

 private:
  using Element = typename F::Element;
  using Lines = SwizzledRows<Plan::LineBytes>;
  using Job = typename Plan::Job;
  using Schedule = typename Plan::Schedule;
  using Softmax = RunningSoftmax<Plan>;
  using Scores = typename Softmax::Scores;
  using Results = typename Softmax::Results;
  using Weights = uint32_t[Plan::TileKeys / 4];

  /// So that one warpgroup's softmax meets another's products.
  INGOT_DEVICE Relay<(!Plan::OneTile || Plan::Chains ? Plan::Sharers : 1)> turns() const {
    return {group_};
  }

  INGOT_DEVICE int hand() const { return Plan::Hands > 1 ? group_ : 0; }

  /// Does the next job, and all that are chained to it.
  INGOT_DEVICE void attend(const F& functor, KeyRange<F> range, Schedule& jobs) {
    Job job = await_job(jobs);
    if (Plan::Hands > 1 && hand() >= job.tiles) return;
    Softmax softmax(functor, range, job, warp_);
    Weights weights;
    if constexpr (Plan::Surveys) survey(softmax, job);
    {
      Scores scores;
      const int key = job.key + hand() * Plan::TileKeys;
      take_scores(scores, job.has_terms(key));
      if constexpr (Plan::OneTile) release(rings_.q);
      softmax.template weigh<true>(scores, key);
      round_weights<Element>(scores, weights);
    }
    Results results = {};
    INGOT_NO_UNROLL
    while (true) {
      INGOT_NO_UNROLL
      for (int tile = hand() + Plan::Hands; tile < job.tiles; tile += Plan::Hands) {
        step<false>(softmax, job, tile, results, weights);
        softmax.rescale(results);
        pin(results);
        pin(weights);
      }
      if constexpr (!Plan::OneTile) release(rings_.q);
      if (!Plan::Chains || !jobs.has_more()) break;
      const Softmax ended = softmax;
      job = await_job(jobs);
      softmax.begin(job, warp_);
      step<true>(softmax, job, 0, results, weights);
      ended.finish(results);
      sync_warp();  // Or ptxas takes the whole loop to diverge, and uses no uniform registers.
      INGOT_UNROLL
      for (float& result : results) result = 0;
    }
    rings_.v.await_full();
    start_results(results, weights);
    await_results(results, weights);
    if (Plan::Hands > 1 && job.tiles > 1) {
      const Relay<2> relay{group_};
      if (hand() > 0) {
        softmax.hand_over(results);
        return relay.pass();
      }
      relay.await();
      softmax.take_over(results);
    }
    softmax.finish(results);
  }

  INGOT_DEVICE void attend_with_kept_weights(const F& functor, KeyRange<F> range, Job job) {
    Softmax softmax(functor, range, job, warp_);
    survey(softmax, job);
    release(rings_.q);
    sync_warp();  // For the levels, which one thread of four has kept.
    Results results = {};
    INGOT_NO_UNROLL
    for (int tile = 0; tile < job.tiles; ++tile) {
      Scores scores;
      Weights weights;
      softmax.recall(scores, tile);
      round_weights<Element>(scores, weights);
      rings_.v.await_full();
      start_results(results, weights);
      await_results(results, weights);
    }
    softmax.finish(results);
    sync_warp();
  }

  INGOT_DEVICE Job await_job(Schedule& jobs) const {
    rings_.q.await_full();
    if constexpr (Plan::Spans) {
      const KeySpan span = rings_.span();
      if constexpr (Plan::Terms) return jobs.take({uniform(span.plain), uniform(span.end)});
      return jobs.take(
          {uniform(span.plain), uniform(span.end), uniform(span.plain_first), uniform(span.first)});
    } else {
      return jobs.take({});
    }
  }

  /// Adds the values that `weights` are for to the results, and replaces them with a new tile's.
  template <bool First>
  INGOT_DEVICE void step(Softmax& softmax, Job job, int tile, Results& results, Weights& weights) {
    const int key = job.key + tile * Plan::TileKeys;
    Scores scores;
    start_scores<true>(scores, job.has_terms(key));
    rings_.v.await_full();
    start_results(results, weights);
    turns().pass();
    await_wgmma<1>();
    pin(scores);
    release(rings_.k);
    if constexpr (Plan::OneTile) release(rings_.q);
    softmax.template weigh<First>(scores, key);
    pin(scores);
    // This wait has long been met. It keeps ptxas from moving the softmax below the next one.
    rings_.v.full().wait(rings_.v.parity ^ softmax.zero_when_weighed());
    await_results(results, weights);
    round_weights<Element>(scores, weights);
    pin(weights);
  }

  INGOT_DEVICE void survey(Softmax& softmax, Job job) {
    survey_tile<true>(softmax, job, 0);
    INGOT_NO_UNROLL
    for (int tile = 1; tile < job.tiles; ++tile) survey_tile<false>(softmax, job, tile);
  }

  template <bool First>
  INGOT_DEVICE void survey_tile(Softmax& softmax, Job job, int tile) {
    Scores scores;
    const int key = job.key + tile * Plan::TileKeys;
    take_scores(scores, job.has_terms(key));
    softmax.template survey<First>(scores, key);
    if constexpr (Plan::Keeps) softmax.keep(scores, tile);
  }

  INGOT_DEVICE void take_scores(Scores& scores, bool has_terms) {
    start_scores<false>(scores, has_terms);
    await_wgmma<0>();
    pin(scores);
    release(rings_.k);
  }

  /// The tensor cores add the dot products to a mask's terms, which spares the softmax that work.
  /// Each branch has its own products, or ptxas would issue the loads for every tile.
  template <bool TakesTurn>
  INGOT_DEVICE void start_scores(Scores& scores, bool has_terms) const {
    rings_.k.await_full();
    if (has_terms) {
      INGOT_UNROLL
      for (int group = 0; group < Plan::TileKeys / 8; ++group) {
        const auto pair = load_packet<2>(rings_.terms() + 8 * group + lane_in_warp() % 4 * 2);
        INGOT_LANES(4) scores[4 * group + lane] = pair[lane % 2];
      }
      pin(scores);
      multiply_keys<TakesTurn, true>(scores);
    } else {
      multiply_keys<TakesTurn, false>(scores);
    }
  }

  template <bool TakesTurn, bool Add>
  INGOT_DEVICE void multiply_keys(Scores& scores) const {
    if constexpr (TakesTurn) turns().await();
    const Lines q = Lines::at(rings_.buffer_q() + (group_ - hand()) * 64 * Plan::LineBytes);
    const Lines k = Lines::at(rings_.buffer_k());
    start_panels<Element, F::Depth, Plan::QueryPanelBytes, Plan::KeyPanelBytes, Add>(scores, q, k);
  }

  INGOT_DEVICE void start_results(Results& results, Weights& weights) const {
    start_weighted_sums<Element>(results, weights,
                                 Lines::at(rings_.buffer_v(), Plan::KeyPanelBytes));
  }

  INGOT_DEVICE void await_results(Results& results, Weights& weights) {
    await_wgmma<0>();
    pin(results);
    pin(weights);
    release(rings_.v);
  }

  template <int Stages>
  static INGOT_DEVICE void release(Ring<Stages>& ring) {
    if (lane_in_warp() == 0) ring.empty().arrive();
    INGOT_UNROLL
    for (int i = 0; i < Plan::Hands; ++i) ring.advance();
  }

  int warp_, group_;
  typename Plan::Rings rings_;
};

template <class Plan>
INGOT_KERNEL(Plan::Block::Threads, Plan::Block::ResidentBlocks)
void attention_wgmma(INGOT_PARAMETER AttentionMaps maps,
                     INGOT_PARAMETER typename Plan::Functor functor) {
  using Block = typename Plan::Block;
  const int warp = uniform_warp_index();
  if (warp == Block::ConsumerWarps && elect_lane()) {
    prefetch_map(maps.q);
    prefetch_map(maps.k);
    prefetch_map(maps.v);
    typename Plan::Rings rings;
    rings.q.init(1, Block::ConsumerWarps);
    rings.k.init(1, 4 * Plan::Sharers);
    rings.v.init(1, 4 * Plan::Sharers);
    publish_barriers();
  }
  sync_block();
  release_next();

  if (warp >= Block::ConsumerWarps) {
    Block::become_producer();
    if (warp == Block::ConsumerWarps && elect_lane()) produce_attention<Plan>(maps, functor);
  } else {
    Block::become_consumer();
    AttentionConsumer<Plan>(warp).run(functor);
  }
}

struct HeadsOperands {
  HeadsOperand q, k, v;
};

/// A shared kernel's constant layouts say only which strides are zero.
template <class F>
HeadsOperands layouts_of(const F& functor) {
  if constexpr (shared_v<F>) {
    return {functor.heads_q, functor.heads_k, functor.heads_v};
  } else {
    return {F::LayoutQ, F::LayoutK, F::LayoutV};
  }
}

template <class Plan, class F>
CUtensorMap heads_map(const F& functor, const typename F::Element* base, HeadsOperand layout,
                      int rows, int depth, int box_rows) {
  return tiled_map(base, depth,
                   {{rows, layout.row_stride},
                    {divide_up(layout.inner, layout.share), layout.inner_stride},
                    {divide_up(functor.Batch, layout.inner), layout.outer_stride}},
                   box_rows, MapType<typename F::Element>, Plan::LineBytes);
}

}  // namespace hopper

template <class F, AttentionWgmmaConfig Config>
void launch_attention_wgmma(const F& functor, const Context& context) {
  using Plan = hopper::AttentionPlan<F, Config>;
  const auto [q, k, v] = hopper::layouts_of(functor);
  const hopper::AttentionMaps maps{
      hopper::heads_map<Plan>(functor, functor.base_q(), q, functor.Queries, F::Depth,
                              Plan::TileQueries),
      hopper::heads_map<Plan>(functor, functor.base_k(), k, functor.Keys, F::Depth, Plan::TileKeys),
      hopper::heads_map<Plan>(functor, functor.base_v(), v, functor.Keys, F::ValueDepth,
                              Plan::TileKeys)};
  const int jobs = functor.Batch * Plan::query_tiles(functor);
  const int blocks = Plan::Hands > 1     ? jobs
                     : Config.blocks > 0 ? Config.blocks
                                         : multiprocessor_count() * Plan::Block::ResidentBlocks;
  launch(hopper::attention_wgmma<Plan>,
         {.blocks_x = unsigned(hopper::least(blocks, jobs)),
          .threads = Plan::Block::Threads,
          .shared_bytes = Plan::SharedBytes},
         context, maps, functor);
}

}  // namespace ingot::rt
