// Decides whether the program runs a prompt. Every program has this, to explain wrong options.
#pragma once

#include "runtime/host/program/options.h"
#include "runtime/model.h"

namespace ingot::rt {

/// Whether run_prompt() is what the options ask for. Fails on options that do not go together.
bool runs_prompt(const Model& model, const Options& options);

}  // namespace ingot::rt
