// What a program that was compiled with --max-length does with a prompt.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/program/options.h"
#include "runtime/host/runner.h"
#include "runtime/sampling_rule.h"

namespace ingot::rt {

SamplingRule sampling_rule(const Model& model, const GenerationOptions& options);

struct PromptResult {
  Array output;  ///< With --generate, the new tokens; otherwise the last token's logits.
  /// Set if the cache filled before generation ended.
  std::string shortfall;
};

/// Prints the tokens as they come, or the timings that --bench and --profile ask for. Weak, since
/// only a decoder has it.
__attribute__((weak)) PromptResult run_prompt(const Model& model, const char* weights,
                                              const Options& options, JsonWriter* json);

}  // namespace ingot::rt
