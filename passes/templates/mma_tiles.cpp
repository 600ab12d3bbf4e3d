// The cost model that ranks configurations of the mma.sync product. Times are in cycles.
#include <algorithm>
#include <cmath>

#include "passes/templates/templates.h"

namespace ingot {
namespace {

/// mma.sync reaches two thirds of Hopper's rate, and no more on later chips.
constexpr double kMostTensorRate = 2730;
/// A word from each bank. This is what bounds small tiles.
constexpr double kSharedBytesPerCycle = 128;
// The rest were fitted to products and convolutions on an H100.
/// What a multiprocessor takes from the L2 cache, and when all of them ask.
constexpr double kOwnBytesPerCycle = 80, kCacheBytesPerCycle = 47;
/// Slices of half a cache line take more requests.
constexpr double kHalfLineCost = 1.3;
/// The share of those times that arithmetic does not hide.
constexpr double kUnhidden = 0.07;
/// The same for loads from the cache, in a product that is long enough to hold the card at its
/// power limit. There they cost clock rate, even where they overlap.
constexpr double kPowerShare = 0.28, kPowerBoundCycles = 25e3;
/// With fewer rows, columns or terms, memory holds a product up instead.
constexpr int64_t kLeastPowerBoundSide = 256;
/// A trip to memory; a block's two ends; adding up the groups of warps.
constexpr double kTripCycles = 1490, kBlockCycles = 1840, kExchangeCycles = 400;
/// For a warp on its own: a step at the least, a slice's barrier, and asking for one packet.
constexpr double kStepCycles = 20, kBarrierCycles = 45, kCopyCycles = 17;
/// For each result: converting and storing it, and each operation of the epilogue.
constexpr double kResultCycles = 0.124, kOperationCycles = 0.006;
/// Where tiles do not divide the result, each store has a branch, and no other block fills the
/// gaps.
constexpr double kRaggedPersistentCost = 1.5;
/// For the epilogue's operations, beside more than 128 sums.
constexpr double kCrowdedCost = 1.5;
/// Nothing hides a persistent block's epilogue, so its sums must be this long for the results, and
/// as much again for each tensor that it reads.
constexpr int64_t kLeastPersistentRowBytes = 1536;
/// Weights that stay in any card's L2 cache, and the rows of tiles that walk over them together.
constexpr double kCachedBytes = 2 << 20;
constexpr int kBand = 8;

struct Tiling {
  int m, n, warps_m, warps_n;
  int slice_bytes = 128, warps_k = 1;
  int most_stages = 6;
  bool persistent = false;

  int warps() const { return warps_m * warps_n * warps_k; }
  int steps() const { return slice_bytes / 32 / warps_k; }
  int stage_bytes() const { return (m + n) * slice_bytes; }
  int packets() const { return static_cast<int>(ceil_div(stage_bytes(), int64_t{512} * warps())); }
};

// clang-format off
constexpr Tiling kTilings[]{
    {128, 128, 2, 2},           {128, 128, 2, 2, 64, 1, 3}, {128, 128, 2, 4},
    {256, 64, 4, 1, 64, 1, 3},  {128, 64, 2, 2, 128, 1, 2}, {128, 64, 4, 1, 64, 1, 4},
    {128, 64, 4, 2},            {128, 32, 4, 1, 64, 1, 4},  {64, 64, 2, 2, 64, 1, 4},
    {64, 64, 2, 2},             {64, 32, 4, 1},             {32, 64, 2, 2},
    {32, 32, 2, 2},             {16, 32, 1, 2},
    // One block on each multiprocessor, for the fewest loads.
    {128, 256, 2, 4, 64, 1, 4, true},  {192, 192, 4, 2, 64, 1, 4, true},
    {128, 256, 2, 4, 128, 1, 2, true}, {192, 192, 4, 2, 128, 1, 2, true},
    // For few tiles and a long k.
    {64, 64, 2, 2, 128, 2},     {64, 32, 2, 1, 256, 4},     {32, 64, 1, 2, 256, 4},
    {32, 32, 2, 1, 256, 4},     {16, 32, 1, 1, 512, 8},     {16, 16, 1, 1, 512, 8},
    {64, 64, 2, 1, 128, 2},     {64, 48, 2, 1, 128, 2},     {32, 96, 1, 2, 128, 2},
    {32, 32, 1, 1, 256, 4},     {32, 32, 1, 1, 128, 2},
};
// clang-format on

class CostModel {
 public:
  CostModel(const Target& target, const ProductKernel& kernel, const EpilogueLoad& epilogue,
            bool split_tf32)
      : target_(target),
        kernel_(kernel),
        epilogue_(epilogue),
        split_tf32_(split_tf32),
        row_bytes_(kernel.k * static_cast<int64_t>(size_of(kernel.element))),
        gathers_(!std::holds_alternative<rt::MatrixOperand>(kernel.a.layout)) {}

  std::vector<TemplateChoice> candidates() const {
    Ranked ranked;
    for (const Tiling& t : kTilings) {
      const int room = std::min(target_.shared_memory, 100 << 10);
      const int stages = std::min(target_.is_turing() ? 2 : t.most_stages, room / t.stage_bytes());
      if (stages < 2 || !suits(t)) continue;
      TemplateChoice choice{"contract_mma",
                            "MmaConfig",
                            {{"tile_m", t.m},
                             {"tile_n", t.n},
                             {"warps_m", t.warps_m},
                             {"warps_n", t.warps_n},
                             {"stages", stages},
                             {"split_tf32", split_tf32_}}};
      // Tuning files name the other configurations without these.
      if (t.slice_bytes != 128) choice.fields.emplace_back("slice_bytes", t.slice_bytes);
      if (t.warps_k != 1) choice.fields.emplace_back("warps_k", t.warps_k);
      if (t.persistent) choice.fields.emplace_back("persistent", 1);
      ranked.emplace_back(cycles(t, stages), std::move(choice));
    }
    return by_cost(std::move(ranked));
  }

 private:
  int sums(const Tiling& t) const {
    return t.m * t.n / (32 * t.warps_m * t.warps_n) *
           (split_tf32_ || is_float8(kernel_.element) ? 2 : 1);
  }

  int registers(const Tiling& t) const {
    // A persistent block holds A's fragments only once.
    const int fragments = (t.m / t.warps_m / (t.persistent ? 2 : 1) + t.n / t.warps_n) / 2;
    const int each_packet =
        (target_.is_turing() ? 4 : 0) + (gathers_ ? 2 : 1) + (kernel_.front ? 1 : 0);
    return sums(t) + fragments * (kernel_.element == DType::F32 ? 2 : 1) +
           t.packets() * each_packet + 32;
  }

  double tensor_rate() const { return std::min<double>(target_.tensor_rate, kMostTensorRate); }

  bool is_power_bound() const {
    const auto results = static_cast<double>(kernel_.batch * kernel_.m * kernel_.n * kernel_.parts);
    return std::min({kernel_.m, kernel_.n * kernel_.parts, kernel_.k}) >= kLeastPowerBoundSide &&
           results * static_cast<double>(row_bytes_) >=
               kPowerBoundCycles * tensor_rate() * target_.multiprocessors;
  }

  bool is_ragged(const Tiling& t) const {
    return kernel_.m % t.m != 0 || kernel_.n * kernel_.parts % t.n != 0;
  }

  bool may_persist(const Tiling& t) const {
    // Rows that may lie past an operand's end take an address each, too many for wide slices.
    if (t.slice_bytes > 64 && is_ragged(t)) return false;
    return !target_.is_turing() && !gathers_ && !kernel_.front && kernel_.element != DType::F32 &&
           row_bytes_ % t.slice_bytes == 0 &&
           row_bytes_ >= kLeastPersistentRowBytes * (1 + epilogue_.tensors_read);
  }

  bool suits(const Tiling& t) const {
    if (t.persistent && !may_persist(t)) return false;
    // A thread holds two columns of each part at the least.
    return registers(t) <= 248 && t.n / t.warps_n >= 8 * kernel_.parts &&
           (t.warps_k == 1 || row_bytes_ >= int64_t{2} * t.slice_bytes) &&
           !(split_tf32_ && t.m * t.n > 128 * 64);
  }

  double cycles(const Tiling& t, int most_stages) const {
    const int64_t down = ceil_div(kernel_.m, t.m);
    const int64_t blocks = kernel_.batch * down * ceil_div(kernel_.n * kernel_.parts, t.n);
    const auto slices = static_cast<double>(ceil_div(row_bytes_, t.slice_bytes));
    const double stages = std::min<double>(most_stages, slices);
    const double resident = std::max(
        1.0,
        std::floor(std::min(2048.0 / (t.warps() * registers(t)),
                            (target_.shared_memory + 1024) / (stages * t.stage_bytes() + 1024))));

    // What a block takes of its multiprocessor's units.
    const double tensor = t.m * t.n * t.slice_bytes * (split_tf32_ ? 3.0 : 1.0) / tensor_rate();
    const double shared =
        (t.m * (t.warps_n + 1) + t.n * (t.warps_m + 1)) * t.slice_bytes / kSharedBytesPerCycle;
    const double exchanged = t.warps_k > 1 ? t.warps_k * 8 / kSharedBytesPerCycle : 0;
    const double operations =
        epilogue_.operations * kOperationCycles * (sums(t) > 128 ? kCrowdedCost : 1);
    const double results = t.m * t.n * (t.persistent && is_ragged(t) ? kRaggedPersistentCost : 1) *
                           (kResultCycles + operations + exchanged);
    const double busy = std::min(1.0, static_cast<double>(blocks) / target_.multiprocessors);
    const double cache = t.stage_bytes() * (t.slice_bytes < 128 ? kHalfLineCost : 1) /
                         std::min(kOwnBytesPerCycle, kCacheBytesPerCycle / busy);
    const double unhidden =
        kUnhidden * shared + (is_power_bound() ? kPowerShare : kUnhidden) * cache;
    const double work = slices * (slower_of(slower_of(tensor, shared), cache) + unhidden) + results;

    // How long it takes, even with nothing in its way.
    const double slice =
        std::max(tensor * std::max(1.0, 4.0 / t.warps()),
                 t.steps() * kStepCycles + kBarrierCycles + t.packets() * kCopyCycles);
    const double alone = kBlockCycles + (t.warps_k > 1 ? kExchangeCycles : 0) + results +
                         (slices - stages) * std::max(slice, kTripCycles / stages) + stages * slice;

    // A last, short round of blocks has the caches to itself and, in a long kernel, the power.
    const double even = std::max(1.0, static_cast<double>(blocks) / target_.multiprocessors);
    const double each = even + (std::ceil(even) - even) / (even < 2 ? 2 : 4);
    const double rounds = std::max(1.0, each / resident);
    const auto bands = static_cast<double>(ceil_div(down, kBand));
    if (!t.persistent)
      return slower_of(slower_of(each * work, rounds * alone), memory_cycles(bands));
    // Such blocks wait for nothing between their ends, and their bands read the weights in step.
    return slower_of(each * work + kBlockCycles + kTripCycles,
                     memory_cycles(std::min(rounds, bands)));
  }

  /// Large weights come from memory again for each band of tiles.
  double memory_cycles(double bands) const {
    const auto weights = static_cast<double>(kernel_.n * kernel_.parts * row_bytes_);
    const double passes = weights > kCachedBytes ? bands : 1;
    const double bytes =
        weights * passes + static_cast<double>(kernel_.m * kernel_.n) * epilogue_.bytes;
    return static_cast<double>(kernel_.batch) * bytes * target_.megahertz /
           (1e3 * target_.gigabytes_per_second);
  }

  const Target& target_;
  const ProductKernel& kernel_;
  EpilogueLoad epilogue_;
  bool split_tf32_;
  int64_t row_bytes_;
  bool gathers_;
};

}  // namespace

std::vector<TemplateChoice> mma_candidates(const Target& target, const ProductKernel& kernel,
                                           const EpilogueLoad& epilogue, bool split_tf32) {
  return CostModel(target, kernel, epilogue, split_tf32).candidates();
}

}  // namespace ingot
