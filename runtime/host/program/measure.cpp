#include "runtime/host/program/measure.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace ingot::rt {
namespace {

constexpr int Batches = 15;
constexpr double BatchUs = 20e3, SamplingUs = 0.5e6;
constexpr int LeastProfileRounds = 3, MostProfileRounds = 7;
/// Only prefixes show steps as they overlap, so they are worth this long whatever was asked for.
constexpr double LongestPrefixesUs = 4e6;
constexpr size_t MostPrefixGraphs = 400;

double quantile(std::vector<double> samples, double fraction) {
  qsort(samples.data(), samples.size(), sizeof(double), [](const void* left, const void* right) {
    const double difference =
        *static_cast<const double*>(left) - *static_cast<const double*>(right);
    return static_cast<int>(difference > 0) - static_cast<int>(difference < 0);
  });
  return samples[static_cast<size_t>(fraction * static_cast<double>(samples.size()))];
}

/// How many runs fit in `budget_us`, within bounds.
int runs_within(double budget_us, double run_us, int least, int most) {
  if (run_us * most <= budget_us) return most;
  return run_us * least >= budget_us ? least : static_cast<int>(budget_us / run_us);
}

/// Warms up, and returns a first estimate of one run.
double estimate_run(Executor& executor, size_t steps) {
  const int replays = runs_within(BatchUs, executor.time_replays(steps, 1), 1, 5);
  return executor.time_replays(steps, replays);
}

/// What each step adds to a replay of the steps before it. Each round visits every prefix, so that
/// a drifting clock rate touches all alike.
std::vector<double> time_by_prefixes(Executor& executor, size_t steps, int rounds, int replays) {
  std::vector<std::vector<double>> samples(steps);
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < steps; ++i) samples[i].push_back(executor.time_replays(i + 1, replays));
  }
  std::vector<double> times;
  double reached = 0;
  for (const std::vector<double>& prefix : samples) {
    const double end = quantile(prefix, 0.5);
    times.push_back(end > reached ? end - reached : 0);
    reached += times.back();
  }
  return times;
}

std::vector<double> time_one_by_one(Executor& executor, size_t steps, int rounds) {
  std::vector<std::vector<double>> samples(steps);
  std::vector<double> times(steps);
  for (int round = 0; round < rounds; ++round) {
    executor.time_steps(times.data());
    for (size_t i = 0; i < steps; ++i) samples[i].push_back(times[i]);
  }
  for (size_t i = 0; i < steps; ++i) times[i] = quantile(samples[i], 0.5);
  return times;
}

double rounded(double value) { return __builtin_round(value * 1e3) / 1e3; }

}  // namespace

void report_latency(const Model& model, Executor& executor, JsonWriter* json) {
  const size_t steps = model.steps.size();
  const double estimate = estimate_run(executor, steps);
  const int replays = runs_within(BatchUs, estimate, estimate < BatchUs ? 3 : 1, 100000);
  std::vector<double> batches(Batches);
  for (double& time : batches) time = executor.time_replays(steps, replays);

  const double median = quantile(batches, 0.5);
  std::vector<double> singles(runs_within(SamplingUs, median, 5, 1000));
  for (double& time : singles) time = executor.time_replays(steps, 1);
  std::vector<double> whole(runs_within(SamplingUs / 2, median, 3, 200));
  for (double& time : whole) {
    const double start = now_us();
    executor.run();
    time = now_us() - start;
  }

  const double p99 = quantile(singles, 0.99);
  const double end_to_end = quantile(whole, 0.5);
  if (json != nullptr) {
    json->number("median_us", rounded(median));
    json->number("p99_us", rounded(p99));
    json->number("kernels", static_cast<double>(executor.launch_count()));
    json->number("end_to_end_us", rounded(end_to_end));
  } else {
    printf("device      %s\nkernels     %zu\n", executor.device_name(), executor.launch_count());
    printf("median      %.1f us\np99         %.1f us\n", median, p99);
    printf("end to end  %.1f us, with copies\n", end_to_end);
  }
}

void report_profile(const Model& model, Executor& executor, double seconds, JsonWriter* json) {
  const size_t steps = model.steps.size();
  const double estimate = estimate_run(executor, steps);
  const double budget_us = seconds * 1e6;
  const double all_prefixes_us = estimate * static_cast<double>(steps + 1) / 2;
  // Each timing also makes one untimed replay.
  const int rounds =
      runs_within(budget_us, 2 * all_prefixes_us, LeastProfileRounds, MostProfileRounds);
  const int replays = runs_within(budget_us, rounds * all_prefixes_us, 2, 300) - 1;
  const bool by_prefixes =
      executor.overlaps_steps() && steps <= MostPrefixGraphs &&
      LeastProfileRounds * 2 * all_prefixes_us <= __builtin_fmax(budget_us, LongestPrefixesUs);
  const std::vector<double> times =
      by_prefixes ? time_by_prefixes(executor, steps, rounds, replays)
                  : time_one_by_one(executor, steps, runs_within(budget_us / 4, estimate, 3, 51));
  double total = 0;
  for (const double time : times) total += time;

  if (json != nullptr) {
    json->string("profile_method", by_prefixes ? "prefixes" : "each step");
    json->number("profile_total_us", rounded(total));
    json->open("profile", '[');
  } else {
    printf("%4s %10s %6s %10s %8s %8s %6s  %-32s %s\n", "step", "us", "%", "bytes", "GB/s",
           "TFLOP/s", "% roof", "kernel", "ONNX nodes");
  }
  for (size_t i = 0; i < steps; ++i) {
    const StepInfo& step = model.steps[i];
    const double gigabytes = times[i] > 0 ? step.bytes / times[i] / 1e3 : 0;
    const double teraflops = times[i] > 0 ? step.operations / times[i] / 1e6 : 0;
    const double roofline = times[i] > 0 ? executor.roofline_us(step) / times[i] : 0;
    if (json == nullptr) {
      printf("%4zu %10.2f %6.1f %10s %8.1f %8.2f %6s  %-32s %s\n", i, times[i],
             total > 0 ? 100 * times[i] / total : 0, size_text(step.bytes).c_str(), gigabytes,
             teraflops, roofline > 0 ? text("%.0f", 100 * roofline).c_str() : "-", step.kernel,
             printable(step.nodes).c_str());
      continue;
    }
    json->open(nullptr, '{');
    json->string("kernel", step.kernel);
    json->number("us", rounded(times[i]));
    json->number("bytes", step.bytes);
    json->number("operations", step.operations);
    json->number("gb_per_s", rounded(gigabytes));
    json->number("tflop_per_s", rounded(teraflops));
    if (roofline > 0) json->number("roofline_share", rounded(roofline));
    json->string("nodes", step.nodes);
    json->close();
  }
  if (json != nullptr) {
    json->close();
  } else {
    printf(" all %10.2f%s\n", total,
           executor.overlaps_steps() && !by_prefixes ? "  (timed apart, with no overlap)" : "");
  }
}

}  // namespace ingot::rt
