// The compiled program.
#include <csignal>
#include <cstdio>
#include <new>

#include "runtime/host/compare.h"
#include "runtime/host/file_roles.h"
#include "runtime/host/files.h"
#include "runtime/host/program/generate.h"
#include "runtime/host/program/inputs.h"
#include "runtime/host/program/measure.h"
#include "runtime/host/program/options.h"
#include "runtime/host/program/prompt_mode.h"
#include "runtime/host/program/run.h"
#include "runtime/host/program/saved_state.h"
#include "runtime/host/program/summary.h"
#include "runtime/host/program/weights.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

bool same_bits(const std::vector<Array>& first, const std::vector<Array>& again, int run) {
  for (size_t i = 0; i < first.size(); ++i) {
    if (again[i].bytes == first[i].bytes) continue;
    fprintf(stderr, "error: the bits of output '%s' changed in run %d: %s\n",
            printable(first[i].name).c_str(), run,
            describe(compare(first[i], again[i], {0, 0})).c_str());
    return false;
  }
  return true;
}

/// `expected` follows the order of `outputs`, but may skip some.
bool meets_expectations(const std::vector<Array>& expected, const std::vector<Array>& outputs,
                        Tolerance tolerance, JsonWriter* json) {
  std::vector<Comparison> comparisons;
  for (const Array& output : outputs) {
    const size_t next = comparisons.size();
    if (next == expected.size() || expected[next].name != output.name) continue;
    comparisons.push_back(compare(expected[next], output, tolerance, model().precision));
  }
  if (json != nullptr) {
    write_comparisons(*json, comparisons);
  } else {
    print_comparisons(comparisons);
  }
  return all_passed(comparisons);
}

void measure(Runner& runner, const Inputs& inputs, const Options& options, JsonWriter* json) {
  const Model& model = runner.model();
  if (options.profile) {
    size_t last = 0;
    for_each_piece(model, inputs.plan, [&](size_t variant, int64_t, int64_t) { last = variant; });
    if (!has_one_shape(model)) {
      print_notice("profiling the variant " + dims_text(model, plan_of(model, last)));
    }
    report_profile(runner, last, options.profile_seconds, json);
  }
  const bool unchosen = options.inputs.empty() && options.data.empty() && options.dim_names.empty();
  if (options.bench && unchosen && model.variants.size() > 1) {
    report_latencies(runner, options.bench_seconds, json);
  } else if (options.bench) {
    report_latency(runner, inputs, options.bench_seconds, json);
  }
}

void reserve_results(const Options& options, size_t outputs) {
  if (!options.output.empty()) reserve_arrays("--output", options.output, "output", outputs);
  if (!options.save_state.empty()) reserve_archive("--save-state", options.save_state);
  // Even beside output_N.pb, an output_N.npy would take its part in the next comparison.
  if (!options.output.empty() && !options.expect.empty() &&
      same_place(options.output, options.expect)) {
    fail(BadInput, "--output would overwrite what --expect reads; give another name");
  }
}

ExitStatus run_files(const Model& model, const char* weights, const Options& options,
                     JsonWriter* json) {
  // Files come first: a mistake in one shows at once, and on any machine.
  const Inputs inputs = gather_inputs(model, options);
  const bool checking = !options.expect.empty();
  std::vector<Array> expected, saved;
  if (checking) {
    expected =
        read_expectations(model, options.expect, shown_outputs(model, inputs, options.sequence));
  }
  if (!options.load_state.empty()) saved = load_state(model, options.load_state);
  reserve_results(options, shown_outputs(model, inputs, options.sequence).size());

  Runner runner(model, weights);
  const auto run_from_start = [&] {
    runner.seed(options.generation.seed);
    return run_inputs(runner, inputs, saved, options.sequence);
  };
  const std::vector<Array> outputs = run_from_start();
  if (!options.output.empty()) write_arrays(options.output, "output", outputs);
  if (!options.save_state.empty()) save_state(runner, options.save_state);
  if (json != nullptr) json->string("device", runner.executor().device_name());
  if (json != nullptr && !has_one_shape(model)) write_dims(*json, model, inputs.plan);
  const bool only_running =
      options.output.empty() && !checking && !options.bench && !options.profile;
  if (json != nullptr || only_running) report_outputs(outputs, json);

  bool stable = true;
  for (int run = 2; run <= options.repeat && stable; ++run) {
    stable = same_bits(outputs, run_from_start(), run);
  }
  if (json != nullptr && options.repeat > 1) json->boolean("repeatable", stable);
  const bool right = !checking || meets_expectations(expected, outputs, options.tolerance, json);
  measure(runner, inputs, options, json);
  return stable && right ? Success : OutputsDiffer;
}

ExitStatus run_decoder(const Model& model, const char* weights, const Options& options,
                       JsonWriter* json) {
  reserve_results(options, 1);
  const PromptResult result = run_prompt(model, weights, options, json);
  if (!result.shortfall.empty()) {
    fprintf(stderr, "error: %s\n", result.shortfall.c_str());
    return BadInput;
  }
  const std::vector<Array> outputs{result.output};
  if (!options.output.empty()) write_arrays(options.output, "output", outputs);
  if (!options.expect.empty()) {
    const std::vector<Array> expected = read_expectations(model, options.expect, outputs);
    return meets_expectations(expected, outputs, options.tolerance, json) ? Success : OutputsDiffer;
  }
  const bool only_logits = options.generation.count == 0 && !options.bench && !options.profile;
  if (only_logits && (json != nullptr || options.output.empty())) report_outputs(outputs, json);
  return Success;
}

ExitStatus run_program(const Model& model, const Options& options, JsonWriter* json) {
  const char* weights = options.weights.empty()
                            ? map_weights(model.weight_bytes)
                            : map_weights(model.weight_bytes, options.weights.c_str());
  if (options.verify) {
    verify_weights(model, weights);
    if (json != nullptr) json->boolean("verified", true);
    if (json == nullptr && options.only_verify) puts("the weights match their hash");
    if (options.only_verify) return Success;
  }
  if (options.info) {
    report_info(model, json);
    return Success;
  }
  if (model.states.size() == 0 && !(options.load_state + options.save_state).empty()) {
    fail(BadInput, "this program has no state; compile it with --state IN=OUT");
  }
  if (!options.load_state.empty() && !options.save_state.empty() &&
      same_place(options.load_state, options.save_state)) {
    allow_update(options.save_state);
  }
  if (options.audio.is_given()) {
    run_audio(weights, options, json);
    return Success;
  }
  if (!options.texts.empty() && run_texts(weights, options, json)) return Success;
  if (options.chat && options.texts.empty()) {
    hold_conversation(weights, options);
    return Success;
  }
  if (runs_prompt(model, options)) return run_decoder(model, weights, options, json);
  if (options.server.address.empty()) return run_files(model, weights, options, json);
  serve(model, weights, options.generation.seed, options.server);
  return Success;
}

}  // namespace
}  // namespace ingot::rt

int main(int count, char** arguments) {
  using namespace ingot::rt;
  signal(SIGXFSZ, SIG_IGN);  // A file size limit then fails the write, as a full disk does.
  try {
    const Options options = parse_options(count, arguments);
    if (options.help) {
      print_help(arguments[0]);
      finish_standard_output();
      return Success;
    }
    JsonWriter json;
    const ExitStatus status = run_program(model(), options, options.json ? &json : nullptr);
    if (options.json) puts(json.finished().c_str());
    finish_standard_output();
    return status;
  } catch (const Failure& failure) {
    fprintf(stderr, "error: %s\n", printable(failure.message).c_str());
    return failure.status;
  } catch (const std::bad_alloc&) {
    fputs("error: out of memory\n", stderr);
    return MachineLacks;
  }
}
