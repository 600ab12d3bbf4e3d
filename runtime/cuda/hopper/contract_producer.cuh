// The producer of the sm_90 product: fills the ring with tiles of A and B.
#pragma once

#include "runtime/cuda/hopper/contract_plan.cuh"
#include "runtime/cuda/next_weights.cuh"

namespace ingot::rt::hopper {

/// One thread runs it, or a warpgroup if A is gathered. The `leader` drives the copy engine.
template <class Plan>
struct ContractProducer {
  using F = typename Plan::Functor;
  using Tile = typename Plan::Tile;
  using Position = Ring<Plan::Stages>;

  const F& functor;
  const typename Plan::Maps& maps;
  const CUtensorMap& map_b;
  typename Plan::Work work;
  bool leader;

  INGOT_DEVICE void run() const {
    const int first = Plan::first_step(), steps = Plan::step_count();
    int job = Plan::first_job();
    Tile tile = work.tile(job);

    // Weights do not depend on the previous kernel.
    int preloaded = F::ConstantB ? least(Plan::Stages, steps) : 0;
    Position ring = Plan::ring();
    INGOT_NO_UNROLL
    for (int step = 0; step < preloaded; ++step) load_b({ring.barriers, step}, tile, first + step);
    Origin origin = origin_of(tile);
    await_previous();

    while (true) {
      INGOT_NO_UNROLL
      for (int step = first; step < first + steps; ++step) {
        if (preloaded > 0) {
          --preloaded;
        } else {
          if constexpr (Plan::ReusesStages) ring.await_empty();
          if (Plan::KeepsB && job >= Plan::MostClusters) {
            if (leader) ring.full().arrive_expecting(Plan::GathersA ? 0 : Plan::LoadedA);
          } else {
            load_b(ring, tile, step);
          }
        }
        load_a(ring, origin, step);
        if constexpr (Plan::ResidualSteps > 0) prefetch_residual(origin.row, step);
        ring.advance();
      }
      if constexpr (Plan::ResidualSteps > 0) load_residual(ring, origin.row);
      job += Plan::MostClusters;
      if (!Plan::Persistent || job >= work.jobs()) break;
      tile = work.tile(job);
      origin = origin_of(tile);
    }

    if (leader) prefetch_next_weights_in_bulk(functor);
    if constexpr (Plan::GathersA) {
      commit_copies();
      await_copies<0>();
    }
    // The block must outlive the other block's arrivals at its barriers.
    if constexpr (Plan::ClusterM > 1) {
      if (leader) drain(ring);
    }
  }

 private:
  struct Pixel {
    int image, y, x;
  };

  /// Where a tile's rows of A start.
  struct Origin {
    int batch, row;
    Pixel pixel = {};
  };

  static INGOT_DEVICE uint32_t buffer(Position ring) {
    return Plan::memory() + ring.stage * Plan::StageBytes;
  }

  static INGOT_DEVICE void drain(Position ring) {
    INGOT_NO_UNROLL
    for (int i = 0; i < Plan::Stages; ++i, ring.advance()) ring.await_empty();
  }

  /// Also announces all the bytes that the copy engine will bring to this stage.
  INGOT_DEVICE void load_b(Position ring, Tile tile, int step) const {
    if (!leader) return;
    constexpr bool Batched = F::LayoutB.batch_stride != 0;
    const int batch = Batched ? tile.batch : 0;
    ring.full().arrive_expecting(Plan::BytesB + (Plan::GathersA ? 0 : Plan::LoadedA));
    INGOT_UNROLL
    for (int tap = 0; tap < Plan::TapCount; ++tap) {
      const uint32_t to =
          Plan::memory() + Plan::offset_of_b(ring.stage, step) + tap * Plan::TapBytes;
      const int k = depth_of(step, tap);
      // The blocks of a cluster take its boxes in turn.
      INGOT_UNROLL
      for (int first = 0; first < Plan::TileN; first += Plan::ClusterM * Plan::LoadedColumns) {
        const int row = first + (Plan::ClusterM > 1 ? Plan::rank() * Plan::LoadedColumns : 0);
        if (Plan::TileN % (Plan::ClusterM * Plan::LoadedColumns) == 0 || row < Plan::TileN)
          load_columns(to + row * Plan::WidthBytes, ring.full(), k, Plan::column_of(tile, row),
                       batch);
      }
    }
  }

  INGOT_DEVICE void load_columns(uint32_t to, Barrier full, int k, int column, int batch) const {
    const bool passes = Plan::passes_b(functor);
    if constexpr (Plan::ClusterM > 1) {
      if (passes) return multicast_passing_box<Plan::ClusterM>(to, map_b, full, k, column, batch);
      multicast_box<Plan::ClusterM>(to, map_b, full, k, column, batch);
    } else {
      if (passes) return load_passing_box(to, map_b, full, k, column, batch);
      load_box(to, map_b, full, k, column, batch);
    }
  }

  /// The ring has no room for a residual until the tile's end, so its last steps bring that nearer.
  INGOT_DEVICE void prefetch_residual(int first_row, int step) const {
    constexpr unsigned Across = Plan::TileBoxes / Plan::Slabs;
    constexpr int Boxes = Plan::TileBoxes * Plan::Sharers;
    constexpr int Each = divide_up(Boxes, least(Plan::Steps, 12));
    const int first = (Plan::Steps - 1 - step) * Each;
    INGOT_NO_UNROLL
    for (int box = first; box < least(first + Each, Boxes); ++box)
      prefetch_box(maps.of[Plan::ResidualMap], box % Across * 32,
                   first_row + box / Across * BoxRows);
  }

  INGOT_DEVICE void load_residual(Position& ring, int first_row) const {
    INGOT_NO_UNROLL
    for (int first = 0; first < Plan::TileBoxes; first += Plan::StageBoxes, ring.advance()) {
      const int count = least(Plan::StageBoxes, Plan::TileBoxes - first) * Plan::Sharers;
      ring.await_empty();
      ring.full().arrive_expecting(count * BoxBytes);
      INGOT_NO_UNROLL
      for (unsigned i = 0; i < count; ++i) {
        constexpr unsigned Across = Plan::TileBoxes / Plan::Slabs;
        const unsigned box = first + i / Plan::Sharers;
        const int slab = i % Plan::Sharers * Plan::Slabs + box / Across;
        load_box(buffer(ring) + i * BoxBytes, maps.of[Plan::ResidualMap], ring.full(),
                 box % Across * 32, first_row + slab * BoxRows, 0);
      }
    }
  }

  /// Sliding steps go through the window's lines, and within each through the channels.
  static INGOT_DEVICE int depth_of(unsigned step, int tap) {
    if constexpr (Plan::Slides) {
      constexpr int Channels = F::LayoutA.channels, Each = Plan::StepK / Plan::TapCount;
      return (step / (Channels / Each) * Plan::TapCount + tap) * Channels +
             step % (Channels / Each) * Each;
    } else {
      return step * Plan::StepK;
    }
  }

  INGOT_DEVICE Origin origin_of(Tile tile) const {
    Origin origin{tile.batch, tile.row};
    if constexpr (Plan::ClusterM > 1 &&
                  (!comes_in_v<F, Plan::JobRows> || Plan::Slides || Plan::WholeHeads)) {
      const int tiles = divide_up(Plan::rows_for(functor, functor.M), Plan::TileM);
      origin.row = least(tile.row, (tiles - 1) * Plan::TileM);
    }
    if constexpr (Plan::WholeHeads)
      origin.row = unsigned(origin.row) / Plan::TileM * F::Heads::Queries;
    if constexpr (Plan::WindowsA) {
      Pixel& pixel = origin.pixel = pixel_at(origin.row);
      // Or the divisions would move behind the wait for the previous kernel.
      asm volatile("" : "+r"(pixel.image), "+r"(pixel.y), "+r"(pixel.x));
    }
    return origin;
  }

  INGOT_DEVICE void load_a(Position ring, Origin origin, int step) const {
    if constexpr (Plan::FrontSteps > 0) {
      if (step < Plan::FrontSteps)
        return load_box(buffer(ring), maps.of[1], ring.full(), step * Plan::StepK, origin.row, 0);
      step -= Plan::FrontSteps;
    }
    if constexpr (Plan::GathersA) {
      gather(ring, origin.batch, origin.row, step);
    } else if constexpr (Plan::Slides) {
      slide_windows(ring, origin, step);
    } else if constexpr (Plan::WindowsA) {
      walk_windows(ring, origin, step);
    } else {
      constexpr bool Batched = F::LayoutA.batch_stride != 0;
      load_box(buffer(ring), maps.of[0], ring.full(), step * Plan::StepK, origin.row,
               Batched ? origin.batch : 0);
    }
  }

  INGOT_DEVICE Pixel pixel_at(unsigned row) const {
    const unsigned line = quotient(row, Plan::line(functor)), x = modulo(row, Plan::line(functor));
    const auto within = [=](auto height) {
      return Pixel{int(quotient<unsigned>(line, height)), int(modulo<unsigned>(line, height)),
                   int(x)};
    };
    if constexpr (shared_v<F>) {
      return within(functor.image.output_height);
    } else {
      constexpr int Height = F::LayoutA.output_height;
      return within(Height);
    }
  }

  INGOT_DEVICE void walk_windows(Position ring, Origin origin, unsigned step) const {
    constexpr ImageOperand Image = F::LayoutA;
    constexpr int PanelK = Plan::StepK / Plan::Panels, PanelsPerPixel = Image.channels / PanelK;
    static_assert(PanelsPerPixel * PanelK == Image.channels);
    const auto [image, y, x] = origin.pixel;
    INGOT_UNROLL
    for (int i = 0; i < Plan::Panels; ++i) {
      const unsigned panel = step * Plan::Panels + i;
      // A panel beyond k asks for channels that the image lacks, and so gets zeros.
      const bool inside = i == 0 || F::K % Plan::StepK == 0 || panel < F::K / PanelK;
      const unsigned tap = inside ? panel / PanelsPerPixel : 0;
      load_windows(buffer(ring) + i * Plan::TileM * Plan::PanelBytes, maps.of[0], ring.full(),
                   inside ? origin.batch * Image.channels + panel % PanelsPerPixel * PanelK
                          : F::Batch * Image.channels,
                   x * Image.stride_x - Image.pad_left, y * Image.stride_y - Image.pad_top, image,
                   tap % Image.window_width * Image.dilation_x,
                   tap / Image.window_width * Image.dilation_y);
    }
  }

  INGOT_DEVICE void slide_windows(Position ring, Origin origin, unsigned step) const {
    constexpr ImageOperand Image = F::LayoutA;
    constexpr int Each = Plan::StepK / Plan::TapCount, PanelsPerPixel = Image.channels / Each;
    const auto [image, y, x] = origin.pixel;
    load_windows(buffer(ring), maps.of[0], ring.full(),
                 origin.batch * Image.channels + step % PanelsPerPixel * Each, x - Image.pad_left,
                 y * Image.stride_y - Image.pad_top, image, 0,
                 step / PanelsPerPixel * Image.dilation_y);
  }

  /// Eight threads copy a row. The copies pass through L1, because windows overlap.
  INGOT_DEVICE void gather(Position ring, int batch, int first_row, int step) const {
    const int packet = threadIdx.x % 8, row = threadIdx.x % WarpgroupThreads / 8;
    const int k = step * Plan::StepK + packet * (Plan::StepK / 8);
    const bool inside = F::K % Plan::StepK == 0 || k < F::K;
    const uint32_t to = buffer(ring) + row * RowBytes + (packet ^ row % 8) * 16;
    INGOT_UNROLL
    for (int below = 0; below < Plan::TileM; below += 16) {
      const int m = least(first_row + row + below, functor.M - 1), at = inside ? k : 0;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to + below * RowBytes),
                   "l"(functor.address_a(batch, m, at)),
                   "r"(inside && functor.has_a(batch, m, at) ? 16 : 0)
                   : "memory");
    }
    ring.full().arrive_after_copies();
  }
};

}  // namespace ingot::rt::hopper
