// Turns what was typed into typed options. Mistakes throw InputError.
#pragma once

#include "cli/commands/commands.h"
#include "cli/driver/options.h"
#include "passes/pipeline.h"

namespace ingot {

/// Reads the files that --const and --data name.
ModelOptions model_options(const ModelArguments& arguments);
/// Its two halves, for a command that goes on after a mistake in the state.
ModelOptions stateless_options(const ModelArguments& arguments);
void add_states(const ModelArguments& arguments, ModelOptions& options);

/// Looks for a GPU if the target is "auto".
PipelineOptions pipeline_options(const ModelArguments& arguments);

}  // namespace ingot
