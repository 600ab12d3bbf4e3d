// The cost model that ranks configurations of the product with packed weights. Times are in cycles.
#include <algorithm>
#include <cmath>

#include "passes/templates/unpacking_costs.h"

namespace ingot {
namespace {

constexpr int kStepBits = 512, kTileBytes = 1024, kMostStages = 5, kBarrierBytes = 16 * kMostStages;

struct Tiling {
  int m, warps, slabs, split;

  int tiles() const { return warps * slabs; }
};

class CostModel {
 public:
  CostModel(const Target& target, const ProductKernel& kernel, bool wgmma,
            const UnpackingCosts& costs)
      : target_(target),
        costs_(costs),
        kernel_(kernel),
        weights_(std::get<rt::PackedOperand>(kernel.b.layout)),
        wgmma_(wgmma),
        step_k_(kStepBits / weights_.bits),
        steps_(ceil_div(kernel.k, step_k_)) {}

  std::vector<TemplateChoice> candidates() {
    for (const int m : {16, 32, 48, 64, 96, 128}) {
      for (const auto& [warps, slabs] :
           {std::pair{4, 1}, {8, 1}, {4, 2}, {8, 2}, {16, 1}, {2, 1}, {4, 4}}) {
        for (const int split : {1, 2, 4, 8}) add({m, warps, slabs, split});
      }
      if (m >= kernel_.m) break;
    }
    return by_cost(std::move(ranked_));
  }

 private:
  /// At most: a block's scales and zero points may be floats.
  int stage_bytes(const Tiling& t) const {
    const int64_t blocks =
        ceil_div(step_k_, weights_.block) + (step_k_ % weights_.block != 0 ? 1 : 0);
    const int64_t bytes = t.m * step_k_ * 2 + t.tiles() * (kTileBytes + blocks * 16 * 8);
    return static_cast<int>(ceil_div(bytes, 1024) * 1024);
  }

  void add(const Tiling& t) {
    const int sums = t.m * t.slabs / 2, total_bytes = t.m * (16 * t.tiles() + 4) * 4;
    if ((wgmma_ ? t.warps < 4 : t.slabs > 2) || sums > (weights_.bits < 4 ? 64 : 128) ||
        (t.split > 1 && (target_.architecture < 90 || 2 * t.split > steps_))) {
      return;
    }
    const int64_t blocks = ceil_div(kernel_.m, t.m) * t.split *
                           ceil_div(kernel_.n * kernel_.parts, int64_t{16} * t.tiles());
    if (t.split > 1 && blocks > int64_t{4} * target_.multiprocessors) return;
    // Blocks that share a multiprocessor hide each other's barriers.
    const int registers = std::max(128, sums + t.slabs * step_k_ / 8 + 40);
    int resident = static_cast<int>(std::min<int64_t>(
        2048 / (t.warps * registers), ceil_div(blocks, target_.multiprocessors) + 1));
    if (resident == 0) return;
    const auto room = [&] {
      return (target_.shared_memory + 1024) / resident - 1024 - kBarrierBytes;
    };
    while (resident > 1 && room() < std::max(3 * stage_bytes(t), total_bytes)) --resident;
    const int stages = std::min(kMostStages, room() / stage_bytes(t));
    if (stages < 2 || total_bytes > room()) return;
    ranked_.emplace_back(cycles(t, blocks, resident) * (stages > 2 ? 1 : 1.5),
                         TemplateChoice{wgmma_ ? "contract_unpacking_wgmma" : "contract_unpacking",
                                        "UnpackingConfig",
                                        {{"tile_m", t.m},
                                         {"warps", t.warps},
                                         {"slabs", t.slabs},
                                         {"stages", stages},
                                         {"split_k", t.split}}});
  }

  double cycles(const Tiling& t, int64_t blocks, int resident) const {
    const double slots = target_.multiprocessors * (t.split > 2 ? costs_.cluster_reach : 1);
    const double rounds = std::ceil(static_cast<double>(blocks) / slots);
    const double together = std::min<double>(rounds, resident);
    const double busy = std::min(1.0, static_cast<double>(blocks) / target_.multiprocessors);
    const double tiles = std::max(t.tiles(), 4 * t.slabs);
    const double row = wgmma_ ? costs_.wgmma_row : costs_.mma_row;
    const double work =
        tiles * (step_k_ / 16.0 * (t.m * row + costs_.unpack) +
                 static_cast<double>(ceil_div(step_k_, weights_.block)) * costs_.scale);
    const double from_memory = t.tiles() * kTileBytes * busy / costs_.memory_rate /
                               static_cast<double>(ceil_div(kernel_.m, t.m));
    const double from_cache = (t.m * step_k_ * 2.0 + t.tiles() * kTileBytes) / costs_.own_load_rate;
    // On wgmma no barrier holds a block's warpgroups together.
    const double free_to_run = together * (wgmma_ ? t.warps / 4.0 : 1);
    const double step = std::max({work, from_memory, from_cache}) + costs_.step_wait / free_to_run;
    const double ends = costs_.block_ends + (t.split > 1 ? t.split * costs_.exchange : 0) +
                        t.m * 16.0 * t.tiles() / costs_.result_rate;
    return rounds * (static_cast<double>(ceil_div(steps_, t.split)) * step + ends / together) +
           (resident > rounds ? 0 : costs_.late_start);
  }

  const Target& target_;
  const UnpackingCosts& costs_;
  const ProductKernel& kernel_;
  rt::PackedOperand weights_;
  bool wgmma_;
  int step_k_;
  int64_t steps_;
  Ranked ranked_;
};

}  // namespace

std::vector<TemplateChoice> unpacking_candidates(const Target& target, const ProductKernel& kernel,
                                                 bool wgmma, const UnpackingCosts& costs) {
  return CostModel(target, kernel, wgmma, costs).candidates();
}

}  // namespace ingot
