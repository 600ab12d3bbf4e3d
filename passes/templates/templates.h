// Picks each kernel's template and configuration from its sizes alone, so compiling needs no GPU.
#pragma once

#include <cmath>

#include "ir/multiples.h"
#include "ir/program/program.h"
#include "passes/pipeline.h"

namespace ingot {

TemplateChoice choose_pointwise(const PipelineOptions& options, const PointwiseKernel& kernel);

/// Fewer lanes than `most` if that is needed to give the GPU enough threads.
int lanes_across_rows(const Target& target, int64_t rows, int64_t columns, int most);
/// On a GPU the choice has a "team" field, for kernel.team.
TemplateChoice choose_rows(const PipelineOptions& options, const RowsKernel& kernel);

TemplateChoice choose_attention(const PipelineOptions& options, const AttentionKernel& kernel);

/// Nothing if the weights do not fit in the GPU's registers.
std::optional<TemplateChoice> choose_recurrence(const PipelineOptions& options,
                                                const RecurrenceKernel& kernel);

/// For the neighbouring columns that a thread of a tensor-core tile holds. See ColumnOrder.
struct LaneWishes {
  int least = 0;
  int stored = 0;  ///< With fewer, a tile scatters its results.
};

struct ProductChoice {
  TemplateChoice choice;
  int most_lanes = 1;
  bool shuffles_columns = false;
  int team = 0;
  /// Where `choice` has boxes: the best with as many lanes, for an epilogue that does not suit
  /// them.
  TemplateChoice without_boxes = {};
};

bool suits_matrix_vector(const Target& target, const ProductKernel& kernel);
/// Whether a tiled kernel can unpack B for itself.
bool suits_unpacking(const PipelineOptions& options, const ProductKernel& kernel);
/// `kernel` has its sizes and its A operand.
ProductChoice choose_product(const PipelineOptions& options, const ProductKernel& kernel,
                             const EpilogueLoad& epilogue, LaneWishes lanes);

/// The mma.sync configurations that suit the product, by rising estimated time. With `split_tf32`
/// they keep float32's accuracy.
std::vector<TemplateChoice> mma_candidates(const Target& target, const ProductKernel& kernel,
                                           const EpilogueLoad& epilogue, bool split_tf32);

/// Likewise for the sm_90 attention.
std::vector<TemplateChoice> wgmma_attention_candidates(const Target& target,
                                                       const AttentionKernel& kernel);

using Ranked = std::vector<std::pair<double, TemplateChoice>>;
/// By rising cost, each once.
std::vector<TemplateChoice> by_cost(Ranked ranked);

/// The first candidate, unless a tuner knows better.
TemplateChoice pick(const PipelineOptions& options, const std::string& problem,
                    const std::vector<TemplateChoice>& candidates);

/// Of two limits that overlap, but never perfectly.
inline double slower_of(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

}  // namespace ingot
