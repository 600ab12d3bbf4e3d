// Times are in a multiprocessor's cycles, as measured on an H100.
#include "passes/templates/whole_head_tiles.h"

#include <algorithm>
#include <format>

#include "passes/templates/wgmma_costs.h"

namespace ingot {
namespace {

constexpr int64_t kSlabRows = 64, kLongestSequence = 128;
constexpr int64_t kRowBytes = 128, kStepK = 64, kBarrierBytes = 512, kFewestStages = 3,
                  kMostStages = 12;

/// Beside another consumer's products: rounding a column of a slab; attending with a slab, and what
/// each key adds to that; and what loads of a mask or a bias add for each key.
constexpr double kStagedColumn = 4.5, kUnit = 800, kKey = 9, kLoadedKey = 8;
/// The share of that time that the last tile's attention takes, with nothing beside it.
constexpr double kAlone = 0.6;
/// What the tensor cores take for a slab of queries, each key and each column of a head.
constexpr double kTensorKey = 0.08;
constexpr double kLaunchCycles = 4000;
/// What a product of its own takes beyond its cost, which only has to rank its tiles.
constexpr double kProductFactor = 1.2;
/// Bytes a cycle for each multiprocessor, at which attention of its own reads and writes.
constexpr double kAttentionRate = 12.5;

struct Tiling {
  int n, consumers, cluster;
  bool keeps_b;
};

class CostModel {
 public:
  CostModel(const Target& target, const ProductKernel& kernel, const AttentionKernel& attention)
      : target_(target),
        kernel_(kernel),
        attention_(attention),
        gathered_(std::holds_alternative<rt::GatheredOperand>(kernel.a.layout)),
        slabs_(ceil_div(attention.queries, kSlabRows)),
        steps_(ceil_div(kernel.k, kStepK)) {}

  std::vector<TemplateChoice> candidates() const {
    Ranked ranked;
    for (const int n : {192, 96}) {
      for (const int consumers : {2, 3}) {
        for (const auto& [cluster, keeps_b] : {std::pair{1, true}, {2, false}, {1, false}}) {
          const Tiling t{n, consumers, cluster, keeps_b};
          if (fits(t)) ranked.emplace_back(cycles(t), choice_of(t));
        }
      }
    }
    return by_cost(std::move(ranked));
  }

 private:
  int64_t across(const Tiling& t) const { return kernel_.n / t.n; }
  int64_t tiles(const Tiling& t) const {
    return round_up(kernel_.m / attention_.queries, t.cluster) * across(t);
  }
  int64_t grid(const Tiling& t) const {
    const int64_t unit = t.keeps_b ? across(t) : t.cluster;
    return target_.multiprocessors / unit * unit;
  }

  int64_t stages(const Tiling& t) const {
    const int64_t heads = t.consumers * slabs_ * kSlabRows * (t.n / 3) * 4;
    const int64_t kept = t.keeps_b ? steps_ * t.n * kRowBytes : 0;
    return std::min(kMostStages, (target_.shared_memory - kBarrierBytes - heads - kept) /
                                     ((slabs_ * kSlabRows + (t.keeps_b ? 0 : t.n)) * kRowBytes));
  }

  /// Two slabs' scores need the registers of one of two consumers. Threads that gather leave those
  /// too few for the widest tile's sums.
  bool fits(const Tiling& t) const {
    if (kernel_.n % t.n != 0 || t.n % (3 * attention_.depth) != 0 || grid(t) == 0) return false;
    if (slabs_ > 1 && (t.consumers > 2 || (gathered_ && t.n > 96))) return false;
    return stages(t) >= kFewestStages && (!t.keeps_b || tiles(t) > grid(t));
  }

  TemplateChoice choice_of(const Tiling& t) const {
    TemplateChoice choice{"contract_wgmma",
                          "WgmmaConfig",
                          {{"tile_m", static_cast<int>(slabs_ * kSlabRows)},
                           {"tile_n", t.n},
                           {"consumers", t.consumers},
                           {"stages", static_cast<int>(stages(t))},
                           {"ping_pong", 1},
                           {"cluster_m", t.cluster},
                           {"blocks", static_cast<int>(grid(t))}}};
    if (t.keeps_b) choice.fields.emplace_back("keeps_b", 1);
    return choice;
  }

  double cycles(const Tiling& t) const {
    const WgmmaCosts costs;
    const auto rounds = static_cast<double>(ceil_div(tiles(t), grid(t)));
    const auto slabs = static_cast<double>(slabs_), depth = static_cast<double>(attention_.depth);
    const auto keys = static_cast<double>(round_up(attention_.keys, 16));
    const double units = slabs * t.n / (3 * depth);

    const double load_rate =
        std::min(costs.own_load_rate,
                 costs.total_load_rate / static_cast<double>(std::min(tiles(t), grid(t))));
    const double rows = slabs * kSlabRows * (gathered_ ? costs.gather_factor : 1) +
                        t.n / (t.keeps_b ? rounds : t.cluster);
    const double step =
        slower_of(slabs * 4 * std::max(t.n / 2.0, costs.least_instruction + t.n / 4.0),
                  rows * kRowBytes / load_rate);
    const double products = static_cast<double>(steps_) * step + units * keys * depth * kTensorKey;
    const double epilogue =
        slabs * t.n * kStagedColumn +
        units * (kUnit + keys * (kKey + (attention_.loads_scores() ? kLoadedKey : 0)));
    return kLaunchCycles + (t.cluster > 1 ? costs.cluster_start : 0) + products +
           (rounds - 1) * slower_of(products, (products + epilogue) / t.consumers) +
           kAlone * epilogue;
  }

  const Target& target_;
  const ProductKernel& kernel_;
  const AttentionKernel& attention_;
  bool gathered_;
  int64_t slabs_, steps_;
};

}  // namespace

std::optional<TemplateChoice> choose_whole_heads(const PipelineOptions& options,
                                                 const ProductKernel& kernel,
                                                 const TemplateChoice& product,
                                                 const TemplateChoice& attention) {
  const Target& target = options.target;
  const AttentionKernel& heads = kernel.whole_heads.value().attention;
  if ((heads.depth != 32 && heads.depth != 64) || heads.queries > kLongestSequence) return {};
  const CostModel model(target, kernel, heads);
  const std::vector<TemplateChoice> candidates = model.candidates();
  const auto bytes = static_cast<double>(kernel.m * (kernel.n + kernel.n / 3) * 2);
  const double apart = kProductFactor * product.cost + kLaunchCycles +
                       std::max(attention.cost * target.megahertz,
                                bytes / (kAttentionRate * target.multiprocessors));
  if (candidates.empty() || candidates[0].cost > apart) return {};
  return pick(options,
              std::format("{} heads={},{} score={}",
                          product.problem.substr(0, product.problem.find(kFurtherChoices)),
                          heads.queries, heads.depth, heads.loads_scores() ? "loaded" : "plain"),
              candidates);
}

}  // namespace ingot
