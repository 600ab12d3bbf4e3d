#include "cli/tuner/command.h"

#include <algorithm>
#include <format>

#include "cli/driver/gpu.h"
#include "cli/driver/log.h"
#include "cli/tuner/lock.h"
#include "cli/tuner/trials.h"
#include "ir/error.h"

namespace ingot {
namespace {

Tuning read_tuning(const std::string& path, const Target& target) {
  Tuning tuning = parse_tuning(rt::read_file(path), path);
  if (tuning.target != target.name) {
    throw InputError(
        std::format("{0} was tuned for {1}, not {2}; give --target {1}, or another file", path,
                    tuning.target, target.name));
  }
  return tuning;
}

/// The problems that reach the finished program. `usable` gets the stored choices that fit theirs.
Problems open_problems(const Graph& graph, PipelineOptions options, const Choices& stored,
                       Choices& usable) {
  Problems seen;
  options.dump = nullptr;
  options.pick = [&](const std::string& problem, const std::vector<TemplateChoice>& candidates) {
    if (const auto [entry, is_new] = seen.try_emplace(problem); is_new) {
      for (const TemplateChoice& choice : candidates) entry->second.push_back(to_string(choice));
    }
    return size_t{0};
  };
  const Program program = lower_graph(graph, options);
  Problems open;
  for (const Step& step : program.steps) {
    const auto problem = seen.find(step.choice.problem);
    if (problem == seen.end()) continue;
    const auto choice = stored.find(problem->first);
    if (choice != stored.end() && std::ranges::count(problem->second, choice->second) > 0) {
      usable.insert(*choice);
    } else {
      open.insert(*problem);
    }
  }
  return open;
}

void write_files(const TuningOptions& wanted, const Target& target, const TunerResult& result) {
  const GpuLock lock;  // Another tuner may be adding to the same file.
  rt::StagedFiles files;
  const bool exists = rt::path_exists(wanted.file);
  if (!wanted.file.empty() && !(exists && result.choices.empty())) {
    Tuning tuning =
        exists ? read_tuning(wanted.file, target) : Tuning{target.name, target.multiprocessors};
    for (const auto& [problem, choice] : result.choices) tuning.choices[problem] = choice;
    files.write(wanted.file, to_text(tuning));
  }
  if (!wanted.log.empty()) files.write(wanted.log, result.log);
  files.commit();
}

}  // namespace

Choices prepare_tuning(const TuningOptions& wanted, Target& target) {
  if (wanted.tune && !has_gpu_for(target)) {
    throw MachineError(std::format(
        "--tune needs {} GPU in this machine; tune on one that has it, and bring the file here "
        "with --tuning FILE",
        target.is_gpu() ? "an " + target.name : "a"));
  }
  if (wanted.file.empty() || (wanted.tune && !rt::path_exists(wanted.file))) return {};
  Tuning tuning = read_tuning(wanted.file, target);
  target.multiprocessors = tuning.multiprocessors;
  return std::move(tuning.choices);
}

Choices tune_graph(const TuningOptions& wanted, const Graph& graph, const PipelineOptions& options,
                   const Provenance& provenance, Choices stored, std::string& log) {
  Choices usable;
  const Problems problems = open_problems(graph, options, stored, usable);
  progress(std::format("tuning {}; {} already tuned", counted(problems.size(), "problem"),
                       usable.size()));
  const Toolchain toolchain(options.target);
  ProgramTrials trials(graph, options, usable, provenance, toolchain);
  TunerResult result = tune(problems, wanted.candidates, trials);
  log += log.empty() ? result.log : result.log.substr(result.log.find('\n') + 1);
  result.log = log;
  write_files(wanted, options.target, result);
  result.choices.merge(stored);
  return result.choices;
}

}  // namespace ingot
