// The cost model that ranks configurations of the sm_90 attention. Times are in microseconds, and
// are fitted to tests/gpu/hopper_templates.sh on an H100.
#include <algorithm>
#include <cmath>

#include "passes/templates/templates.h"

namespace ingot {
namespace {

// A tile of 128 keys takes a wait, a warpgroup's softmax, and each warpgroup's products: those with
// heads of 64, and more for each further column of K or V.
constexpr double kTileWait = 0.15, kSoftmax = 0.55, kProducts = 0.25, kColumnOfProducts = 0.00125;
/// What a tile of any size takes each warpgroup.
constexpr double kTileOfWarpgroup = 0.015;
// A job's first scores and last results overlap with nothing, or a little where jobs are chained.
constexpr double kJobEnds = 0.2, kJobEndsOfWarpgroup = 0.65, kChainedEnds = 0.9;
// The copy engine is slow on rows that do not fill their sectors.
constexpr double kBytesLoaded = 55e3, kUnalignedRow = 0.0046;
/// Where a mask's loads have no registers to spare, and where tall tiles meet a band's edge.
constexpr double kCrowding = 1.12;
/// Where every tile loads a bias, and more than two warpgroups share the nearest cache.
constexpr double kSharedLoads = 1.15;
/// Where a score divides the key by what does not divide the tile, so that no load serves two.
constexpr double kBrokenLines = 1.5;
/// A job of one tile has no sums to rescale, and no turns to take.
constexpr double kOneTile = 0.93;
/// Joining the results of two consumers that have the same queries.
constexpr double kHandOver = 0.2;
/// For a rounded softmax that keeps its weights, beside one that computes them twice.
constexpr double kKeeping = 0.8;

struct Tiling {
  int consumers, keys, stages;
  bool chains = false;
  int hands = 1;  ///< The consumers that have the same queries.
  int kept_tiles = 0;

  int64_t queries() const { return int64_t{64} * consumers / hands; }
};

/// The width of the image that the keys lie in, if the score asks for their lines and a tile could
/// hold whole ones. Otherwise 1.
int64_t line_of_keys(const AttentionKernel& kernel) {
  for (const Instruction& code : kernel.score.code) {
    for (const Index::Term& term : code.place.offset.terms()) {
      const Atom& atom = *term.atom;
      const int64_t line = atom.number * kernel.score.lanes;
      if (atom.kind == Atom::Kind::Quotient && atom.dividend.uses(kColumn) && line % 32 == 0 &&
          line <= 128)
        return line;
    }
  }
  return 1;
}

class CostModel {
 public:
  CostModel(const Target& target, const AttentionKernel& kernel)
      : target_(target),
        kernel_(kernel),
        width_(round_up(kernel.value_depth, 16)),
        line_(line_of_keys(kernel)) {}

  std::vector<TemplateChoice> candidates() const {
    const int whole = static_cast<int>(std::min<int64_t>(round_up(kernel_.keys, 16), 256));
    Ranked ranked;
    for (const int consumers : {2, 3, 1}) {
      for (const int keys : {128, 96, 64, whole % 32 == 0 && whole <= 128 ? 32 : whole}) {
        // The best depth for each tile, and two stages, which is what older tuning files name.
        Ranked depths;
        for (const int stages : {2, 3, 4, 1}) {
          const Tiling t{consumers, keys, stages};
          if (fits(t)) depths.emplace_back(time(t), choice_of(t));
        }
        if (depths.empty() || !fits({consumers, keys, 2})) continue;
        ranked.push_back(*std::ranges::min_element(depths, {}, &Ranked::value_type::first));
        ranked.push_back(depths.front());
        if (const auto t = keeping({consumers, keys, 2}))
          ranked.emplace_back(time(*t) * kKeeping, choice_of(*t));
        if (const auto t = chained({consumers, keys, 4, true}))
          ranked.emplace_back(time(*t), choice_of(*t));
      }
    }
    const int half = static_cast<int>(round_up(ceil_div(kernel_.keys, 2), 16));
    for (const int keys : {128, 64, std::min(half, 128)}) {
      if (const auto t = dealt({2, keys, 4, false, 2}))
        ranked.emplace_back(time(*t), choice_of(*t));
    }
    return by_cost(std::move(ranked));
  }

 private:
  static TemplateChoice choice_of(const Tiling& t) {
    TemplateChoice choice{
        "attention_wgmma",
        "AttentionWgmmaConfig",
        {{"consumers", t.consumers}, {"tile_keys", t.keys}, {"stages", t.stages}}};
    if (t.chains) choice.fields.emplace_back("chains", 1);
    if (t.hands > 1) choice.fields.emplace_back("deals_keys", 1);
    if (t.kept_tiles > 0) choice.fields.emplace_back("kept_tiles", t.kept_tiles);
    return choice;
  }

  /// With as many of its stages as cost no block, if blocks have several jobs. Wide heads lose by
  /// it.
  std::optional<Tiling> chained(Tiling t) const {
    // With one masked tile, ptxas runs out of registers and serialises wgmma.
    if (has_one_tile(t) && !kernel_.scale_only) return {};
    const Tiling shallow{t.consumers, t.keys, 2, true};
    if (kernel_.rounded_weight.result >= 0 || width_ > 64 || !fits(shallow) ||
        jobs(t) <= int64_t{resident(shallow)} * target_.multiprocessors)
      return {};
    while (t.stages > 2 &&
           (resident(t) < resident(shallow) || shared_bytes(t, 2) > target_.shared_memory))
      --t.stages;
    return t;
  }

  std::optional<Tiling> keeping(Tiling t) const {
    if (kernel_.rounded_weight.result < 0 || has_one_tile(t)) return {};
    t.kept_tiles = static_cast<int>(ceil_div(kernel_.keys, t.keys));
    return fits(t) ? std::optional(t) : std::nullopt;
  }

  /// Only where each job has a multiprocessor to itself.
  std::optional<Tiling> dealt(Tiling t) const {
    if (kernel_.rounded_weight.result >= 0 || has_one_tile(t) || jobs(t) > target_.multiprocessors)
      return {};
    if (!fits(t)) t.stages = 2;
    return fits(t) ? std::optional(t) : std::nullopt;
  }

  int64_t jobs(const Tiling& t) const {
    return kernel_.batch * ceil_div(kernel_.queries, t.queries());
  }

  bool has_one_tile(const Tiling& t) const { return kernel_.keys <= t.keys; }
  bool is_banded() const {
    return kernel_.band_high < kernel_.keys || kernel_.band_low > -kernel_.queries;
  }

  int64_t registers(const Tiling& t) const {
    return has_one_tile(t) && !t.chains ? std::max<int64_t>(t.keys / 2, t.keys / 4 + width_ / 2)
                                        : t.keys * 3 / 4 + width_ / 2;
  }

  int64_t shared_bytes(const Tiling& t, int64_t query_stages) const {
    const int64_t panels = ceil_div(kernel_.depth, 64), all = panels + ceil_div(width_, 64);
    const int64_t line = std::max(kernel_.depth, width_) <= 32 ? 64 : 128;
    return (all * t.stages * t.keys + panels * query_stages * t.queries()) * line + 256 +
           (kernel_.has_terms() ? t.stages * t.keys * 4 : 0) + (t.hands - 1) * (width_ + 8) * 256 +
           t.kept_tiles * t.queries() * (2 * t.keys + 4);
  }

  bool fits(const Tiling& t) const {
    // ptxas checks each instruction against the registers that a thread starts with.
    if (t.consumers == 3 && std::max<int64_t>(t.keys, width_) > 192) return false;
    return registers(t) + (kernel_.loads_scores() ? 48 : 30) <= (t.consumers == 3 ? 160 : 232) &&
           shared_bytes(t, 1) <= target_.shared_memory && (t.stages > 1 || has_one_tile(t));
  }

  /// As hopper::Roles decides it.
  int resident(const Tiling& t) const {
    for (const int blocks : {3, 2}) {
      const int64_t each = 512 / ceil_div(int64_t{blocks} * (4 * t.consumers + 1), 4) / 8 * 8;
      if (blocks * (shared_bytes(t, 2) + 1024) <= target_.shared_memory + 1024 &&
          each >= registers(t) + 40)
        return blocks;
    }
    return 1;
  }

  /// The mean and the largest number of tiles in a job.
  std::pair<double, double> tiles_of_jobs(const Tiling& t) const {
    const int64_t height = t.queries(), count = ceil_div(kernel_.queries, height);
    int64_t total = 0, most = 0;
    for (int64_t query = 0; query < kernel_.queries; query += height) {
      const int64_t first = std::max<int64_t>(query + kernel_.band_low, 0) / t.keys;
      const int64_t end = std::min(query + height - 1 + kernel_.band_high, kernel_.keys);
      const int64_t tiles = ceil_div(std::max<int64_t>(ceil_div(end, t.keys) - first, 1), t.hands);
      total += tiles;
      most = std::max(most, tiles);
    }
    return {static_cast<double>(total) / static_cast<double>(count), static_cast<double>(most)};
  }

  double time(const Tiling& t) const {
    const auto blocks = static_cast<double>(
        std::min<int64_t>(resident(t), ceil_div(jobs(t), target_.multiprocessors)));
    const double warpgroups = blocks * t.consumers;
    const auto columns = static_cast<double>(kernel_.depth + width_);
    const double products = kProducts + kColumnOfProducts * (columns - 128);
    const double row = kernel_.depth % 16 == 0 ? columns / kBytesLoaded : kUnalignedRow;
    const double wait = kTileWait + kTileOfWarpgroup * warpgroups;
    const double tile = std::max(wait + t.keys / 128.0 * (kSoftmax + warpgroups * products),
                                 blocks * 2 * t.hands * t.keys * row);
    const double ends =
        (kJobEnds + kJobEndsOfWarpgroup * warpgroups) * (t.chains ? kChainedEnds : 1) +
        (t.hands - 1) * kHandOver;
    const auto [mean, most] = tiles_of_jobs(t);
    const double rounds = static_cast<double>(jobs(t)) / (blocks * target_.multiprocessors);
    const double total = is_banded() ? std::max(rounds * (mean * tile + ends), most * tile + ends)
                                     : std::ceil(rounds) * (mean * tile + ends);
    const bool crowded =
        t.consumers == 3 && (is_banded() || (kernel_.loads_scores() && registers(t) > 104));
    const bool shares_loads =
        kernel_.loads_scores() && kernel_.span_sharers == 0 && mean > 2 && warpgroups > 2;
    // Short jobs gain a little if the next one's keys are on their way.
    return total * (crowded ? kCrowding : 1) * (shares_loads ? kSharedLoads : 1) *
           (t.keys % line_ != 0 ? kBrokenLines : 1) * (has_one_tile(t) ? kOneTile : 1) *
           (mean > 4 ? 1 : 1 + 0.02 / t.stages);
  }

  const Target& target_;
  const AttentionKernel& kernel_;
  int64_t width_, line_;
};

}  // namespace

std::vector<TemplateChoice> wgmma_attention_candidates(const Target& target,
                                                       const AttentionKernel& kernel) {
  return CostModel(target, kernel).candidates();
}

}  // namespace ingot
