// Runs the model on the command line's inputs, from the state that it asks for.
#pragma once

#include "runtime/host/program/inputs.h"
#include "runtime/host/runner.h"

namespace ingot::rt {

/// The names, types and shapes of what run_inputs() gives.
std::vector<Array> shown_outputs(const Model& model, const Inputs& inputs, bool as_sequence);

/// Starts from `saved`, or the first state if that is empty; a state among the inputs overrides
/// either. Leaves out internal state. `as_sequence` stacks the runs' outputs, but for the state's.
std::vector<Array> run_inputs(Runner& runner, const Inputs& inputs, const std::vector<Array>& saved,
                              bool as_sequence);

/// The stored results for those of `outputs` that have one. Only state may have none.
std::vector<Array> read_expectations(const Model& model, const std::string& path,
                                     std::vector<Array> outputs);

}  // namespace ingot::rt
