// Times are in a multiprocessor's cycles.
#include "passes/templates/pair_tiles.h"

#include <algorithm>
#include <format>

namespace ingot {
namespace {

using Kind = Instruction::Kind;

/// The shares of the memory's and of the tensor cores' nominal rates that kernels reach.
constexpr double kMemoryShare = 0.88, kTensorShare = 0.8;
/// Hopper's nominal rate is that of wgmma.
constexpr double kMostMmaRate = 2600;
constexpr double kSharedBytesPerCycle = 128, kCacheBytesPerCycle = 40;
/// Epilogue operations a cycle, in a pair and in a product of its own.
constexpr double kPairLanes = 112, kOwnLanes = 64;
/// A pair's products, loads of weights and epilogues take this share of their sum.
constexpr double kOverlap = 0.9;
/// A kernel's two ends; a warp's wait for its loads; what a barrier for each chunk adds.
constexpr double kLaunchCycles = 4000, kTripCycles = 1400, kStreamingFactor = 1.65;
/// What each chunk adds to a job, and what the memory loses if a chunk loads parts of cache lines.
constexpr double kChunkCycles = 12, kLineBytes = 128, kPartLineFactor = 1.2;
/// A kernel that starts where the last one ended finds this much of its input in the cache.
constexpr double kCachedBytes = 20 << 20;
/// What ptxas was seen to need beyond the values that a warp holds.
constexpr double kRegisterFactor = 1.15, kAddressRegisters = 28, kFrontRegisters = 6;
/// Turing's weights pass through registers.
constexpr double kCopyRegisters = 8;
/// ptxas takes more for sm_100 and later.
constexpr double kBlackwellRegisters = 16;
constexpr int kMostRegisters = 240, kStreamedStages = 3;

/// With wgmma: a panel's terms, and the most sums that a consumer of two or of three holds.
constexpr int kPanelK = 64, kPanelRowBytes = 128, kMostSumsOfTwo = 192, kMostSumsOfThree = 128;
/// A consumer's wait for each of its products, and for a tile's rows and its last loads.
constexpr double kProductWait = 250, kTileWait = 2000;
/// Epilogue operations a cycle by one warpgroup, and by all of them.
constexpr double kConsumerLanes = 64, kConsumersLanes = 104;
/// The share of one round's traffic that comes before all products, or after them.
constexpr double kExposedTraffic = 0.7;

/// What an epilogue takes for each element, and the registers that a lane's loads for it fill.
struct EpilogueWork {
  double bytes = 0, operations = 1;
  int row_registers = 0, column_registers = 0;

  EpilogueWork(const Program& program, const Body& body) {
    const std::vector<bool> live = body.live(), varies = body.varying(false);
    for (size_t id = 0; id < live.size(); ++id) {
      const Instruction& code = body.code[id];
      if (!live[id] || !varies[id] || code.kind == Kind::Argument) continue;
      const bool is_slow = code.kind == Kind::Gelu || code.kind == Kind::OnePlusTanh ||
                           (code.op >= ScalarOp::Sqrt && code.op <= ScalarOp::Sigmoid);
      operations += is_slow ? 10 : 1;
      if (code.kind != Kind::Load) continue;
      const auto size = static_cast<int>(size_of(code.dtype));
      const bool by_row = code.place.offset.uses(kRow) || !code.place.indices.empty();
      (by_row ? row_registers : column_registers) += 2 * size;
      if (by_row) bytes += size;
    }
    for (const Store& store : body.stores) {
      if (store.place.buffer != kOnChip)
        bytes += static_cast<double>(size_of(program.buffers[store.place.buffer].dtype));
    }
  }

  std::string text() const {
    return std::format("moved={} work={} held={},{}", bytes, operations, row_registers,
                       column_registers);
  }
  int registers(int strips) const { return 2 * strips * row_registers + column_registers; }
};

struct Tiling {
  int warps, strips, chunk, stages;
};

class CostModel {
 public:
  CostModel(const Program& program, const ProductKernel& kernel, const NextProduct& next)
      : target_(program.target),
        first_(program, kernel.epilogue),
        second_(program, next.epilogue),
        bytes_(static_cast<int>(size_of(kernel.element))),
        has_front_(kernel.front.has_value()),
        m_(kernel.m),
        k_(round_up(kernel.k, 64 / bytes_)),
        n_(kernel.n),
        next_n_(next.columns) {}

  std::vector<TemplateChoice> candidates(bool with_wgmma) const {
    Ranked ranked = with_wgmma ? wgmma_candidates() : Ranked{};
    for (const auto& [warps, strips] : {std::pair{16, 1}, {12, 1}, {8, 2}, {8, 1}}) {
      for (const int chunk : {64, 32}) {
        const int64_t fit = target_.shared_memory / (chunk * column_bytes()), all = n_ / chunk;
        const auto stages =
            static_cast<int>(fit >= all ? all : std::min<int64_t>(fit, kStreamedStages));
        const Tiling t{warps, strips, chunk, stages};
        if (n_ % chunk != 0 || stages < std::min<int64_t>(all, 2) ||
            registers(t) > std::min(2048 / warps / 8 * 8, kMostRegisters))
          continue;
        ranked.push_back(
            {cycles(t),
             {"contract_pair_mma",
              "PairConfig",
              {{"warps", warps}, {"strips", strips}, {"chunk", chunk}, {"stages", stages}}}});
      }
    }
    return by_cost(std::move(ranked));
  }

  /// What the two would take as kernels of their own.
  double apart(bool stored) const {
    const double between = all_rows(1.0 * bytes_ * n_),
                 rate = kTensorShare * bytes_rate(target_.tensor_rate);
    const auto kernel = [&](double bytes, double products, double operations) {
      const double arithmetic = std::max(2 * products / rate, operations / kOwnLanes);
      return kLaunchCycles + slower_of(memory_cycles(bytes), own_rows() * arithmetic);
    };
    return kernel(all_rows(1.0 * bytes_ * k_ + first_.bytes * n_) + (stored ? 0 : between),
                  1.0 * k_ * n_, first_.operations * n_) +
           kernel(std::max(between - kCachedBytes, between / 2) + all_rows(second_.bytes * next_n_),
                  1.0 * n_ * next_n_, second_.operations * next_n_);
  }

  std::string problem() const {
    return std::format("n={},{} {} then {}", n_, next_n_, first_.text(), second_.text());
  }

 private:
  Ranked wgmma_candidates() const {
    Ranked ranked;
    for (const int consumers : {3, 2}) {
      for (const int chunk : {128, 64}) {
        const int64_t panels = ceil_div(k_, kPanelK), all = n_ / chunk;
        const int64_t stage = (panels * chunk + chunk / kPanelK * next_n_) * kPanelRowBytes;
        const int64_t room = target_.shared_memory - 512 - consumers * panels * 64 * kPanelRowBytes;
        const auto stages = static_cast<int>(std::min(all, room / stage));
        if (n_ % chunk != 0 || next_n_ > 256 || stages < std::min<int64_t>(all, 2) ||
            (chunk + next_n_) / 2 > (consumers == 2 ? kMostSumsOfTwo : kMostSumsOfThree))
          continue;
        ranked.push_back({wgmma_cycles(consumers, chunk, stages),
                          {"contract_pair_wgmma",
                           "PairWgmmaConfig",
                           {{"consumers", consumers},
                            {"chunk", chunk},
                            {"stages", stages},
                            {"blocks", target_.multiprocessors}}}});
      }
    }
    return ranked;
  }

  double wgmma_cycles(int consumers, int chunk, int stages) const {
    const int64_t chunks = n_ / chunk;
    const auto rounds =
        static_cast<double>(ceil_div(ceil_div(m_, 64 * consumers), target_.multiprocessors));
    const auto weights = static_cast<double>(column_bytes() * n_);
    const double products = 64 * weights / target_.tensor_rate;
    const double operations = 64 * (first_.operations * n_ + second_.operations * next_n_);
    const double alone =
        products + operations / kConsumerLanes + 2 * kProductWait * chunks + kTileWait;
    const double together = consumers * slower_of(products, operations / kConsumersLanes);
    // With two stages, no load overlaps both of the products that the stage before is held for.
    const double loads =
        stages == chunks ? 0 : weights / kCacheBytesPerCycle * (stages > 2 ? 1 : 2);
    const double memory = memory_cycles(all_rows(1.0 * bytes_ * k_ + second_.bytes * next_n_));
    return kLaunchCycles + kTripCycles + kExposedTraffic * memory / rounds +
           slower_of(memory, rounds * slower_of(std::max(alone, together), loads));
  }

  /// The weights that one column between the products meets.
  int64_t column_bytes() const { return (k_ + next_n_) * bytes_; }
  double all_rows(double each) const { return static_cast<double>(m_) * each; }
  double own_rows() const { return all_rows(1) / target_.multiprocessors; }
  double bytes_rate(double half_rate) const { return half_rate * 2 / bytes_; }
  double memory_cycles(double bytes) const {
    return bytes * target_.megahertz / (1e3 * kMemoryShare * target_.gigabytes_per_second);
  }

  double registers(const Tiling& t) const {
    const int between = 16 + t.chunk * bytes_ / 16;
    const int64_t held =
        (k_ * bytes_ / 8 + next_n_ / 2 + between) * t.strips +
        std::max(first_.registers(t.strips) * t.chunk / 32, second_.registers(t.strips));
    return static_cast<double>(held) * kRegisterFactor + kAddressRegisters +
           (has_front_ ? kFrontRegisters : 0) + (target_.is_turing() ? kCopyRegisters : 0) +
           (target_.architecture >= 100 ? kBlackwellRegisters : 0);
  }

  double cycles(const Tiling& t) const {
    const int64_t chunks = n_ / t.chunk;
    const int64_t rows = int64_t{16} * t.strips;
    const int64_t jobs = ceil_div(ceil_div(m_, rows), target_.multiprocessors);
    const auto rounds = static_cast<double>(ceil_div(jobs, t.warps));
    const auto weights = static_cast<double>(column_bytes() * n_);
    const double nominal = std::min<double>(target_.tensor_rate, kMostMmaRate);
    const double products = 2.0 * rows * weights / bytes_ / (kTensorShare * bytes_rate(nominal));
    const double epilogues =
        rows * (first_.operations * n_ + second_.operations * next_n_) / kPairLanes;
    const double loads = weights / kSharedBytesPerCycle;
    const double job = kOverlap * (products + epilogues + loads) + kChunkCycles * chunks;
    // A warp has a quarter of the multiprocessor, and waits once for each chunk that loads rows.
    const bool loads_rows = first_.row_registers > 0;
    const double alone =
        slower_of(4 * job, loads_rows ? kTripCycles * chunks : 0) + 2 * kTripCycles;
    const double busy =
        slower_of(jobs * job * (t.stages < chunks ? kStreamingFactor : 1), rounds * alone);
    const double bytes = all_rows(1.0 * bytes_ * k_ + first_.bytes * n_ + second_.bytes * next_n_) *
                         (loads_rows && t.chunk * bytes_ < kLineBytes ? kPartLineFactor : 1);
    return kLaunchCycles + 1.0 * t.stages * t.chunk * column_bytes() / kCacheBytesPerCycle +
           slower_of(memory_cycles(bytes), busy);
  }

  const Target& target_;
  EpilogueWork first_, second_;
  int bytes_;
  bool has_front_;
  int64_t m_, k_, n_, next_n_;
};

/// The copy engine must find three matrices, and rows beyond the last must do no harm.
bool suits_wgmma(const Program& program, const ProductKernel& kernel, const NextProduct& next) {
  const auto* terms = std::get_if<rt::MatrixOperand>(&next.b.layout);
  const Buffer& weights = program.buffers[next.b.buffer()];
  return is_half(kernel.element) && is_half(next.element) && !kernel.front &&
         std::holds_alternative<rt::MatrixOperand>(kernel.a.layout) &&
         std::holds_alternative<rt::MatrixOperand>(kernel.b.layout) && terms != nullptr &&
         terms->row_stride == kernel.n && next.b.base == 0 && weights.packings.size() == 1 &&
         kernel.epilogue.stores.size() == 1 &&
         std::ranges::none_of(kernel.epilogue.code, &Instruction::depends_on_data) &&
         EpilogueWork(program, kernel.epilogue).row_registers == 0;
}

}  // namespace

std::optional<TemplateChoice> choose_pair(const PipelineOptions& options, const Program& program,
                                          const ProductKernel& kernel, bool stored) {
  const NextProduct& next = kernel.next.value();
  const CostModel model(program, kernel, next);
  const std::vector<TemplateChoice> candidates =
      model.candidates(options.takes_wgmma() && suits_wgmma(program, kernel, next));
  if (candidates.empty() || candidates[0].cost > model.apart(stored)) return {};
  return pick(options,
              std::format("pair {} m={} k={} front={} {}", name_of(kernel.element), kernel.m,
                          kernel.k, kernel.front ? kernel.front->k : 0, model.problem()),
              candidates);
}

}  // namespace ingot
