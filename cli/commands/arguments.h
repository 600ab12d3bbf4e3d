// Turns what was typed into typed options. Mistakes throw InputError.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/driver/options.h"
#include "passes/pipeline.h"

namespace ingot {

/// Each is NAME=1x3, NAME=1,3 or trtexec's NAME:1x3,NAME2:4.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments);

/// Each is NAME=N or NAME=N,N,...
std::vector<DimSizes> parse_dims(const std::vector<std::string>& arguments);

/// Reads the files that --const and --data name.
ModelOptions model_options(const ModelArguments& arguments);
/// Its two halves, for a command that goes on after a mistake in the state.
ModelOptions stateless_options(const ModelArguments& arguments);
void add_states(const ModelArguments& arguments, ModelOptions& options);

/// Looks for a GPU if the target is "auto".
PipelineOptions pipeline_options(const ModelArguments& arguments);

}  // namespace ingot
