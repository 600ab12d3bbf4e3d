// The constants of the cost model for products with packed weights. tests/tools/fit_costs.cpp fits
// them again.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

// Each is a name, a value and what it stands for. Times are in clock cycles.
#define INGOT_UNPACKING_COSTS(COST)                                                \
  COST(own_load_rate, 47, "bytes a cycle from the L2 cache to one multiprocessor") \
  COST(memory_rate, 13.5, "and from memory, when all of them ask")                 \
  COST(unpack, 7, "unpacking 16 values of k of a tile of weights")                 \
  COST(scale, 3.5, "loading the scales of one of its blocks")                      \
  COST(wgmma_row, 0.133, "multiplying those values by a row of A")                 \
  COST(mma_row, 0.2, "and on mma.sync")                                            \
  COST(step_wait, 310, "what a step waits for, where no other warps fill the gap") \
  COST(block_ends, 2600, "a block's start and end")                                \
  COST(late_start, 275, "for a block that cannot start beside the kernel before")  \
  COST(exchange, 730, "for each block that shares k")                              \
  COST(result_rate, 2.6, "results stored in a cycle")                              \
  COST(cluster_reach, 0.79, "the share of the multiprocessors that large clusters can use")

struct UnpackingCosts {
#define INGOT_FIELD(name, value, meaning) double name = value;
  INGOT_UNPACKING_COSTS(INGOT_FIELD)
#undef INGOT_FIELD
};

/// The configurations that suit a product of many rows with packed weights, by rising estimated
/// time.
std::vector<TemplateChoice> unpacking_candidates(const Target& target, const ProductKernel& kernel,
                                                 bool wgmma, const UnpackingCosts& costs = {});

}  // namespace ingot
