// What --state and --state-init ask for. Mistakes throw InputError.
#pragma once

#include "cli/commands/commands.h"
#include "cli/driver/options.h"

namespace ingot {

/// Each --state is IN=OUT. A `*` in IN matches any text, and a `*` in OUT stands for that text.
std::vector<StateOption> parse_states(const ModelArguments& arguments,
                                      const std::vector<std::string>& input_names,
                                      const std::vector<std::string>& output_names);

}  // namespace ingot
