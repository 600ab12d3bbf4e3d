// What to tell a user whose model has dimensions that no flag fixes.
#pragma once

#include "cli/commands/commands.h"
#include "frontend/importer/dimensions.h"

namespace ingot {

/// The error's message, with a command line that works if one can be found: the words that were
/// typed, then ranges or sizes at which the model has just been imported.
std::string advice_on(const OpenDimensions& error, const ModelArguments& arguments);

}  // namespace ingot
