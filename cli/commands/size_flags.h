// What --dim, --shape and trtexec's shape flags ask for. Mistakes throw InputError.
#pragma once

#include <functional>

#include "cli/commands/commands.h"
#include "cli/driver/options.h"

namespace ingot {

/// Reads the model, the first time that it is called. Few flags need that.
using ModelReader = std::function<const ModelInfo&()>;

/// Sets the options' dimensions and their inputs' shapes.
void add_sizes(const SizeArguments& arguments, const ModelReader& model, ModelOptions& options);

}  // namespace ingot
