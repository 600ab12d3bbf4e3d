// The constants of the sm_90 product's cost model. tests/tools/fit_costs.cpp fits them again.
#pragma once

#include "passes/templates/templates.h"

namespace ingot {

// Each is a name, a value and what it stands for. Times are in clock cycles.
#define INGOT_WGMMA_COSTS(COST)                                                               \
  COST(cluster_reach, 0.9, "the share of the multiprocessors that large clusters can use")    \
  COST(own_load_rate, 56, "bytes a cycle from the L2 cache to one multiprocessor")            \
  COST(total_load_rate, 5200, "and to all of them")                                           \
  COST(burst_load_rate, 6000, "or if they ask only for one wide tile each")                   \
  COST(memory_rate, 1750, "from memory to all of them, for weights that are read once")       \
  COST(own_memory_rate, 26, "and to one")                                                     \
  COST(streamed_step, 200, "the least that a stage of such weights takes")                    \
  COST(gather_factor, 1.6, "for rows of A that threads copy")                                 \
  COST(least_instruction, 18, "reading A from shared memory, for one instruction")            \
  COST(split_step, 120, "splitting a stage of floats, beyond its traffic")                    \
  COST(promotion_shared, 1.1, "for float8's additions, while another warpgroup multiplies")   \
  COST(promotion_alone, 1.8, "and while none does")                                           \
  COST(crowding, 1.1, "for small blocks, which can land two to a multiprocessor")             \
  COST(wide_crowding, 1.35, "and if their tiles are wide")                                    \
  COST(trip, 1300, "from asking for a stage to having it")                                    \
  COST(busy_trip, 2300, "and while results go out all the time")                              \
  COST(box_gain, 0.42, "the share of an epilogue's traffic that boxes for a whole tile hide") \
  COST(box_traffic, 0.82, "for that traffic, when the copy engine moves it")                  \
  COST(box_end, 850, "from the last results in a box to their arrival")                       \
  COST(kept_step, 0.87, "for a step whose stage holds no weights")                            \
  COST(kept_load, 0.16, "and the share of its loads that the products do not hide")           \
  COST(slow_traffic, 0.26, "that share of a residual's or of 8-bit results' without boxes")   \
  COST(plain_operations, 2, "what every epilogue does for an element")                        \
  COST(shared_operation_rate, 100, "epilogue operations a cycle, by several warpgroups")      \
  COST(lone_operation_rate, 70, "and by one")                                                 \
  COST(wide_store_rate, 28, "epilogue bytes a cycle, in packets of 16 bytes")                 \
  COST(narrow_store_rate, 20, "and in shorter ones")                                          \
  COST(stall, 55, "for each sum that takes a register from a residual's loads")               \
  COST(exchange, 600, "sharing out the sums of a split k")                                    \
  COST(exchange_element, 0.4, "and for each sum that is sent")                                \
  COST(tile_end, 300, "from a tile's last product to its first store")                        \
  COST(late_start, 700, "for a block that cannot start beside the kernel before")             \
  COST(cluster_start, 400, "for two blocks to meet")                                          \
  COST(shared_multiprocessor, 1.1, "for products while another block runs beside them")       \
  COST(block_change, 1800, "from one block's end to the next one's first product")

struct WgmmaCosts {
#define INGOT_FIELD(name, value, meaning) double name = value;
  INGOT_WGMMA_COSTS(INGOT_FIELD)
#undef INGOT_FIELD
};

/// The product's windows, if a stage can serve a whole line of them.
const rt::ImageOperand* sliding_windows(const ProductKernel& kernel);

/// The configurations that suit the product, by rising estimated time. With `split_tf32` they keep
/// float32's accuracy.
std::vector<TemplateChoice> wgmma_candidates(const Target& target, const ProductKernel& kernel,
                                             const EpilogueLoad& epilogue, bool split_tf32,
                                             const WgmmaCosts& costs = {});

}  // namespace ingot
