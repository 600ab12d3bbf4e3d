// Which template computes a product, and the configurations of those with no cost model of their
// own.
#include <algorithm>
#include <format>

#include "passes/templates/unpacking_costs.h"
#include "passes/templates/wgmma_costs.h"

namespace ingot {
namespace {

/// By rounds of tiles, times a tile's arithmetic and loads.
std::vector<TemplateChoice> simt_candidates(const Target& target, const ProductKernel& kernel) {
  Ranked ranked;
  for (const int tile_m : {128, 64, 32}) {
    for (const int tile_n : {128, 64, 32}) {
      const int64_t tiles =
          kernel.batch * ceil_div(kernel.m, tile_m) * ceil_div(kernel.n * kernel.parts, tile_n);
      ranked.emplace_back(
          ceil_div(tiles, target.multiprocessors) * (tile_m * tile_n + 16 * (tile_m + tile_n)),
          TemplateChoice{"contract_simt", "SimtConfig", {{"tile_m", tile_m}, {"tile_n", tile_n}}});
    }
  }
  return by_cost(std::move(ranked));
}

/// Each thread has `packets` in the ring, where most kernels have four in each stage.
bool ring_fits(const Target& target, const ProductKernel& kernel, int threads, int stages,
               int64_t packets) {
  constexpr int kLargestRows = 72 << 10, kTotals = 2 << 10;
  const int64_t rows = kernel.m * kernel.k * static_cast<int64_t>(size_of(kernel.element));
  return threads * 64 * stages + kLargestRows <= target.shared_memory &&
         rows + threads * (16 * packets + 32) + kTotals <= target.shared_memory;
}

/// In loads of a lane. A kernel that starts while the one before runs gains by long turns, since it
/// has two in flight by then. Any other only needs enough in flight to keep the memory busy.
double cost_of_turn(const Target& target, int64_t loads, int sharers) {
  if (target.architecture >= 90)
    return static_cast<double>(std::max<int64_t>(loads, 8) + sharers / 2 + 1);
  return static_cast<double>(std::max<int64_t>(loads, 4)) * (1 + 0.03 * sharers);
}

/// Every block should have the same number of turns.
std::vector<TemplateChoice> matrix_vector_candidates(const Target& target,
                                                     const ProductKernel& kernel) {
  const int64_t packets = kernel.k * static_cast<int64_t>(size_of(kernel.element)) / 16;
  Ranked ranked;
  for (const int threads : {256, 512}) {
    for (const int per_multiprocessor : {1, 2}) {
      for (const int columns : {1, 2, 4}) {
        for (const int sharers : {1, 2, 4, 8}) {
          if (threads * per_multiprocessor > 512 || kernel.m * columns * kernel.parts > 16)
            continue;
          if (sharers > 1 && packets < int64_t{64} * sharers) continue;
          const int blocks = target.multiprocessors * per_multiprocessor,
                    tile = threads / 32 / sharers * columns;
          const int64_t turns = ceil_div(ceil_div(kernel.n, tile), blocks);
          const int64_t loads = ceil_div(packets, int64_t{32} * sharers) * columns * kernel.parts;
          // Weights that all wait in registers arrive while the kernel before runs. Such a kernel
          // had best leave room for the next.
          const bool is_early = target.architecture >= 90 && turns * loads <= 16;
          const double room = is_early ? 0.85 : threads * per_multiprocessor < 512 ? 1.1 : 1.0;
          // Memory is quickest if all warps together read one stretch of it at a time.
          const bool scatters = kernel.m == 1 && columns * kernel.parts > 2;
          const double cost = static_cast<double>(turns) * cost_of_turn(target, loads, sharers) *
                              threads * per_multiprocessor * room * (scatters ? 1.1 : 1.0);
          for (const int stages : {0, 5}) {
            const int64_t held = std::min(turns * loads, int64_t{stages} * columns * kernel.parts);
            if (stages > 0 && !ring_fits(target, kernel, threads, stages, held)) continue;
            ranked.emplace_back(cost, TemplateChoice{"contract_gemv",
                                                     "GemvConfig",
                                                     {{"threads", threads},
                                                      {"columns_per_warp", columns},
                                                      {"warps_per_column", sharers},
                                                      {"blocks", blocks},
                                                      {"stages", stages}}});
          }
        }
      }
    }
  }
  return by_cost(std::move(ranked));
}

/// The most neighbouring columns that a thread of a tensor-core tile can hold.
int widest_lanes(const ProductKernel& kernel, const TemplateChoice& choice, int most) {
  const int width = choice.field("tile_n") / std::max(1, choice.field("warps_n"));
  int lanes = kernel.constant_b ? most : 2;
  while (width % (4 * lanes * kernel.parts) != 0) lanes /= 2;
  return lanes;
}

/// That kernel has only the copy engine to load A.
bool unpacks_for_wgmma(const PipelineOptions& options, const ProductKernel& kernel) {
  return options.takes_wgmma() && std::holds_alternative<rt::MatrixOperand>(kernel.a.layout);
}

/// Stores that fill only part of each sector cost this many cycles for a byte, over the whole GPU.
constexpr double kScatteredByte = 0.0017;

void price_scattering(std::vector<TemplateChoice>& candidates, const ProductKernel& kernel,
                      const EpilogueLoad& epilogue, int stored_lanes) {
  if (stored_lanes <= 2) return;
  const auto bytes = static_cast<double>(kernel.batch * kernel.m * kernel.n * epilogue.bytes);
  for (TemplateChoice& choice : candidates) {
    if (widest_lanes(kernel, choice, stored_lanes) < stored_lanes)
      choice.cost += kScatteredByte * bytes;
  }
  std::ranges::stable_sort(candidates, {}, &TemplateChoice::cost);
}

/// A step is a warp's load of 64 bytes from each of 16 rows. Every block should take few of them.
std::vector<TemplateChoice> packed_candidates(const Target& target, const ProductKernel& kernel,
                                              const rt::PackedOperand& weights) {
  const int64_t steps = ceil_div(kernel.k * weights.bits, 512);
  const int64_t tiles = ceil_div(ceil_div(kernel.n, 8) * kernel.parts, 2);
  const bool spare_registers = kernel.m == 1 && kernel.element == DType::F16 && weights.bits >= 4 &&
                               weights.block * weights.bits % 128 == 0;
  Ranked ranked;
  for (const int threads : {256, 512, 128}) {
    for (const int per_multiprocessor : {1, 2}) {
      for (const int sharers : {1, 2, 4, 8, 16}) {
        const int resident = threads * per_multiprocessor, warps = threads / 32;
        if (resident > (kernel.m <= 2 ? 512 : 256) || resident < 256 || sharers > warps ||
            sharers > steps)
          continue;
        const int blocks = target.multiprocessors * per_multiprocessor;
        const int64_t turns = ceil_div(ceil_div(tiles, warps / sharers), blocks);
        const auto work =
            static_cast<double>(turns * (4 * ceil_div(steps, sharers) + 2) * resident);
        // A short kernel should leave room for the next one to fetch its weights.
        const bool is_long = tiles * steps > int64_t{384} * target.multiprocessors;
        const double cost = work * ((resident == 512) == is_long ? 1.0 : 1.2);
        for (const int batch_steps : {spare_registers ? 4 : 2, spare_registers ? 2 : 1}) {
          ranked.emplace_back(cost, TemplateChoice{"contract_packed",
                                                   "PackedConfig",
                                                   {{"threads", threads},
                                                    {"warps_per_tile", sharers},
                                                    {"blocks", blocks},
                                                    {"batch_steps", batch_steps}}});
        }
      }
    }
  }
  return by_cost(std::move(ranked));
}

const char* layout_name(const Operand& operand) {
  if (operand.computed) return "computed";
  if (std::holds_alternative<rt::MatrixOperand>(operand.layout)) return "matrix";
  return std::holds_alternative<rt::ImageOperand>(operand.layout) ? "image" : "gathered";
}

/// What gives a problem more candidates than others of its sizes have.
std::string further_choices(const ProductKernel& kernel, const EpilogueLoad& epilogue) {
  if (epilogue.is_coarse) return std::format("{}coarse sums", kFurtherChoices);
  const rt::ImageOperand* image = sliding_windows(kernel);
  if (image == nullptr) return "";
  return std::format("{}line={} taps={} dilation={} channels={}", kFurtherChoices,
                     image->output_width, image->window_width, image->dilation_x, image->channels);
}

}  // namespace

bool suits_matrix_vector(const Target& target, const ProductKernel& kernel) {
  const int64_t most_staged_bytes = std::min(64 << 10, target.shared_memory - (8 << 10));
  const int64_t row_bytes = kernel.k * static_cast<int64_t>(size_of(kernel.element));
  if (!target.is_gpu() || !kernel.constant_b || !is_float(kernel.element) || kernel.batch != 1 ||
      row_bytes % 16 != 0) {
    return false;
  }
  if (const auto* packed = std::get_if<rt::PackedOperand>(&kernel.b.layout)) {
    // The alternative writes and reads the unpacked weights, so all shared memory is worth using.
    constexpr int64_t kMostPaddingBytes = 1024, kScratchBytes = 24 << 10;
    return kernel.m <= 8 && packed->block * packed->bits % 32 == 0 &&
           (kernel.m + 1) * (row_bytes + kMostPaddingBytes) + kScratchBytes <= target.shared_memory;
  }
  return kernel.m <= 4 && kernel.m * row_bytes <= most_staged_bytes;
}

bool suits_unpacking(const PipelineOptions& options, const ProductKernel& kernel) {
  // Each tile of rows unpacks the weights again. From here on, doing it once in memory is quicker.
  constexpr int64_t kMostWgmmaRows = 2048, kMostMmaRows = 384;
  // Each rung would have to build a kernel of its own.
  constexpr int64_t kMostRungRows = 256;
  const int64_t most_rows = options.is_rung                      ? kMostRungRows
                            : unpacks_for_wgmma(options, kernel) ? kMostWgmmaRows
                                                                 : kMostMmaRows;
  const auto* packed = std::get_if<rt::PackedOperand>(&kernel.b.layout);
  return options.target.is_gpu() && packed != nullptr && is_half(kernel.element) &&
         kernel.batch == 1 && kernel.m <= most_rows && packed->block % 8 == 0 &&
         packed->block * packed->bits % 32 == 0;
}

ProductChoice choose_product(const PipelineOptions& options, const ProductKernel& kernel,
                             const EpilogueLoad& epilogue, LaneWishes lanes) {
  const Target& target = options.target;
  std::string problem =
      std::format("product {} batch={} m={} n={}x{} k={} a={} reads={} work={}",
                  name_of(kernel.element), kernel.batch, kernel.m, kernel.n, kernel.parts, kernel.k,
                  layout_name(kernel.a), epilogue.tensors_read, epilogue.operations);
  if (kernel.front) problem += std::format(" front={}", kernel.front->k);
  const bool has_wgmma = options.takes_wgmma();
  const auto* packed = std::get_if<rt::PackedOperand>(&kernel.b.layout);
  const bool unpacks = packed != nullptr && (kernel.a.computed || suits_unpacking(options, kernel));
  if (unpacks) problem += std::format(" bits={}/{}", packed->bits, packed->block);
  if (kernel.a.computed) {
    const TemplateChoice choice = pick(options, problem,
                                       unpacks ? packed_candidates(target, kernel, *packed)
                                               : matrix_vector_candidates(target, kernel));
    return {choice, 1, false, choice.field("threads")};
  }
  if (unpacks) {
    const bool wgmma = unpacks_for_wgmma(options, kernel);
    return {pick(options, problem, unpacking_candidates(target, kernel, wgmma)), 8};
  }

  std::vector<TemplateChoice> candidates;
  const bool exact = kernel.element == DType::F32 && options.precision != Precision::Tf32;
  if (has_wgmma) {
    candidates = wgmma_candidates(target, kernel, epilogue, exact);
  } else if (!exact) {
    candidates = mma_candidates(target, kernel, epilogue, false);
  } else {
    candidates = simt_candidates(target, kernel);
    if (!target.is_turing()) {
      // Three tf32 products beat plain fp32 only where the tensor cores are wide.
      const std::vector<TemplateChoice> split = mma_candidates(target, kernel, epilogue, true);
      candidates.insert(target.tensor_rate >= 2048 ? candidates.begin() : candidates.end(),
                        split.begin(), split.end());
    }
  }
  // A thread stores up to 16 bytes at once.
  const int most_lanes = 16 / std::max(static_cast<int>(size_of(kernel.element)), 2);
  const auto too_narrow = [&](const TemplateChoice& choice) {
    return choice.name != "contract_simt" && widest_lanes(kernel, choice, most_lanes) < lanes.least;
  };
  if (!std::ranges::all_of(candidates, too_narrow) && std::erase_if(candidates, too_narrow) > 0) {
    problem += std::format(" lanes={}", lanes.least);
  }
  if (has_wgmma) price_scattering(candidates, kernel, epilogue, std::min(lanes.stored, most_lanes));
  if (has_wgmma && !exact) problem += further_choices(kernel, epilogue);
  const TemplateChoice choice = pick(options, problem, candidates);
  if (choice.name == "contract_simt") return {choice, 4};
  ProductChoice chosen{choice, widest_lanes(kernel, choice, most_lanes), true};
  if (choice.field("boxes") > 0) {
    chosen.without_boxes = *std::ranges::find_if(candidates, [&](const TemplateChoice& other) {
      return other.field("boxes") == 0 &&
             widest_lanes(kernel, other, most_lanes) == chosen.most_lanes;
    });
    chosen.without_boxes.problem = problem;
  }
  return chosen;
}

}  // namespace ingot
