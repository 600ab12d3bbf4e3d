// The part of `ingot check` that looks inside the model.
#pragma once

#include "cli/check/verdict.h"
#include "cli/driver/options.h"
#include "passes/pipeline.h"

namespace ingot {

struct CheckOptions {
  ModelOptions model;
  PipelineOptions pipeline;
  rt::Tolerance tolerance;
};

/// Compiles, runs and compares, in whichever of the ways below suits the options.
Verdict check_model(const CheckOptions& check);

/// One run of a program with these sizes and no state. Names the first node that goes wrong.
Verdict check_one_run(const CheckOptions& check, const std::vector<DimValue>& sizes);
/// The same for a graph that is imported already, against the interpreter.
Verdict check_graph(const CheckOptions& check, const Graph& graph,
                    const std::vector<Tensor>& inputs);
/// With --max-length: a prompt, and some tokens after it.
Verdict check_decoder(const CheckOptions& check);

/// Takes over the diagnosis of `alone`, a check of the run that failed as a program of its own.
void adopt_diagnosis(const Verdict& alone, const std::string& if_it_passes, Verdict& verdict);
/// Against the interpreter, so that a NaN fails: only a stored result can vouch for one.
void refuse_nan(const rt::Array& actual, rt::Comparison& comparison);

/// The sample's output_N files. Empty if it has none.
std::vector<rt::Array> stored_outputs(const std::string& folder, const Graph& graph);
/// Throws the program's own message if it fails.
void run_compiled(const std::vector<std::string>& command);
/// What a program wrote with --output, in the type that it had.
rt::Array written_output(const std::string& folder, size_t index, const std::string& name,
                         DType dtype);

}  // namespace ingot
