// The compiled program.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <new>

#include "runtime/host/compare.h"
#include "runtime/host/executor.h"
#include "runtime/host/program/inputs.h"
#include "runtime/host/program/measure.h"
#include "runtime/host/program/options.h"
#include "runtime/host/program/summary.h"
#include "runtime/host/program/weights.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

struct OwnedExecutor {
  Executor* executor;
  ~OwnedExecutor() { delete executor; }
};

std::vector<Array> run_once(const Model& model, Executor& executor, const Inputs& inputs) {
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (model.inputs[i].frozen != nullptr) continue;
    memcpy(executor.input(i), inputs.arrays[i].bytes.data(), model.inputs[i].bytes);
  }
  if (const int fault = executor.run(); fault != 0) {
    if (!inputs.any_random) fail_on_fault(model, fault);
    print_notice(text("on random inputs, node '%s' met an index that is out of range",
                      faulty_node(model, fault)));
  }
  std::vector<Array> outputs = descriptions(model.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].bytes.assign(executor.output(i), model.outputs[i].bytes);
  }
  return outputs;
}

bool repeats_exactly(Executor& executor, const std::vector<Array>& first, int runs) {
  for (int run = 2; run <= runs; ++run) {
    executor.run();
    for (size_t i = 0; i < first.size(); ++i) {
      if (memcmp(executor.output(i), first[i].bytes.data(), first[i].bytes.size()) == 0) continue;
      Array changed = first[i];
      changed.bytes.assign(executor.output(i), changed.bytes.size());
      fprintf(stderr, "error: the bits of output '%s' changed in run %d: %s\n",
              printable(changed.name).c_str(), run,
              describe(compare(first[i], changed, {0, 0})).c_str());
      return false;
    }
  }
  return true;
}

bool meets_expectations(const std::vector<Array>& expected, const std::vector<Array>& outputs,
                        Tolerance tolerance, JsonWriter* json) {
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < outputs.size(); ++i) {
    comparisons.push_back(compare(expected[i], outputs[i], tolerance, model().precision));
  }
  if (json != nullptr) {
    write_comparisons(*json, comparisons);
  } else {
    print_comparisons(comparisons);
  }
  return all_passed(comparisons);
}

ExitStatus run_program(const Model& model, const Options& options, JsonWriter* json) {
  const char* weights = options.weights.empty()
                            ? map_weights(model.weight_bytes)
                            : map_weights(model.weight_bytes, options.weights.c_str());
  if (options.info) {
    report_info(model, json);
    return Success;
  }
  if (!options.server.address.empty()) {
    const OwnedExecutor owned{open_executor(model, weights)};
    serve(model, *owned.executor, options.server);
    return Success;
  }
  // Files come first: a mistake in one shows at once, and on any machine.
  const Inputs inputs = gather_inputs(model, options);
  const bool checking = !options.expect.empty();
  std::vector<Array> expected;
  if (checking) expected = read_expected(options.expect, descriptions(model.outputs));

  const OwnedExecutor owned{open_executor(model, weights)};
  Executor& executor = *owned.executor;
  const std::vector<Array> outputs = run_once(model, executor, inputs);
  if (!options.output.empty()) write_arrays(options.output, "output", outputs);
  if (json != nullptr) json->string("device", executor.device_name());
  const bool only_running =
      options.output.empty() && !checking && !options.bench && !options.profile;
  if (json != nullptr || only_running) report_outputs(outputs, json);

  const bool stable = repeats_exactly(executor, outputs, options.repeat);
  if (json != nullptr && options.repeat > 1) json->boolean("repeatable", stable);
  const bool right = !checking || meets_expectations(expected, outputs, options.tolerance, json);
  if (options.bench) report_latency(model, executor, json);
  if (options.profile) report_profile(model, executor, options.profile_seconds, json);
  return stable && right ? Success : OutputsDiffer;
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
      return Success;
    }
    JsonWriter json;
    const ExitStatus status = run_program(model(), options, options.json ? &json : nullptr);
    if (options.json) puts(json.finished().c_str());
    if (fflush(stdout) != 0) fail(MachineLacks, "cannot write to standard output");
    return status;
  } catch (const Failure& failure) {
    fprintf(stderr, "error: %s\n", printable(failure.message).c_str());
    return failure.status;
  } catch (const std::bad_alloc&) {
    fputs("error: out of memory\n", stderr);
    return MachineLacks;
  }
}
