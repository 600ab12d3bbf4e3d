#include "runtime/host/program/measure.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime/host/program/summary.h"

namespace ingot::rt {
namespace {

constexpr int Batches = 15;
/// For each second of measuring.
constexpr double BatchUs = 20e3, SamplingUs = 0.5e6;
constexpr double VariantsInFull = 32;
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

/// The launches that are timed as one: a whole plan, or the first steps of one variant.
struct Replay {
  Runner& runner;
  Plan plan;
  size_t steps = SIZE_MAX;

  void launch() const {
    for_each_piece(runner.model(), plan, [&](size_t variant, int64_t, int64_t rows) {
      runner.replay(variant, rows, steps);
    });
  }

  /// Microseconds for each of `count` back-to-back runs on what the arena holds.
  double time(int count) const {
    Executor& executor = runner.executor();
    // Keeps a GPU busy while the timed runs are queued, and fills its caches.
    if (executor.overlaps_steps()) launch();
    executor.mark(0);
    for (int i = 0; i < count; ++i) launch();
    executor.mark(1);
    return executor.microseconds_between_marks(0, 1) / count;
  }

  /// Warms up, and returns a first estimate of one run.
  double estimate() const { return time(runs_within(BatchUs, time(1), 1, 5)); }
};

/// What each step adds to a replay of the steps before it. Each round visits every prefix, so that
/// a drifting clock rate touches all alike.
std::vector<double> time_by_prefixes(Replay replay, size_t steps, int rounds, int replays) {
  std::vector<std::vector<double>> samples(steps);
  for (int round = 0; round < rounds; ++round) {
    for (replay.steps = 1; replay.steps <= steps; ++replay.steps) {
      samples[replay.steps - 1].push_back(replay.time(replays));
    }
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

std::vector<double> time_one_by_one(Executor& executor, size_t variant, size_t steps, int rounds) {
  std::vector<std::vector<double>> samples(steps);
  std::vector<double> times(steps);
  for (int round = 0; round < rounds; ++round) {
    executor.time_steps(variant, times.data());
    for (size_t i = 0; i < steps; ++i) samples[i].push_back(times[i]);
  }
  for (size_t i = 0; i < steps; ++i) times[i] = quantile(samples[i], 0.5);
  return times;
}

double rounded(double value) { return __builtin_round(value * 1e3) / 1e3; }

/// Copies of a run's tensors in the memory that the target reaches fastest.
class StagedRun {
 public:
  StagedRun(Runner& runner, const Inputs& inputs) : runner_(runner), plan_(inputs.plan) {
    const Variant& variant = runner.model().variants[plan_.variant];
    for (size_t i = 0; i < variant.inputs.size(); ++i) {
      char* place = place_for(variant.inputs[i]);
      const size_t bytes = planned_bytes(runner.model(), plan_, variant.inputs[i]);
      inputs_.push_back(place == nullptr ? place
                                         : memcpy(place, inputs.arrays[i].bytes.data(), bytes));
    }
    for (const TensorInfo& info : variant.outputs) outputs_.push_back(place_for(info));
  }

  double time() const {
    const double start = now_us();
    runner_.enqueue(plan_, inputs_.data(), outputs_.data());
    runner_.wait();
    return now_us() - start;
  }

 private:
  char* place_for(const TensorInfo& info) const {
    if (!is_given_each_run(info)) return nullptr;
    return runner_.executor().host_memory(planned_bytes(runner_.model(), plan_, info));
  }

  Runner& runner_;
  Plan plan_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

struct Latency {
  double median = 0, p99 = 0, end_to_end = 0;
  size_t kernels = 0;

  void write(JsonWriter& json) const {
    json.number("median_us", rounded(median));
    json.number("p99_us", rounded(p99));
    json.number("kernels", static_cast<double>(kernels));
    json.number("end_to_end_us", rounded(end_to_end));
  }
};

Latency measure_latency(Runner& runner, const Inputs& inputs, double seconds) {
  const StagedRun staged(runner, inputs);
  staged.time();  // Leaves the inputs in the arena.
  const Replay replay{runner, inputs.plan};
  const double estimate = replay.estimate();
  const double batch_us = seconds * BatchUs, sampling_us = seconds * SamplingUs;
  const int replays = runs_within(batch_us, estimate, estimate < batch_us ? 3 : 1, 100000);
  std::vector<double> batches(Batches);
  for (double& time : batches) time = replay.time(replays);

  const double median = quantile(batches, 0.5);
  std::vector<double> singles(runs_within(sampling_us, median, 5, 1000));
  for (double& time : singles) time = replay.time(1);
  std::vector<double> whole(runs_within(sampling_us / 2, median, 3, 200));
  for (double& time : whole) time = staged.time();

  Latency latency{median, quantile(singles, 0.99), quantile(whole, 0.5)};
  for_each_piece(runner.model(), inputs.plan, [&](size_t variant, int64_t, int64_t) {
    latency.kernels += runner.executor().prepare(variant);
  });
  return latency;
}

/// Which variants a plan runs, and how often.
void write_pieces(JsonWriter& json, const Model& model, const Plan& plan) {
  std::vector<size_t> runs(model.variants.size());
  for_each_piece(model, plan, [&](size_t variant, int64_t, int64_t) { ++runs[variant]; });
  json.open("pieces", '[');
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i] == 0) continue;
    json.open(nullptr, '{');
    write_dims(json, model, plan_of(model, i));
    json.number("runs", static_cast<double>(runs[i]));
    json.close();
  }
  json.close();
}

}  // namespace

void report_latency(Runner& runner, const Inputs& inputs, double seconds, JsonWriter* json) {
  const Latency latency = measure_latency(runner, inputs, seconds);
  if (json != nullptr) {
    latency.write(*json);
    if (!has_one_shape(runner.model())) write_pieces(*json, runner.model(), inputs.plan);
    return;
  }
  printf("device      %s\n", runner.executor().device_name());
  if (!has_one_shape(runner.model())) {
    printf("shapes      %s\n", printable(dims_text(runner.model(), inputs.plan)).c_str());
  }
  printf("kernels     %zu\n", latency.kernels);
  printf("median      %.1f us\np99         %.1f us\n", latency.median, latency.p99);
  printf("end to end  %.1f us, with copies\n", latency.end_to_end);
}

void report_latencies(Runner& runner, double seconds, JsonWriter* json) {
  const Model& model = runner.model();
  seconds *= __builtin_fmin(VariantsInFull / static_cast<double>(model.variants.size()), 1);
  if (json == nullptr) {
    printf("device      %s\n%8s %12s %12s %14s  variant\n", runner.executor().device_name(),
           "kernels", "median us", "p99 us", "end to end us");
  }
  for (size_t i = 0; i < model.variants.size(); ++i) {
    const Plan plan = plan_of(model, i);
    const Latency latency = measure_latency(runner, random_inputs(model, plan), seconds);
    if (json == nullptr) {
      printf("%8zu %12.1f %12.1f %14.1f  %s\n", latency.kernels, latency.median, latency.p99,
             latency.end_to_end, printable(dims_text(model, plan)).c_str());
      continue;
    }
    if (i == 0) {
      latency.write(*json);
      json->open("variants", '[');
    }
    json->open(nullptr, '{');
    write_dims(*json, model, plan);
    latency.write(*json);
    json->close();
  }
  if (json != nullptr) json->close();
}

void report_profile(Runner& runner, size_t variant, double seconds, JsonWriter* json) {
  Executor& executor = runner.executor();
  const List<StepInfo> infos = runner.model().variants[variant].steps;
  const size_t steps = infos.size();
  const Replay replay{runner, plan_of(runner.model(), variant)};
  const double estimate = replay.estimate();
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
      by_prefixes
          ? time_by_prefixes(replay, steps, rounds, replays)
          : time_one_by_one(executor, variant, steps, runs_within(budget_us / 4, estimate, 3, 51));
  double total = 0;
  for (const double time : times) total += time;

  if (json != nullptr) {
    json->string("profile_method", by_prefixes ? "prefixes" : "each step");
    json->number("profile_variant", static_cast<double>(variant));
    json->number("profile_total_us", rounded(total));
    json->open("profile", '[');
  } else {
    printf("%4s %10s %6s %10s %8s %8s %6s  %-32s %s\n", "step", "us", "%", "bytes", "GB/s",
           "TFLOP/s", "% roof", "kernel", "ONNX nodes");
  }
  for (size_t i = 0; i < steps; ++i) {
    const StepInfo& step = infos[i];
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
