// Builds the tuner's programs side by side, and runs them one at a time.
#pragma once

#include "cli/build/build.h"
#include "cli/build/process.h"
#include "cli/tuner/tuner.h"
#include "cli/tuner/weights.h"
#include "runtime/host/array.h"

namespace ingot {

class ProgramTrials final : public Trials {
 public:
  /// `graph` is optimized. `fixed` holds the choices for the problems that are not being tuned.
  ProgramTrials(const Graph& graph, PipelineOptions options, Choices fixed,
                const Provenance& provenance, const Toolchain& toolchain);

  std::vector<Round> profile(const std::vector<Choices>& rounds) override;
  Final compare(const Choices& winners) override;

 private:
  Program lowered(Choices choices);
  /// Compiles at most `units` translation units. Returns the steps, without their times.
  std::vector<StepTime> build(const std::string& name, const Choices& choices, size_t units);
  /// Returns what the program printed. The caller holds the GpuLock.
  std::string run(const std::string& name, std::vector<std::string> arguments) const;
  std::vector<rt::Array> take_outputs(const std::string& name) const;
  /// Why the outputs of the last run are wrong, or "".
  std::string check_outputs(const std::string& name) const;
  void time_steps(const std::string& name, std::vector<StepTime>& steps);

  const Graph& graph_;
  PipelineOptions options_;
  Choices fixed_;
  const Provenance& provenance_;
  const Toolchain& toolchain_;
  ScratchFolder folder_;
  WeightPool weights_;
  std::vector<rt::Array> reference_;
  size_t output_count_ = 0;
  double allowed_distance_ = 0;
  double run_limit_seconds_ = 600;
};

}  // namespace ingot
