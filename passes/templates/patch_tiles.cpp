// Times are in cycles, and work in a warp's instructions.
#include "passes/templates/patch_tiles.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <set>

namespace ingot {
namespace {

constexpr int64_t kLongestRowBytes = 512;
/// Blocks with fewer results mostly wait for their weights.
constexpr int kFewestPixels = 48;
/// A persistent grid is for blocks with at least so many tiles.
constexpr int64_t kFewestRounds = 2;
/// With mma.sync, its blocks were seen to take up to this much longer for the same work.
constexpr double kPersistence = 1.1;
/// With 16, wgmma was seen to be slower than mma.sync.
constexpr int kFewestWgmmaColumns = 32;
constexpr size_t kMostCandidates = 24;
/// Instructions that a multiprocessor issues in a cycle; cycles that a warp alone takes for one.
constexpr double kIssueRate = 3, kLoneCycles = 2.2;
/// A trip to the L2 cache; a block's two ends; a kernel's, with and without overlapped launches.
constexpr double kTripCycles = 600, kBlockCycles = 500, kLaunchCycles = 1500,
                 kSlowLaunchCycles = 2600;
/// What each more block of a layer with no windows was seen to cost a multiprocessor.
constexpr double kThinBlockCycles = 300;
constexpr double kCacheBytesPerCycle = 40;
/// Finding a strip's pixels, or an item's place; the address of a packet of A, plain or gathered.
constexpr double kPlaceWork = 40, kAddressWork = 3, kGatherWork = 24;
/// Reading a packet of A from a thin layer's input, and staging a cell of that.
constexpr double kStagedWork = 10, kPixelWork = 40;
/// Two instructions of the tensor cores, as so many others.
constexpr double kProductWork = 12, kWgmmaWork = 6;

struct Tiling {
  int y, x, n, run, lanes, warps, strips;
  bool wgmma = false;
  int blocks = 0;  ///< Of a persistent grid.
};

TemplateChoice choice_of(const Tiling& t, const Target& target) {
  TemplateChoice choice{.name = t.wgmma ? "contract_patches_wgmma" : "contract_patches_mma",
                        .config = "PatchConfig",
                        .fields = {{"tile_y", t.y},
                                   {"tile_x", t.x},
                                   {"tile_n", t.n},
                                   {"run", t.run},
                                   {"lanes", t.lanes},
                                   {"warps", t.warps},
                                   {"strips", t.strips}},
                        .unshared = {"tile_y", "tile_x"}};
  if (t.blocks > 0) choice.fields.emplace_back("multiprocessors", target.multiprocessors);
  return choice;
}

/// The lengths of tiles that cover `extent` with the least excess, for each number of them.
std::set<int> tile_lengths(int extent, int most) {
  std::set<int> lengths;
  for (const int length : {1, 2, 4, 7, 8, 14, 16, 28, 32}) {
    if (length <= most)
      lengths.insert(static_cast<int>(ceil_div(extent, ceil_div(extent, length))));
  }
  return lengths;
}

class CostModel {
 public:
  CostModel(const PipelineOptions& options, const ProductKernel& kernel, const PatchLoad& load)
      : target_(options.target),
        kernel_(kernel),
        load_(load),
        shape_(kernel.patches->after),
        input_(kernel.patches->input),
        has_windows_(shape_.window_height * shape_.window_width > 1),
        staged_bytes_(static_cast<int>(size_of(kernel.patches->staged))),
        packets_(static_cast<int>(
            ceil_div(kernel.k * static_cast<int64_t>(size_of(kernel.element)), 64))),
        may_take_wgmma_(options.takes_wgmma() &&
                        (is_half(kernel.element) || !is_float(kernel.element))) {}

  std::vector<TemplateChoice> candidates() const {
    std::vector<std::pair<double, Tiling>> all;
    const int block = 4 * patch_lanes(kernel_.n, has_windows_);
    for (const int y : tile_lengths(shape_.output_height, 16)) {
      for (const int x : tile_lengths(shape_.output_width, 32)) {
        for (const int n : {block, 2 * block, 3 * block}) {
          for (const int warps : {4, 8}) {
            if (n >= kernel_.n + block || x < y) continue;
            for (const Tiling& t : forms_of({y, x, n, 1, 8, warps, 1})) {
              if (const auto best = best_threads(t)) all.push_back(*best);
            }
          }
        }
      }
    }
    const auto is_small = [](const auto& one) {
      return one.second.y * one.second.x < kFewestPixels;
    };
    if (!has_windows_ && !std::ranges::all_of(all, is_small)) std::erase_if(all, is_small);
    Ranked ranked;
    for (const auto& [time, tiling] : all) ranked.emplace_back(time, choice_of(tiling, target_));
    std::vector<TemplateChoice> choices = by_cost(std::move(ranked));
    choices.resize(std::min(choices.size(), kMostCandidates));
    return choices;
  }

  /// What the two would take as kernels of their own.
  double apart() const {
    const double before = elements(shape_.height, shape_.width), after = results();
    const double input = before / static_cast<double>(kernel_.n) * packets_ * 64;
    const auto kernel = [&](double work, double bytes) {
      return launch() + kTripCycles + kBlockCycles +
             std::max(work / kIssueRate / target_.multiprocessors, memory_cycles(bytes));
    };
    const Tiling plain{1, 1, 32, 2, 8, 4, 2};
    return kernel(before / 32 * (load_.before + 4), input + before * staged_bytes_) +
           kernel(after / 512 * item_work(plain) * 1.3, (before + after) * staged_bytes_);
  }

 private:
  double elements(int height, int width) const {
    return static_cast<double>(kernel_.batch * kernel_.n) * height * width;
  }
  double results() const { return elements(shape_.output_height, shape_.output_width); }
  double launch() const { return target_.architecture >= 90 ? kLaunchCycles : kSlowLaunchCycles; }
  double memory_cycles(double bytes) const {
    return bytes * target_.megahertz / (1e3 * target_.gigabytes_per_second);
  }

  int pixels(const Tiling& t) const {
    return lines_under(shape_, t.y) * columns_under(shape_, t.x);
  }

  int element_bytes() const { return static_cast<int>(size_of(kernel_.element)); }
  int cell_channels() const {
    return rt::cell_channels(input_ ? input_->channels : 0, element_bytes());
  }

  int input_bytes(const Tiling& t) const {
    return input_cells(t) * cell_channels() * element_bytes();
  }

  int input_cells(const Tiling& t) const {
    if (!input_) return 0;
    return cells_under(*input_, lines_under(shape_, t.y), columns_under(shape_, t.x),
                       element_bytes());
  }

  int shared_bytes(const Tiling& t) const {
    return t.n * (packets_ * 64 + (has_windows_ ? pixels(t) * staged_bytes_ : 0)) + input_bytes(t);
  }

  int64_t jobs(const Tiling& t) const {
    return kernel_.batch * ceil_div(shape_.output_height, t.y) *
           ceil_div(shape_.output_width, t.x) * ceil_div(kernel_.n, t.n);
  }

  int resident(const Tiling& t) const {
    return std::min((!input_ && packets_ * t.strips > 6 ? 12 : 16) / t.warps,
                    (target_.shared_memory + 1024) / (shared_bytes(t) + 1024));
  }

  /// A thin layer with many tiles may also have a persistent grid, and with that wgmma.
  std::vector<Tiling> forms_of(Tiling t) const {
    if (shared_bytes(t) > std::min(target_.shared_memory, 96 << 10)) return {};
    std::vector<Tiling> forms{t};
    const auto across = static_cast<int>(ceil_div(kernel_.n, t.n));
    t.blocks = resident(t) * target_.multiprocessors / across * across;
    if (!input_ || t.blocks == 0 || jobs(t) < kFewestRounds * t.blocks) return forms;
    forms.push_back(t);
    t.wgmma = true;
    if (may_take_wgmma_ && t.n % 16 == 0 && t.n >= kFewestWgmmaColumns) forms.push_back(t);
    return forms;
  }

  std::optional<std::pair<double, Tiling>> best_threads(Tiling t) const {
    std::optional<std::pair<double, Tiling>> best;
    // More sums would spill.
    const int most_strips = (input_ ? t.n > 32 || t.wgmma : packets_ > 6) ? 1 : 2;
    for (t.strips = 1; t.strips <= most_strips; ++t.strips) {
      for (t.lanes = 8; t.lanes >= 2; t.lanes /= 2) {
        // Sums and a column's weights must stay in registers.
        for (t.run = 1; t.run <= 8 && (t.run + shape_.window_height) * t.lanes <= 56; ++t.run) {
          if (t.y % t.run != 0 || (!has_windows_ && (t.run > 1 || t.lanes < 8))) continue;
          if (const double time = cycles(t); !best || time < best->first) best = {time, t};
        }
      }
    }
    return best;
  }

  double strip_work(const Tiling& t) const {
    const bool is_plain = std::holds_alternative<rt::MatrixOperand>(kernel_.a.layout);
    return kPlaceWork +
           2 * packets_ *
               (input_     ? kStagedWork
                : is_plain ? kAddressWork
                           : kGatherWork) +
           t.n / 8.0 * packets_ * (t.wgmma ? kWgmmaWork : kProductWork + 4.0 / t.strips) +
           t.n / 2.0 * (load_.before + 2);
  }

  double item_work(const Tiling& t) const {
    const int taps = shape_.window_height;
    const int loads =
        std::min(t.run * taps, (t.run - 1) * shape_.stride_y + (taps - 1) * shape_.dilation_y + 1);
    const double step =
        (loads + (load_.weighs ? taps : 0)) * (2 + t.lanes) + t.run * taps * t.lanes;
    return kPlaceWork + shape_.window_width * step + t.run * (4 + t.lanes * (load_.after + 1));
  }

  double cycles(const Tiling& t) const {
    const auto strips =
        static_cast<double>(round_up(ceil_div(pixels(t), int64_t{16} * t.strips), t.wgmma ? 4 : 1));
    const auto items = static_cast<double>(
        has_windows_ ? ceil_div(int64_t{t.y} / t.run * t.x * t.n / t.lanes, 32) : 0);
    const double fill = t.strips * strip_work(t), fold = item_work(t);
    const double staging = input_cells(t) / 32.0 * kPixelWork;
    const double loaded =
        64.0 * packets_ * ((t.blocks > 0 ? 0 : t.n) + (input_ ? 0 : pixels(t))) + input_bytes(t);
    const double work =
        (staging + strips * fill + items * fold + t.warps * kPlaceWork) / kIssueRate;
    const double rounds = std::ceil(strips / t.warps);
    const double trips = (input_ ? std::ceil(input_cells(t) / (256.0 * t.warps)) : rounds) +
                         (load_.weighs && items > t.warps ? 1 : 0);
    const double alone =
        (t.blocks > 0 ? 0 : kBlockCycles) + trips * kTripCycles +
        kLoneCycles * (staging / t.warps + rounds * fill + std::ceil(items / t.warps) * fold);
    const auto each =
        static_cast<double>(t.blocks > 0 ? ceil_div(jobs(t), t.blocks) * resident(t)
                                         : ceil_div(jobs(t), target_.multiprocessors));
    const double input = elements(shape_.height, shape_.width) / static_cast<double>(kernel_.n);
    const int read = input_
                         ? input_->stride_y * input_->stride_x * input_->channels * element_bytes()
                         : packets_ * 32;
    const double busy =
        std::max(work, loaded / kCacheBytesPerCycle) + (has_windows_ ? 0 : kThinBlockCycles);
    const double computing = slower_of(each * busy, std::max(1.0, each / resident(t)) * alone);
    return launch() + slower_of(computing * (t.blocks > 0 ? kPersistence : 1),
                                memory_cycles(input * read + results() * staged_bytes_));
  }

  const Target& target_;
  const ProductKernel& kernel_;
  PatchLoad load_;
  rt::ImageOperand shape_;
  std::optional<rt::ImageOperand> input_;
  bool has_windows_;
  int staged_bytes_, packets_;
  bool may_take_wgmma_;
};

std::string layout_of(const rt::ImageOperand& input) {
  return std::format("{}x{}/{},{}/{},{}", input.window_height, input.window_width, input.stride_y,
                     input.stride_x, input.dilation_y, input.dilation_x);
}

}  // namespace

bool suits_patches(DType element, int64_t depth) {
  return depth * static_cast<int64_t>(size_of(element)) <= kLongestRowBytes;
}

std::optional<TemplateChoice> choose_patches(const PipelineOptions& options,
                                             const ProductKernel& kernel, const PatchLoad& load) {
  if (!suits_patches(kernel.element, kernel.k)) return {};
  const CostModel model(options, kernel, load);
  std::vector<TemplateChoice> candidates = model.candidates();
  if (candidates.empty() || (!kernel.patches->input && candidates[0].cost > model.apart()))
    return {};
  const rt::ImageOperand& s = kernel.patches->after;
  return pick(
      options,
      std::format("patches {} image={}x{}x{}x{} k={} results={}x{} window={}x{} stride={},{} "
                  "dilation={},{} weighs={} work={},{} a={}",
                  name_of(kernel.element), s.images, s.height, s.width, s.channels, kernel.k,
                  s.output_height, s.output_width, s.window_height, s.window_width, s.stride_y,
                  s.stride_x, s.dilation_y, s.dilation_x, load.weighs ? 1 : 0, load.before,
                  load.after, kernel.patches->input ? layout_of(*kernel.patches->input) : "memory"),
      candidates);
}

}  // namespace ingot
