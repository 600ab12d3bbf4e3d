// The part of `ingot check` that looks inside the model.
#pragma once

#include "cli/verdict.h"
#include "ir/graph.h"

namespace ingot {

/// One run of a program with one shape and no state. Names the first node that goes wrong.
Verdict check_one_run(const ModelArguments& arguments, rt::Tolerance tolerance);

/// The sample's output_N files. Empty if it has none.
std::vector<rt::Array> stored_outputs(const std::string& folder, const Graph& graph);
/// Throws the program's own message if it fails.
void run_compiled(const std::vector<std::string>& command);
/// What a program wrote with --output, in the type that it had.
rt::Array written_output(const std::string& folder, size_t index, const std::string& name,
                         DType dtype);

}  // namespace ingot
