// The configuration of the sm_90 product, and the sizes that follow from it.
#pragma once

#include "runtime/cuda/banded_order.cuh"
#include "runtime/cuda/fragment_epilogue.cuh"
#include "runtime/cuda/hopper/roles.cuh"
#include "runtime/cuda/hopper/tensor_map.cuh"
#include "runtime/functor.h"

namespace ingot::rt {

struct WgmmaConfig {
  int tile_m = 64;
  int tile_n = 64;    ///< Stored columns: a multiple of 16, to 256, or of 32, to 384.
  int consumers = 1;  ///< Warpgroups that multiply. Each takes a multiple of 64 rows.
  int stages = 4;     ///< Buffers in the ring. One holds 128 bytes of k for a tile of A and of B.
  int split_k = 1;    ///< Blocks of a cluster that share one tile's k. Not with `blocks`.
  bool ping_pong = false;   ///< The consumers take whole tiles in turn, instead of sharing each.
  int cluster_m = 1;        ///< 2 makes two blocks, one above the other, share their loads of B.
  int blocks = 0;           ///< The size of a persistent grid, or 0 for one tile a block.
  bool split_tf32 = false;  ///< For float: three tf32 products, which give fp32 accuracy.
  int sum_steps = 1;        ///< For float8: the stages that the tensor cores add up by themselves.
  /// A stage holds pixels once for a whole line of the window. See "Sliding windows" in the docs.
  bool slides = false;
  int rows = 0;   ///< If the product has no more, a stage holds only these. See "Short products".
  int boxes = 0;  ///< In each consumer's ring for results. See "Boxes" in the docs.
  /// A block has one tile of columns, whose weights it loads once. See "Kept weights".
  bool keeps_b = false;
};

namespace hopper {

template <class Element, class Layout>
constexpr int panel_bytes(const Layout& layout) {
  if constexpr (std::is_same_v<Layout, ImageOperand>) {
    return layout.channels * sizeof(Element) % RowBytes == 0 ? RowBytes : RowBytes / 2;
  } else {
    return RowBytes;
  }
}

/// How the places in one line of a window share a stage: `count` of them, `step` pixels apart.
struct Taps {
  int count = 1, step = 0;
};

template <class F, bool Slides>
constexpr Taps taps_of() {
  if constexpr (Slides) {
    static_assert(F::LayoutA.stride_x == 1);
    return {F::LayoutA.window_width, F::LayoutA.dilation_x};
  } else {
    return {};
  }
}

/// A shared functor, with what the launch works out for it. A short kernel would feel each
/// division.
template <class F>
struct Launched : F {
  int jobs_m = 0;      ///< For all its rows.
  Divisor line{1};     ///< The rows that tiles have for a line of a convolution's result,
  Divisor results{1};  ///< and those of them that are results.
};

/// How much of k comes from a matrix of its own, before the rest of A.
template <class F>
constexpr int front_depth() {
  if constexpr (requires { F::LayoutFront; }) {
    return F::FrontK;
  } else {
    return 0;
  }
}

inline constexpr int BoxRows = 64, BoxRowBytes = 64, BoxBytes = BoxRows * BoxRowBytes;

/// Of the epilogue's, which have 32 results in a row.
template <class F>
constexpr int blocks_in_a_box() {
  if constexpr (requires { F::LayoutResult; }) {
    return BoxRowBytes / 32 / sizeof(typename F::Staged);
  } else {
    return 1;
  }
}

/// Whether each tile holds one sequence's queries, keys and values. See "Whole heads" in the docs.
template <class F>
constexpr bool has_heads_v = requires { typename F::Heads; };

template <class F, int TileM, int Reach>
constexpr bool may_have_more_jobs(int job_rows, int jobs_n, int clusters) {
  if constexpr (shared_v<F>) {
    return true;
  } else if constexpr (has_heads_v<F>) {
    return divide_up(F::M / F::Heads::Queries * TileM, job_rows) * jobs_n > clusters;
  } else if constexpr (Reach > 0) {
    const int rows = F::M + F::M / F::LayoutA.output_width * Reach;
    return F::Batch * divide_up(rows, job_rows) * jobs_n > clusters;
  } else {
    return F::Batch * divide_up(F::M, job_rows) * jobs_n > clusters;
  }
}

template <class F, WgmmaConfig Config>
struct ContractPlan {
  using Functor = F;
  using Element = typename F::Element;
  using Total = Sum<Element>;
  using LayoutA = std::remove_cv_t<decltype(F::LayoutA)>;
  using Epilogue = FragmentEpilogue<F, Config.tile_n>;

  static constexpr int TileM = Config.tile_m, TileN = Config.tile_n, Stages = Config.stages;
  static constexpr int SplitK = Config.split_k, ClusterM = Config.cluster_m;
  static constexpr int ClusterBlocks = SplitK * ClusterM;
  static constexpr bool PingPong = Config.ping_pong;
  static constexpr bool SplitTf32 = Config.split_tf32;
  static constexpr bool GathersA = std::is_same_v<LayoutA, GatheredOperand>;
  static constexpr bool WindowsA = std::is_same_v<LayoutA, ImageOperand>;

  /// Warpgroups at work on one tile, and the instructions of 64 rows that each of them issues.
  static constexpr int Sharers = PingPong ? 1 : Config.consumers;
  /// Tiles that a block has in work at once.
  static constexpr int Turns = Config.consumers / Sharers;
  static constexpr int Slabs = TileM / (64 * Sharers);

  static constexpr int HeldRows = Config.rows > 0 ? Config.rows : TileM;

  static constexpr bool Slides = Config.slides;
  static constexpr int TapCount = taps_of<F, Slides>().count, TapStep = taps_of<F, Slides>().step;
  /// The rows that follow each line, and each tile, only to be read by the windows before them.
  static constexpr int Reach = (TapCount - 1) * TapStep;

  /// The instructions side by side. With two, a stage has half the depth.
  static constexpr int Sides = TileN > 256 ? 2 : 1;

  /// A stage's rows of A lie in panels, each of which holds channels of one pixel.
  static constexpr int PanelBytes = panel_bytes<Element>(F::LayoutA) / Sides;
  static constexpr int Panels = Slides || Sides > 1 ? 1 : RowBytes / PanelBytes;
  static constexpr int WidthBytes = Panels * PanelBytes;

  static constexpr bool WholeHeads = has_heads_v<F>;

  /// The columns of B that the copy engine brings at once.
  static constexpr int LoadedColumns = WholeHeads ? 32 : TileN / greatest(ClusterM, Sides);

  static constexpr int StepK = TapCount * WidthBytes / sizeof(Element);
  static constexpr int Steps = divide_up(F::K, StepK);
  static constexpr int FrontK = front_depth<F>(), FrontSteps = FrontK / StepK;
  static_assert(FrontK == 0 || (FrontK % StepK == 0 && Panels == 1 && !Slides && !GathersA));

  static constexpr int Boxes = Config.boxes, BoxBlocks = blocks_in_a_box<F>();
  static constexpr int TileBoxes = Slabs * Epilogue::Blocks / BoxBlocks;
  static constexpr bool HasResidual = requires { F::LayoutResidual; };
  static constexpr bool WholeRows = requires { F::WholeRows; };
  static constexpr bool KeepsB = Config.keeps_b;

  /// For A, then for the front, the result and the residual if those go by the copy engine.
  static constexpr int ResultMap = FrontK > 0 ? 2 : 1, ResidualMap = ResultMap + (Boxes > 0);
  struct Maps {
    CUtensorMap of[ResidualMap + HasResidual];
  };

  /// Tensor cores keep only 14 bits of a float8 sum, so it starts from zero every `SumSteps`.
  static constexpr int SumSteps = Config.sum_steps;
  static constexpr bool Promotes = is_float8_v<Element> && Steps > SumSteps;

  /// A job is what one cluster computes at a time.
  static constexpr int JobRows = TileM * ClusterM, JobsN = divide_up(F::Columns, TileN);
  static constexpr int MostClusters = divide_up(Config.blocks, ClusterM);
  static constexpr bool Persistent = MostClusters > 0 &&
                                     may_have_more_jobs<F, TileM, Reach>(JobRows, JobsN,
                                                                         MostClusters);
  /// Without bands, a block's jobs have the same columns, as kept weights need. Bands of a height
  /// that is not a constant take a division, and few columns need none.
  static constexpr bool ByRows = requires { &F::live_rows; };
  static constexpr bool HasBands = !KeepsB && !((shared_v<F> || ByRows) && JobsN <= 16);
  static constexpr int BandRows = 2048;
  static constexpr int MostSteps = divide_up(Steps, SplitK);
  static constexpr bool ReusesStages = Persistent || MostSteps > Stages || WholeRows;
  /// A narrow tile's products take less time than a loop's own arithmetic.
  static constexpr bool Unrolls = !Persistent && MostSteps <= 16 && TileM * TileN <= 64 * 96;
  /// Two blocks that load this much would hold each other up on one multiprocessor.
  static constexpr bool Spreads =
      SplitK == 1 && Steps * (TileM + TapCount * TileN) >= (128 << 10) / WidthBytes;

  /// A piece is 16 rows of one of the epilogue's column blocks. Split k deals them out to the
  /// ranks.
  static constexpr int Pieces = divide_up(HeldRows, 16) * Epilogue::Blocks;
  static constexpr int PieceBytes = 16 * Epilogue::BlockWidth * sizeof(float);
  static constexpr int PiecesPerRank = divide_up(Pieces, SplitK);

  // Shared memory: the stages, kept weights, boxes, keys and values, room for the low parts of
  // split floats, the inbox of partial sums, then the barriers.
  static constexpr int LoadedA = (HeldRows + Reach) * WidthBytes, TapBytes = TileN * WidthBytes;
  static constexpr int BytesA = divide_up(LoadedA, 1024) * 1024, BytesB = TapCount * TapBytes;
  static constexpr int StageBytes = BytesA + (KeepsB ? 0 : BytesB);
  /// With whole rows, the residual follows a tile's steps through the ring, so many of each
  /// consumer's boxes to a stage.
  static constexpr int StageBoxes = StageBytes / (Sharers * BoxBytes);
  static constexpr int ResidualSteps =
      WholeRows && HasResidual ? divide_up(TileBoxes, StageBoxes) : 0;
  static constexpr int KeptOffset = Stages * StageBytes;
  static constexpr int BoxOffset = KeptOffset + (KeepsB ? Steps * BytesB : 0);
  static constexpr int HeadsOffset = BoxOffset + Config.consumers * Boxes * BoxBytes;
  static constexpr int HeadsBytes = WholeHeads ? TileM * (TileN / 3 * 2) * sizeof(Element) : 0;
  static constexpr int LowOffset = HeadsOffset + Turns * HeadsBytes;
  static constexpr int LowBuffers = SplitTf32 ? 3 : 0;
  static constexpr int InboxOffset = LowOffset + LowBuffers * BytesB;
  static constexpr int RingOffset =
      InboxOffset + (SplitK > 1 ? SplitK * PiecesPerRank * PieceBytes : 0);
  static constexpr int SignalOffset = RingOffset + Ring<Stages>::BarrierBytes;
  static constexpr int LowRingOffset = SignalOffset + greatest(Turns, 2) * Barrier::Bytes;
  static constexpr int BoxRingOffset = LowRingOffset + Ring<LowBuffers>::BarrierBytes;
  /// An instruction reads 64 rows of A, however few a stage holds.
  static constexpr int SharedBytes =
      greatest(BoxRingOffset + Config.consumers * Ring<Boxes>::BarrierBytes,
               KeptOffset - StageBytes + 64 * PanelBytes);

  static constexpr int SumRegisters = (Slabs + (SplitTf32 || Promotes ? 1 : 0)) * TileN / 2;
  static constexpr int FetchRegisters = divide_up(sizeof(typename Epilogue::Fetched), 4);
  static constexpr int WorkRegisters = SplitTf32 ? 88 : 48;
  using Block =
      Roles<Config.consumers, GathersA, SumRegisters + FetchRegisters + WorkRegisters, SharedBytes,
            (Persistent || WholeRows || WholeHeads ? divide_up(Config.blocks, MostMultiprocessors)
                                                   : 3)>;
  /// Threads that only split B. Without them, the consumers do that.
  static constexpr int Splitters = SplitTf32 && Block::Trades && !GathersA ? 96 : 0;

  static_assert(TileN % (16 * Sides) == 0 && TileM <= 256 && Slabs * 64 * Sharers == TileM);
  static_assert(SumRegisters + 32 <= Block::ConsumerRegisters, "the tile is too large");
  static_assert(Stages >= (ReusesStages ? 2 : 1));
  static_assert(SplitK >= 1 && SplitK <= 8 && SplitK <= Steps);
  static_assert(SplitK == 1 || (Config.blocks == 0 && ClusterM == 1 && !PingPong));
  static_assert(ClusterM == 1 || ClusterM == 2);
  static_assert(!PingPong || Config.consumers > 1);
  static_assert(!SplitTf32 || (std::is_same_v<Element, float> && !PingPong && Slabs == 1));
  static_assert(!SplitTf32 || Panels == 1);
  static_assert(!Promotes || SumSteps == 1 || (Slabs == 1 && !PingPong));

  static_assert(Boxes == 0 || (Block::Trades && !GathersA && !Slides && F::Lanes == 8));
  static_assert(!WholeRows || (TileN == F::N && Boxes == 0 && ResidualSteps < Stages));
  static_assert(!WholeHeads || (PingPong && Boxes == 0 && F::Batch == 1 && !WindowsA));
  static_assert(Sides == 1 || std::is_same_v<LayoutA, MatrixOperand>);
  static_assert(!KeepsB || (MostClusters % JobsN == 0 && ClusterM == 1 && F::ConstantB &&
                            F::Batch == 1 && !SplitTf32 && !Promotes));
  static_assert(!Slides || (SplitK == 1 && !SplitTf32 && !is_float8_v<Element>));
  static_assert(HeldRows == TileM || (HeldRows % 8 == 0 && TileM == 64 && Config.blocks == 0 &&
                                      !GathersA && !WindowsA && !SplitTf32));

  /// As in Launched.
  static INGOT_FN auto line([[maybe_unused]] const F& functor) {
    if constexpr (shared_v<F>) {
      return functor.line;
    } else {
      constexpr unsigned Length = F::LayoutA.output_width + Reach;
      return Length;
    }
  }

  /// The tiles' rows that hold the first `results` of the product.
  static INGOT_FN int rows_for([[maybe_unused]] const F& functor, unsigned results) {
    if constexpr (WholeHeads) {
      results = (results + F::Heads::Queries - 1) / F::Heads::Queries * TileM;
    } else if constexpr (Slides && shared_v<F>) {
      results += quotient(results + functor.results.value - 1, functor.results) * Reach;
    } else if constexpr (Slides) {
      constexpr int Width = F::LayoutA.output_width;
      results += divide_up(results, Width) * Reach;
    }
    return results;
  }
  static INGOT_FN int jobs_for(const F& functor, int results) {
    return unsigned(rows_for(functor, results) + JobRows - 1) / JobRows;
  }

  /// The product's row for one of the tiles', or M if it has none.
  static INGOT_DEVICE int result_row(const F& functor, unsigned row) {
    const unsigned number = quotient(row, line(functor));
    return quotient(row + Reach, line(functor)) == number ? row - number * Reach : functor.M;
  }

  static INGOT_DEVICE int all_jobs_m(const F& functor) {
    if constexpr (shared_v<F>) {
      return functor.jobs_m;
    } else {
      return jobs_for(functor, F::M);
    }
  }

  struct Tile {
    int batch, row, column;
  };

  /// The column of B for one of the tile's. With whole heads, that has first the queries of all its
  /// heads, then their keys, then their values.
  static INGOT_DEVICE int column_of(Tile tile, unsigned own) {
    if constexpr (WholeHeads) {
      using Heads = typename F::Heads;
      const unsigned part = own / (TileN / 3), within = own % (TileN / 3);
      const unsigned head = unsigned(tile.column) / (3 * Heads::Depth) + within / Heads::Depth;
      const int start = part == 0 ? Heads::StartQ : part == 1 ? Heads::StartK : Heads::StartV;
      return start + head * Heads::Stride + within % Heads::Depth;
    } else {
      return tile.column + own;
    }
  }

  /// A grid's size. In a persistent one that is not full, no cluster takes a second job.
  static int clusters(const F& functor) {
    const int jobs = F::Batch * jobs_for(functor, functor.M) * JobsN;
    return Persistent ? least(jobs, MostClusters) : jobs;
  }

  /// Several waves or bands would read their weights again.
  static INGOT_DEVICE bool passes_b(const F& functor) {
    return requires { F::PassingB; } && F::Batch == 1 &&
           (Persistent ? HasBands && functor.M <= BandRows : gridDim.x <= 2 * MostMultiprocessors);
  }

  static INGOT_DEVICE int rank() { return blockIdx.x % ClusterBlocks; }
  static INGOT_DEVICE int first_job() { return blockIdx.x / ClusterBlocks; }

  /// The jobs that this run needs. They have the lowest numbers.
  class Work {
   public:
    /// All lanes of a warp make it together.
    INGOT_DEVICE explicit Work(const F& functor) : functor_(functor) {
      if constexpr (skips_v<F>) {
        if (__builtin_expect(functor.is_full(), true)) return;
        if constexpr (ByRows) jobs_m_ = uniform(jobs_for(functor, functor.live_rows()));
        if constexpr (!ByRows) batch_ = uniform(functor.live_batch());
      }
    }

    INGOT_DEVICE int jobs() const { return batch_ * jobs_m_ * JobsN; }

    /// With an odd number of tiles, a cluster's second tile may lie wholly below the result.
    INGOT_DEVICE Tile tile(int turn) const {
      const unsigned job = at_turn(functor_, turn, jobs());
      constexpr unsigned Band = HasBands ? BandRows / JobRows : 1;
      const unsigned per_batch = jobs_m_ * JobsN;
      const GridCell cell = banded_cell<JobsN, Band>(F::Batch > 1 ? job % per_batch : job, jobs_m_);
      return {F::Batch > 1 ? int(job / per_batch) : 0,
              (cell.row * ClusterM + (ClusterM > 1 ? rank() : 0)) * TileM, cell.column * TileN};
    }

   private:
    const F& functor_;
    int batch_ = F::Batch, jobs_m_ = all_jobs_m(functor_);
  };

  static INGOT_DEVICE int first_step() { return SplitK > 1 ? rank() * Steps / SplitK : 0; }
  static INGOT_DEVICE int step_count() {
    return Steps % SplitK == 0 ? Steps / SplitK : (rank() + 1) * Steps / SplitK - first_step();
  }

  static INGOT_DEVICE uint32_t memory() { return shared_address(shared_memory()); }
  static INGOT_DEVICE Ring<Stages> ring() { return {memory() + RingOffset}; }
  /// Where B's tile for a step lies, if A's is in this stage.
  static INGOT_DEVICE int offset_of_b(int stage, int step) {
    return KeepsB ? KeptOffset + step * BytesB : stage * StageBytes + BytesA;
  }
  static INGOT_DEVICE Ring<LowBuffers> low_ring() { return {memory() + LowRingOffset}; }
  static INGOT_DEVICE int offset_of_low(int buffer) { return LowOffset + buffer * BytesB; }
  static INGOT_DEVICE Ring<Boxes> box_ring(int consumer) {
    return {memory() + BoxRingOffset + consumer * Ring<Boxes>::BarrierBytes};
  }
  static INGOT_DEVICE int first_box(int consumer) {
    return BoxOffset + consumer * Boxes * BoxBytes;
  }
  static INGOT_DEVICE uint32_t heads_of(int consumer) {
    return memory() + HeadsOffset + consumer * HeadsBytes;
  }

  /// With multicast, both blocks' producers write to the stage, so both hear that it is free.
  static INGOT_DEVICE void release(Barrier empty) {
    if constexpr (ClusterM > 1) {
      if (lane_in_warp() < ClusterM) empty.arrive_in_block(lane_in_warp());
    } else if constexpr (ReusesStages) {
      if (lane_in_warp() == 0) empty.arrive();
    }
  }

  // Split k and ping-pong exclude each other, so they share the barriers after the ring's.
  static INGOT_DEVICE Barrier inbox_full() { return {memory() + SignalOffset}; }
  static INGOT_DEVICE Barrier turn(int consumer) {
    return {memory() + SignalOffset + consumer * Barrier::Bytes};
  }
};

}  // namespace hopper
}  // namespace ingot::rt
