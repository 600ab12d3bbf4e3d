// The product on sm_90. A producer fills a ring of shared-memory stages; consumer warpgroups
// multiply them with wgmma and run the epilogue. See "Products" in docs/kernels.md.
#pragma once

#include "runtime/cuda/hopper/contract_heads.cuh"
#include "runtime/cuda/hopper/contract_producer.cuh"
#include "runtime/cuda/hopper/contract_rows.cuh"
#include "runtime/cuda/hopper/contract_split.cuh"
#include "runtime/cuda/hopper/wgmma.cuh"

namespace ingot::rt {
namespace hopper {

template <class Plan>
INGOT_FN constexpr auto epilogue_of() {
  if constexpr (Plan::SplitK > 1) {
    return std::type_identity<SplitEpilogue<Plan>>{};
  } else if constexpr (Plan::WholeRows) {
    return std::type_identity<WholeRowsEpilogue<Plan>>{};
  } else if constexpr (Plan::WholeHeads) {
    return std::type_identity<WholeHeadsEpilogue<Plan>>{};
  } else {
    return std::type_identity<DirectEpilogue<Plan>>{};
  }
}

template <class Plan>
class ContractConsumer {
 public:
  using F = typename Plan::Functor;

  INGOT_DEVICE explicit ContractConsumer(int warp)
      : group_(warp / 4),
        warp_(Plan::PingPong && !Plan::WholeHeads ? warp % 4 : warp),
        ring_(Plan::ring()),
        stages_(Descriptor::at(Plan::memory())) {
    // Otherwise ptxas derives them again in each step, from a slow special register.
    if constexpr (!Plan::Persistent) {
      ring_.barriers = uniform(ring_.barriers);
      stages_.low = uniform(stages_.low);
    }
  }

  INGOT_DEVICE void run(const F& functor, typename Plan::Work work) {
    using Epilogue = decltype(epilogue_of<Plan>())::type;
    constexpr int JobSteps = Plan::Steps + Plan::ResidualSteps;
    int job = Plan::first_job();
    if (Plan::PingPong && group_ > 0) {
      job += Plan::Persistent ? group_ * Plan::MostClusters : work.jobs();
      ring_.skip(group_ * JobSteps);
    }
    Boxes<Plan> boxes(group_);
    SplitOperands<Plan, Slices> operands(group_);
    operands.begin();
    await_previous();
    // Only now: blocks that start further ahead crowd onto whichever multiprocessors have room.
    release_next();
    INGOT_NO_UNROLL
    for (int round = 0; !(Plan::Persistent || Plan::PingPong) || job < work.jobs(); ++round) {
      Epilogue epilogue(functor, work.tile(job), warp_);
      Sums sums = {};
      // Taking turns also keeps a consumer from running a whole lap ahead of the ring's parity.
      if constexpr (Plan::PingPong) Plan::turn(group_).wait((round ^ (group_ == 0)) & 1);
      if constexpr (Plan::SplitTf32) {
        epilogue.settle_rows();
        multiply_split(sums[0], operands);
      } else if constexpr (Plan::Promotes) {
        epilogue.settle_rows();
        if constexpr (Plan::SumSteps == 1) {
          multiply_promoted(sums);
        } else {
          multiply_in_runs(sums);
        }
      } else {
        multiply(sums, Plan::step_count(), [&] {
          pass_turn();
          epilogue.settle_rows();
        });
      }
      if constexpr (Plan::WholeRows) {
        epilogue.finish(sums, ring_);
      } else {
        epilogue.finish(sums, boxes);
      }
      if constexpr (!Plan::Persistent) break;
      if constexpr (Plan::PingPong) ring_.skip((Plan::Turns - 1) * JobSteps);
      job += Plan::Turns * Plan::MostClusters;
    }
    operands.end();
  }

 private:
  using Slab = typename Plan::Total[Plan::TileN / 2];
  using Sums = Slab[Plan::Slabs];
  static constexpr int SlabBytes = 64 * Plan::PanelBytes;
  static constexpr int Slices =
      divide_up(least(Plan::StepK, F::K), SliceBytes / sizeof(typename F::Element));

  /// Keeps one step in flight while it issues the next, and calls `meanwhile` after the last.
  INGOT_DEVICE void multiply(Sums& sums, int steps, auto meanwhile) {
    Barrier previous{};
    pin_all(sums);
    const auto take = [&](int step) {
      ring_.await_full();
      if constexpr (Plan::GathersA) fence_async_proxy();
      issue_step(sums, step);
      if constexpr (Plan::ReusesStages || Plan::ClusterM > 1) await_wgmma<1>();
      if (step > 0) Plan::release(previous);
      previous = ring_.empty();
      ring_.advance();
    };
    if constexpr (Plan::Unrolls && !Plan::Promotes) {
      INGOT_UNROLL
      for (int step = 0; step < Plan::MostSteps; ++step) {
        if (step + 1 < Plan::MostSteps || step < steps) take(step);
      }
    } else {
      INGOT_NO_UNROLL
      for (int step = 0; step < steps; ++step) take(step);
    }
    meanwhile();
    await_wgmma<0>();
    pin_all(sums);
    Plan::release(previous);
  }

  /// Tensor cores truncate their sums, so each step starts from zero and an ordinary addition takes
  /// it from there.
  INGOT_DEVICE void multiply_split(Slab& sums, SplitOperands<Plan, Slices>& operands) {
    const int steps = Plan::step_count();
    ring_.await_full();
    if constexpr (Plan::Splitters == 0) operands.prepare(ring_.stage, true);
    INGOT_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      float part[Plan::TileN / 2];
      operands.issue(part, ring_.stage);
      const Barrier used = ring_.empty();
      ring_.advance();
      if (step + 1 < steps) {
        ring_.await_full();
        if constexpr (Plan::Splitters == 0) operands.prepare(ring_.stage, false);
      }
      operands.await(part);
      Plan::release(used);
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileN / 2; ++i) sums[i] += part[i];
    }
  }

  INGOT_DEVICE void multiply_in_runs(Sums& sums) {
    INGOT_NO_UNROLL
    for (int left = Plan::step_count(); left > 0; left -= Plan::SumSteps) {
      Sums part = {};
      multiply(part, least(left, Plan::SumSteps), [] {});
      INGOT_UNROLL
      for (int i = 0; i < Plan::TileN / 2; ++i) sums[0][i] += part[0][i];
    }
  }

  /// While one warpgroup adds a slab's part to its sums, the tensor cores work for the other.
  INGOT_DEVICE void multiply_promoted(Sums& sums) {
    const int steps = Plan::step_count();
    INGOT_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      ring_.await_full();
      if constexpr (Plan::GathersA) fence_async_proxy();
      INGOT_UNROLL
      for (int slab = 0; slab < Plan::Slabs; ++slab) {
        Slab part;
        begin_wgmma();
        issue<false>(part, step, slab, 0);
        INGOT_UNROLL
        for (int slice = 1; slice < Slices; ++slice) issue<true>(part, step, slab, slice);
        commit_wgmma();
        await_wgmma<0>();
        pin(part);
        if (slab + 1 == Plan::Slabs) Plan::release(ring_.empty());
        INGOT_UNROLL
        for (int i = 0; i < Plan::TileN / 2; ++i) sums[slab][i] += part[i];
        pin(sums[slab]);
      }
      ring_.advance();
    }
    pass_turn();
  }

  INGOT_DEVICE void issue_step(Sums& sums, int step) const {
    begin_wgmma();
    INGOT_UNROLL
    for (int slice = 0; slice < Slices; ++slice) {
      INGOT_UNROLL
      for (int slab = 0; slab < Plan::Slabs; ++slab) issue<true>(sums[slab], step, slab, slice);
    }
    commit_wgmma();
  }

  template <bool Add>
  INGOT_DEVICE void issue(Slab& sums, int step, int slab, int slice) const {
    const Descriptor stage = stages_ + ring_.stage * Plan::StageBytes;
    const auto a = SwizzledRows<Plan::PanelBytes>{stage.low} +
                   (Plan::Sharers > 1 ? group_ * Plan::Slabs * SlabBytes : 0);
    const int panel = slice * SliceBytes / Plan::PanelBytes;
    // The swizzle follows the bits of the address, so a tap may start at any row.
    const int offset = panel * (Plan::Slides ? Plan::TapStep : Plan::TileM) * Plan::PanelBytes +
                       slab * SlabBytes + slice * SliceBytes % Plan::PanelBytes;
    const auto b =
        SwizzledRows<Plan::WidthBytes>{
            (Plan::KeepsB ? stages_ + Plan::offset_of_b(0, step) : stage + Plan::BytesA).low} +
        slice * SliceBytes / Plan::WidthBytes * Plan::TapBytes +
        slice * SliceBytes % Plan::WidthBytes;
    constexpr int Width = Plan::TileN / Plan::Sides;
    INGOT_UNROLL
    for (int side = 0; side < Plan::Sides; ++side) {
      Wgmma<Width>::template multiply<typename F::Element, Add, ElementOfB<F>>(
          sums + side * Width / 2, a + offset, b + side * Width * Plan::WidthBytes);
    }
  }

  INGOT_DEVICE void pass_turn() const {
    if (Plan::PingPong && lane_in_warp() == 0)
      Plan::turn(group_ + 1 < Plan::Turns ? group_ + 1 : 0).arrive();
  }

  static INGOT_DEVICE void pin_all(Sums& sums) {
    INGOT_UNROLL
    for (int slab = 0; slab < Plan::Slabs; ++slab) pin(sums[slab]);
  }

  int group_, warp_;
  Ring<Plan::Stages> ring_;
  Descriptor stages_;
};

template <class Plan>
INGOT_DEVICE void init_contract_barriers() {
  Plan::ring().init(Plan::GathersA ? 1 + WarpgroupThreads : 1, 4 * Plan::Sharers * Plan::ClusterM);
  if constexpr (Plan::Boxes > 0) {
    for (int i = 0; i < Plan::Block::ConsumerWarps / 4; ++i) Plan::box_ring(i).init(1, 4);
  }
  if constexpr (Plan::Splitters > 0)
    Plan::low_ring().init(Plan::Splitters, Plan::Block::ConsumerWarps);
  if constexpr (Plan::PingPong) {
    for (int i = 0; i < Plan::Turns; ++i) Plan::turn(i).init(4);
  }
  if constexpr (Plan::SplitK > 1) {
    Plan::inbox_full().init(1);
    Plan::inbox_full().arrive_expecting(SplitEpilogue<Plan>::inbox_bytes());
  }
  publish_barriers();
}

template <class F>
INGOT_DEVICE bool has_spare_rows([[maybe_unused]] const F& functor) {
  if constexpr (skips_v<F>) {
    return !functor.is_full();
  } else {
    return false;
  }
}

template <class Plan>
INGOT_KERNEL(Plan::Block::Threads, Plan::Block::ResidentBlocks)
void contract_wgmma(INGOT_PARAMETER typename Plan::Maps maps, INGOT_PARAMETER CUtensorMap map_b,
                    INGOT_PARAMETER typename Plan::Functor functor) {
  using Block = typename Plan::Block;
  const int warp = uniform_warp_index();
  if (warp == Block::ConsumerWarps && elect_lane()) {
    prefetch_map(map_b);
    if constexpr (!Plan::GathersA) {
      for (const CUtensorMap& map : maps.of) prefetch_map(map);
    }
    init_contract_barriers<Plan>();
  }
  if (__builtin_expect(has_spare_rows(functor), false)) {
    // One warp waits for the number of live rows meanwhile. The others then find it in the cache.
    if (__syncthreads_or(warp == 0 && Plan::first_job() >= typename Plan::Work(functor).jobs()))
      return;
  } else {
    sync_block();
  }
  if constexpr (Plan::ClusterBlocks > 1) sync_cluster();
  const typename Plan::Work work(functor);

  if (warp >= Block::ConsumerWarps) {
    Block::become_producer();
    if constexpr (Plan::GathersA) {
      ContractProducer<Plan>{functor, maps, map_b, work,
                             thread_index() == Block::ConsumerWarps * 32}
          .run();
    } else if (warp == Block::ConsumerWarps && elect_lane()) {
      ContractProducer<Plan>{functor, maps, map_b, work, true}.run();
    } else if constexpr (Plan::Splitters > 0) {
      if (warp > Block::ConsumerWarps) split_all_of_b<Plan>(work);
    } else if constexpr (Plan::Boxes > 0) {
      const int consumer = warp - Block::ConsumerWarps - 1;
      if (consumer >= 0 && consumer < Block::ConsumerWarps / 4 && elect_lane())
        BoxCarrier<Plan>{maps, work, consumer}.run();
    }
  } else {
    Block::become_consumer();
    ContractConsumer<Plan>(warp).run(functor, work);
  }
}

/// The copy engine rounds floats to tf32, unless the kernel splits them itself.
template <class Plan>
inline constexpr CUtensorMapDataType OperandType =
    Plan::SplitTf32 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : MapType<typename Plan::Element>;

template <class F>
ImageOperand image_of(const F& functor) {
  if constexpr (shared_v<F>) {
    return with_sizes(F::LayoutA, functor.image);
  } else {
    static_assert(windows_fit(F::LayoutA), "beyond the copy engine's limits: gather A");
    return F::LayoutA;
  }
}

template <class Plan, class Element>
CUtensorMap matrix_map(const Element* base, MatrixOperand layout, int rows, int depth,
                       int box_rows) {
  using F = typename Plan::Functor;
  return tiled_map(base, depth, {{rows, layout.row_stride}, {F::Batch, layout.batch_stride}},
                   box_rows, OperandType<Plan>, Plan::WidthBytes);
}

template <class Plan, class F>
typename Plan::Functor for_launch(const F& given) {
  typename Plan::Functor functor{given};
  if constexpr (shared_v<F>) {
    if constexpr (Plan::WindowsA) {
      functor.results = given.image.output_width;
      functor.line = Divisor(given.image.output_width.value + Plan::Reach);
    }
    functor.jobs_m = Plan::jobs_for(functor, given.M);
  }
  share_out_next_weights(functor, Plan::clusters(functor) * Plan::ClusterBlocks);
  return functor;
}

}  // namespace hopper

template <class F, WgmmaConfig Config>
void launch_contract_wgmma(const F& given, const Context& context) {
  using Plan =
      hopper::ContractPlan<std::conditional_t<shared_v<F>, hopper::Launched<F>, F>, Config>;
  const auto functor = hopper::for_launch<Plan>(given);
  typename Plan::Maps maps{};
  if constexpr (Plan::WindowsA) {
    ImageOperand image = hopper::image_of(functor);
    image.output_width += Plan::Reach;
    image.channels *= F::Batch;
    maps.of[0] = hopper::image_map(functor.base_a(), image, Plan::TileM + Plan::Reach,
                                   Plan::PanelBytes, hopper::OperandType<Plan>);
  } else if constexpr (!Plan::GathersA) {
    maps.of[0] = hopper::matrix_map<Plan>(functor.base_a(), F::LayoutA, functor.M,
                                          F::K - Plan::FrontK, Plan::HeldRows);
  }
  if constexpr (Plan::FrontK > 0) {
    maps.of[1] = hopper::matrix_map<Plan>(functor.base_front(), F::LayoutFront, functor.M,
                                          Plan::FrontK, Plan::HeldRows);
  }
  if constexpr (Plan::Boxes > 0)
    maps.of[Plan::ResultMap] = hopper::box_map(functor, functor.base_result(), F::LayoutResult);
  if constexpr (Plan::HasResidual)
    maps.of[Plan::ResidualMap] =
        hopper::box_map(functor, functor.base_residual(), F::LayoutResidual);
  const CUtensorMap map_b =
      hopper::matrix_map<Plan>(functor.base_b(), F::LayoutB, F::Columns, F::K, Plan::LoadedColumns);
  launch(hopper::contract_wgmma<Plan>,
         {.blocks_x = static_cast<unsigned>(Plan::clusters(functor) * Plan::ClusterBlocks),
          .threads = Plan::Block::Threads,
          .shared_bytes = Plan::SharedBytes,
          .cluster_x = Plan::ClusterBlocks,
          .most_in_one_place = Plan::Spreads ? 1 : 0},
         context, maps, map_b, functor);
}

}  // namespace ingot::rt
