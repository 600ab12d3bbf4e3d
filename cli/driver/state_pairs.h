// What --state and --state-init ask for. Mistakes throw InputError.
#pragma once

#include "cli/commands/commands.h"
#include "ir/program/program.h"

namespace ingot {

/// Each flag is IN=OUT. A `*` in IN matches any text, and a `*` in OUT stands for that text.
std::vector<StatePair> pair_states(const std::vector<std::string>& flags,
                                   const std::vector<std::string>& input_names,
                                   const std::vector<std::string>& output_names);

/// The pairs among a graph's inputs and outputs, with their first values.
std::vector<StatePair> state_pairs(const ModelArguments& arguments, const Graph& graph);

}  // namespace ingot
