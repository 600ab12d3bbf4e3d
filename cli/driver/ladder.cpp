#include "cli/driver/ladder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <queue>
#include <set>
#include <utility>

#include "ir/multiples.h"
#include "runtime/host/pieces.h"

namespace ingot {
namespace {

constexpr size_t kSamples = 2048, kMostCandidates = 512;
/// One sample in this many favours small sizes, as short texts do.
constexpr size_t kSmallEvery = 8;
/// A rung must save this share of the average time.
constexpr double kLeastGain = 5e-4;
/// Once a piece takes this many times its fixed cost, more rows in it would only take memory.
constexpr double kLongestPiece = 64;
constexpr int kPolishingRounds = 4;
/// The time of a run that no rung holds, as a multiple of a static build's.
constexpr double kNotHeld = 1e12;

/// The number's digits in this base, reversed, after the point.
double mirrored(size_t number, size_t base) {
  if (number == 0) return 0;
  return (static_cast<double>(number % base) + mirrored(number / base, base)) /
         static_cast<double>(base);
}

/// The capacities worth trying, ascending: round numbers, which suit tiles and strides.
std::vector<int64_t> capacities_in(const SizeRange& range, bool is_rows) {
  const auto floor_power = [](int64_t n) {
    return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(n, 1))));
  };
  const int64_t grain = is_rows ? 1 : std::min<int64_t>(floor_power(range.high / 16), 16);
  std::set<int64_t> capacities{range.high};
  for (int64_t size = 1; size < range.high;) {
    // A piece may have any number of rows.
    if (is_rows || size >= range.low) {
      capacities.insert(is_rows ? size : range.low + round_up(size - range.low, range.step));
    }
    size += std::max(floor_power(size / 8), std::min(size, grain));
  }
  if (!is_rows && range.low > 0) capacities.insert(range.low);
  return {capacities.begin(), capacities.end()};
}

/// Adds the rung that saves most over a fixed sample of sizes, again and again, and then moves
/// each rung to its best neighbour.
class LadderSearch {
 public:
  explicit LadderSearch(const LadderProblem& problem) : problem_(problem) {
    for (int dim = 0; dim < std::ssize(problem.ranges); ++dim) {
      capacities_.push_back(capacities_in(problem.ranges[dim], dim == problem.rows));
      top_.push_back(problem.ranges[dim].high);
    }
    std::map<Sizes, size_t> drawn;
    for (size_t i = 0; i < kSamples; ++i) {
      // The top is among them, so that the ladder always holds it.
      const Sizes sizes = i == 0                 ? top_
                          : i % kSmallEvery == 0 ? draw(i / kSmallEvery, true)
                                                 : draw(i - i / kSmallEvery, false);
      const auto [place, is_new] = drawn.try_emplace(sizes, samples_.size());
      if (is_new) add_sample(sizes);
      samples_[place->second].weight += 1 / (samples_[place->second].whole * kSamples);
    }
  }

  Ladder run() {
    add(with_useful_rows(top_));
    // Polishing moves rungs apart, and so makes room for more.
    for (size_t target = 1; !is_enough() && target < problem_.most_rungs;) {
      const size_t before = rungs_.size();
      grow(target = std::min(problem_.most_rungs, target + (target + 1) / 2));
      polish();
      if (rungs_.size() == before) break;
    }
    if (rungs_.size() == 1) polish();
    std::ranges::sort(rungs_);
    return {rungs_, waste()};
  }

  /// These, where they are, and as many more as are worth while.
  std::vector<Sizes> extend(const std::vector<Sizes>& rungs) {
    for (const Sizes& rung : rungs) add(rung);
    grow(problem_.most_rungs);
    std::ranges::sort(rungs_);
    return rungs_;
  }

 private:
  struct Sample {
    Sizes sizes;
    double ideal = 0, whole = 0, time = 0;  ///< `whole` is the ideal with the overhead.
    std::vector<rt::PieceOption> options;
    double weight = 0;  ///< What a microsecond of its time adds to the waste.
  };

  /// From Halton's sequence, which covers the ranges more evenly than random sizes would.
  Sizes draw(size_t number, bool small) const {
    constexpr std::array<size_t, rt::MostRanges> kPrimes{2,  3,  5,  7,  11, 13, 17, 19,
                                                         23, 29, 31, 37, 41, 43, 47, 53};
    const auto* base = kPrimes.begin();
    Sizes sizes;
    for (const SizeRange& range : problem_.ranges) {
      const double share = range.low == range.high ? 0 : mirrored(number, *base++);
      const int64_t last = (range.high - range.low) / range.step;
      const auto count = static_cast<double>(last + 1);
      const double steps = small ? std::pow(count + 1, share) - 1 : count * share;
      sizes.push_back(range.low + std::min(static_cast<int64_t>(steps), last) * range.step);
    }
    return sizes;
  }

  void add_sample(const Sizes& sizes) {
    const double ideal = problem_.cost(sizes);
    samples_.push_back({sizes, ideal, ideal + problem_.overhead, kNotHeld * ideal, {}});
  }

  bool holds(const Sizes& rung, const Sample& sample) const {
    for (int dim = 0; dim < std::ssize(rung); ++dim) {
      if (dim != problem_.rows && sample.sizes[dim] > rung[dim]) return false;
    }
    return true;
  }

  Sizes with_useful_rows(Sizes rung) const {
    if (problem_.rows < 0) return rung;
    const std::vector<int64_t>& line = capacities_[problem_.rows];
    auto place = std::ranges::lower_bound(line, std::exchange(rung[problem_.rows], 0));
    const double longest = kLongestPiece * (problem_.cost(rung) + problem_.overhead);
    for (rung[problem_.rows] = *place; place != line.begin() && problem_.cost(rung) > longest;) {
      rung[problem_.rows] = *--place;
    }
    return rung;
  }

  int64_t rows_of(const Sizes& sizes) const { return problem_.rows < 0 ? 1 : sizes[problem_.rows]; }
  double cost_of(const Sizes& rung) const {
    return (1 + problem_.mask_share) * problem_.cost(rung);
  }
  rt::PieceOption option_of(Sizes rung) const {
    rt::PieceOption option{0, rows_of(rung), cost_of(rung), false};
    if (problem_.rows < 0) return option;
    rung[problem_.rows] = 0;
    const double skipped =
        (1 - problem_.idle_share) * (option.cost - cost_of(rung)) - problem_.idle_time;
    option.saving = std::max(skipped, 0.0) / static_cast<double>(option.rows);
    return option;
  }

  /// Adds an option to a copy of the sample's in `options`, and gives the sample's time then.
  double time_with(const Sample& sample, const rt::PieceOption& option,
                   std::vector<rt::PieceOption>& options) const {
    options = sample.options;
    options.push_back(option);
    options.resize(rt::add_option(options.data(), options.size() - 1, option));
    rt::Pieces pieces;
    return rt::cheapest_pieces({options.data(), options.size()}, rows_of(sample.sizes), pieces);
  }

  /// What one more rung would take off the waste.
  double gain_of(const Sizes& rung) const {
    const rt::PieceOption option = option_of(rung);
    std::vector<rt::PieceOption> options;
    double gain = 0;
    for (const Sample& sample : samples_) {
      if (option.cost_of(1) >= sample.time || !holds(rung, sample)) continue;
      gain += (sample.time - time_with(sample, option, options)) * sample.weight;
    }
    return gain;
  }

  void add(const Sizes& rung) {
    rungs_.push_back(rung);
    const rt::PieceOption option = option_of(rung);
    std::vector<rt::PieceOption> options;
    for (Sample& sample : samples_) {
      if (!holds(rung, sample)) continue;
      sample.time = time_with(sample, option, options);
      sample.options = options;
    }
  }

  Sizes take_first() {
    Sizes taken = rungs_.front();
    rungs_.erase(rungs_.begin());
    std::vector<rt::PieceOption> all;
    for (const Sizes& rung : rungs_) all.push_back(option_of(rung));
    for (Sample& sample : samples_) {
      if (!holds(taken, sample)) continue;
      sample.options.resize(all.size());
      size_t count = 0;
      for (size_t i = 0; i < all.size(); ++i) {
        if (holds(rungs_[i], sample)) count = rt::add_option(sample.options.data(), count, all[i]);
      }
      sample.options.resize(count);
      rt::Pieces pieces;
      sample.time = count == 0 ? kNotHeld * sample.ideal
                               : rt::cheapest_pieces({sample.options.data(), count},
                                                     rows_of(sample.sizes), pieces);
    }
    return taken;
  }

  double waste() const {
    double total = 0;
    for (const Sample& sample : samples_) total += (sample.time - sample.ideal) * sample.weight;
    return total;
  }
  /// More rungs would not take away the masks.
  bool is_enough() const {
    return problem_.enough_waste > 0 && waste() <= problem_.enough_waste + problem_.mask_share;
  }

  /// The tightest rungs for some of the samples, with their own rows or a few of them.
  std::set<Sizes> candidates() const {
    std::set<Sizes> found;
    for (size_t i = 0; i < samples_.size() && found.size() < kMostCandidates; ++i) {
      Sizes rung = samples_[i].sizes;
      if (problem_.rows >= 0) rung[problem_.rows] >>= i % 4;
      for (size_t dim = 0; dim < rung.size(); ++dim) {
        rung[dim] = *std::ranges::lower_bound(capacities_[dim], rung[dim]);
      }
      found.insert(with_useful_rows(std::move(rung)));
    }
    return found;
  }

  /// A rung's gain seldom rises as others are added, so only the best guess is weighed again.
  void grow(size_t count) {
    std::priority_queue<std::pair<double, Sizes>> guesses;
    for (const Sizes& rung : candidates()) guesses.emplace(gain_of(rung), rung);
    while (rungs_.size() < count && !is_enough() && !guesses.empty()) {
      const auto [guess, rung] = guesses.top();
      if (guess < kLeastGain) break;
      guesses.pop();
      const double gain = gain_of(rung);
      if (gain < kLeastGain) continue;
      if (guesses.empty() || gain >= guesses.top().first) {
        add(rung);
      } else {
        guesses.emplace(gain, rung);
      }
    }
  }

  std::vector<Sizes> neighbours(const Sizes& rung) const {
    std::vector<Sizes> all;
    for (size_t dim = 0; dim < rung.size(); ++dim) {
      const std::vector<int64_t>& line = capacities_[dim];
      const int64_t place = std::ranges::lower_bound(line, rung[dim]) - line.begin();
      for (const int64_t move : {-8, -3, -1, 1, 3}) {
        if (place + move < 0 || place + move >= std::ssize(line)) continue;
        Sizes moved = rung;
        moved[dim] = line[place + move];
        all.push_back(with_useful_rows(std::move(moved)));
      }
    }
    return all;
  }

  void polish() {
    bool moved = true;
    for (int round = 0; moved && round < kPolishingRounds; ++round) {
      moved = false;
      for (size_t turns = rungs_.size(); turns > 0; --turns) {
        Sizes best = take_first();
        double most = gain_of(best);
        for (const Sizes& other : neighbours(best)) {
          const double gain = gain_of(other);
          if (gain <= most) continue;
          best = other;
          most = gain;
          moved = true;
        }
        if (most >= kLeastGain / 2) add(best);
      }
    }
  }

  const LadderProblem& problem_;
  std::vector<std::vector<int64_t>> capacities_;
  Sizes top_;
  std::vector<Sample> samples_;
  std::vector<Sizes> rungs_;
};

}  // namespace

Ladder choose_ladder(const LadderProblem& problem) { return LadderSearch(problem).run(); }

void add_lone_rungs(LadderProblem problem, Ladder& ladder) {
  if (problem.rows < 0) return;
  SizeRange& rows = problem.ranges[problem.rows];
  rows.high = rows.low;
  ladder.rungs = LadderSearch(problem).extend(ladder.rungs);
}

double combination_count(const LadderProblem& problem) {
  double count = 1;
  for (int dim = 0; dim < std::ssize(problem.ranges); ++dim) {
    const auto [low, high, step] = problem.ranges[dim];
    const int64_t sizes = (high - low) / step + 1;
    if (dim != problem.rows) count *= static_cast<double>(sizes);
  }
  return count;
}

Ladder choose_exact_rungs(const LadderProblem& problem) {
  const auto count = static_cast<int64_t>(combination_count(problem));
  Ladder all;
  for (int64_t number = 0; number < count; ++number) {
    LadderProblem one = problem;
    one.mask_share = 0;
    one.most_rungs = (problem.most_rungs - all.rungs.size()) / (count - number);
    int64_t rest = number;
    for (int dim = 0; dim < std::ssize(problem.ranges); ++dim) {
      if (dim == problem.rows) continue;
      auto& [low, high, step] = one.ranges[dim];
      const int64_t sizes = (high - low) / step + 1;
      low = high = low + rest % sizes * step;
      rest /= sizes;
    }
    const Ladder own = choose_ladder(one);
    all.rungs.insert(all.rungs.end(), own.rungs.begin(), own.rungs.end());
    all.waste += own.waste / static_cast<double>(count);
  }
  std::ranges::sort(all.rungs);
  return all;
}

}  // namespace ingot
