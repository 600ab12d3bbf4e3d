#include "cli/tuner/tuner.h"

#include <algorithm>
#include <format>

#include "cli/driver/log.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

/// A smaller gain over the best guess is taken for noise.
constexpr double LeastGain = 0.01;

/// From a problem and a candidate to the time a step, in each round that had the candidate.
using Samples = std::map<std::pair<std::string, std::string>, std::vector<double>>;

/// Round r has each problem's candidate r, or its best guess if it has no more.
std::vector<Choices> plan_rounds(const Problems& problems, size_t most_candidates) {
  size_t longest = 1;
  for (const auto& [problem, candidates] : problems) longest = std::max(longest, candidates.size());
  std::vector<Choices> rounds(std::min(longest, most_candidates));
  for (size_t r = 0; r < rounds.size(); ++r) {
    for (const auto& [problem, candidates] : problems) {
      rounds[r][problem] = candidates[r < candidates.size() ? r : 0];
    }
  }
  return rounds;
}

void report_failure(const std::string& what, const std::string& failure, const Choices& choices,
                    const Choices& untuned) {
  rt::print_notice(std::format("left out {}: {}", what, failure));
  for (const auto& [problem, choice] : choices) {
    if (choice != untuned.at(problem)) rt::print_notice("  it had " + problem + " -> " + choice);
  }
}

void record(const Problems& problems, size_t number, const std::vector<StepTime>& steps,
            Samples& samples, std::string& log) {
  struct Sum {
    int steps = 0;
    double us = 0, next_us = 0;
  };
  std::map<Samples::key_type, Sum> sums;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!problems.contains(steps[i].problem)) continue;
    Sum& sum = sums[{steps[i].problem, steps[i].choice}];
    ++sum.steps;
    sum.us += steps[i].us;
    sum.next_us += i + 1 < steps.size() ? steps[i + 1].us : 0;
  }
  for (const auto& [key, sum] : sums) {
    const std::vector<std::string>& candidates = problems.at(key.first);
    samples[key].push_back(sum.us / sum.steps);
    log += std::format("{}\t{}\t{}\t{}\t{:.3f}\t{:.3f}\t{}\n", key.first, key.second,
                       std::ranges::find(candidates, key.second) - candidates.begin(), sum.steps,
                       sum.us / sum.steps, sum.next_us / sum.steps, number);
  }
}

std::string fastest(const std::string& problem, const std::vector<std::string>& candidates,
                    const Samples& samples) {
  std::string best = candidates[0];
  double to_beat = 0;
  for (const std::string& candidate : candidates) {
    const auto found = samples.find({problem, candidate});
    if (found == samples.end()) continue;
    std::vector<double> times = found->second;
    std::ranges::sort(times);
    const double median = times[times.size() / 2];
    if (candidate == candidates[0]) {
      to_beat = median * (1 - LeastGain);
    } else if (median < to_beat) {
      best = candidate;
      to_beat = median;
    }
  }
  return best;
}

}  // namespace

TunerResult tune(const Problems& problems, size_t most_candidates, Trials& trials) {
  const std::vector<Choices> plan = plan_rounds(problems, most_candidates);
  TunerResult result{plan[0], "problem\tcandidate\trank\tsteps\tus\tnext_us\tround\n"};
  if (plan.size() == 1) return result;

  const std::vector<Round> rounds = trials.profile(plan);
  Samples samples;
  for (size_t r = 0; r < rounds.size(); ++r) {
    if (rounds[r].failure.empty()) {
      record(problems, r, rounds[r].steps, samples, result.log);
    } else {
      report_failure(std::format("round {}", r), rounds[r].failure, plan[r], plan[0]);
    }
  }
  Choices winners;
  for (const auto& [problem, candidates] : problems) {
    winners[problem] = fastest(problem, candidates, samples);
  }
  if (winners == plan[0]) {
    progress("no candidate beats the best guesses");
    return result;
  }

  // A kernel's time depends on its neighbours, so the winners may not win together.
  const Final times = trials.compare(winners);
  if (!times.failure.empty()) {
    report_failure("the winners", times.failure, winners, plan[0]);
    return result;
  }
  const bool faster = times.tuned_us < times.untuned_us;
  progress(std::format("untuned {:.1f} us, tuned {:.1f} us{}", times.untuned_us, times.tuned_us,
                       faster ? "" : "; keeping the best guesses"));
  if (faster) result.choices = winners;
  return result;
}

}  // namespace ingot
