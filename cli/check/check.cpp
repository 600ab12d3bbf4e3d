#include "cli/check/check.h"

#include <algorithm>
#include <cstdio>

#include "cli/build/build.h"
#include "cli/build/process.h"
#include "cli/check/diagnose.h"
#include "cli/check/ties.h"
#include "cli/driver/arrays.h"
#include "cli/driver/log.h"
#include "ir/error.h"
#include "ir/interpreter/interpreter.h"
#include "passes/rewrites/graph_passes.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

using Arrays = std::vector<rt::Array>;

/// The sample's inputs, or seeded random ones. Frozen inputs are left out.
Arrays choose_inputs(const Program& program, const Provenance& provenance,
                     const ImportOptions& options, const std::string& folder) {
  Arrays inputs;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Port& port = program.inputs[i];
    if (port.frozen) continue;
    const size_t number = provenance.input_file_numbers[i];
    if (folder.empty()) {
      inputs.push_back(rt::random_array(port.dtype, port.shape, port.index_limit, i));
      inputs.back().name = port.name;
    } else if (options.sample.contains(number)) {
      inputs.push_back(rt::conformed(to_array(options.sample.at(number), port.name),
                                     {port.name, port.dtype, port.shape}, folder));
    } else {
      throw InputError(rt::text("%s has no input_%zu.npy or input_%zu.pb, for input '%s'",
                                folder.c_str(), number, number, port.name.c_str()));
    }
  }
  return inputs;
}

}  // namespace

Arrays stored_outputs(const std::string& folder, const Graph& graph) {
  if (folder.empty() || rt::numbered_file(folder, "output", 0).empty()) return {};
  Arrays outputs;
  for (const GraphOutput& output : graph.outputs) {
    if (output.shape_of < 0)
      outputs.push_back({output.name, graph[output.node].dtype, graph[output.node].shape});
  }
  return rt::read_expected(folder, outputs);
}

void run_compiled(const std::vector<std::string>& command) {
  const ProcessResult result = run_process(command);
  if (result.status == 0) return;
  const std::string said = result.output.substr(0, result.output.find_last_not_of('\n') + 1);
  rt::fail(result.status == rt::BadInput ? rt::BadInput : rt::MachineLacks,
           "the compiled program ended with status %d\n%s", result.status, said.c_str());
}

rt::Array written_output(const std::string& folder, size_t index, const std::string& name,
                         DType dtype) {
  rt::Array output = rt::read_array(rt::numbered_file(folder, "output", index));
  output.name = name;
  return output.dtype == dtype ? output : rt::converted(output, dtype);
}

namespace {

bool has_nan(const rt::Array& array) { return rt::value_range(array).nans > 0; }

/// Runs graphs on one set of inputs, both ways.
struct Trial {
  PipelineOptions options;
  Provenance provenance;
  Toolchain toolchain;
  Arrays inputs;

  std::vector<Tensor> input_tensors() const {
    std::vector<Tensor> tensors(inputs.size());
    std::ranges::transform(inputs, tensors.begin(), to_tensor);
    return tensors;
  }

  Arrays interpreted(const Graph& graph) const {
    progress("running the reference interpreter");
    const std::vector<Tensor> results = interpret(graph, input_tensors());
    Arrays outputs(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      outputs[i] = to_array(results[i], graph.outputs[i].name);
    }
    return outputs;
  }

  Arrays compiled(const Program& program) const {
    const ScratchFolder scratch;
    const std::string folder = scratch.path();
    build_executable(program, provenance, toolchain, folder + "/model");
    std::vector<std::string> command{folder + "/model", "--output", folder};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string path = rt::text("%s/input_%zu.bin", folder.c_str(), i);
      rt::StagedFiles files;
      files.write(path, inputs[i].bytes);
      files.commit();
      command.push_back("--input=" + inputs[i].name + "=" + path);
    }
    progress("running the program");
    run_compiled(command);
    Arrays outputs;
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      const Port& port = program.outputs[i];
      outputs.push_back(written_output(folder, i, port.name, port.dtype));
    }
    return outputs;
  }

  std::vector<rt::Comparison> compared(const Graph& graph, const Arrays& expected,
                                       const Arrays& actual, rt::Tolerance tolerance) const {
    return compare_outputs(graph, input_tensors(), expected, actual, tolerance, options.precision);
  }

  /// `agrees` says whether the program's outputs are the interpreter's.
  Diagnosis diagnose(const Graph& graph, const Arrays& outputs, bool agrees,
                     rt::Tolerance tolerance) const {
    if (agrees && std::ranges::none_of(outputs, has_nan)) {
      return {"",
              "The program agrees with Ingot's reference interpreter. Either the stored outputs "
              "belong to other inputs or weights, or Ingot reads an operator differently."};
    }
    progress("looking for the first node that goes wrong");
    const Graph probed = with_node_results(graph);
    const Arrays reference = interpreted(probed);
    if (agrees) return first_nan(reference);
    Arrays results = compiled(compile_graph(probed, quiet_options()));
    Ties(probed, input_tensors(), tolerance, options.precision)
        .align(reference, results, Ties::Match::FirstOutputName);
    return first_wrong_node(reference, results, tolerance, options.precision, &probed);
  }

  PipelineOptions quiet_options() const {
    PipelineOptions quiet = options;
    quiet.dump = nullptr;
    return quiet;
  }

  /// Adds the flags that cure an overflow of float16 to the verdict, after trying them.
  void mend_overflow(const Graph& graph, const Arrays& expected, rt::Tolerance tolerance,
                     Verdict& verdict) const {
    progress("looking for values that float16 cannot hold");
    const NodeNames kept = nodes_to_keep(graph, options.keep_fp32, DType::F16);
    verdict.keep_fp32 = nodes_that_overflow(fold_constants(simplify(graph)), input_tensors(), kept);
    if (verdict.keep_fp32.empty()) return;
    PipelineOptions mended = quiet_options();
    std::string flags;
    for (const std::string& name : verdict.keep_fp32) {
      mended.keep_fp32.push_back(name);
      flags += " " + keep_flag(name);
    }
    const Arrays outputs = compiled(compile_graph(graph, mended));
    verdict.diagnosis +=
        rt::all_passed(compared(graph, expected, outputs, tolerance))
            ? "\nWith these options, every output passes:\n "
            : "\nThese options end the overflow, but some values stay out of tolerance; "
              "--precision tf32 or model may serve better:\n ";
    verdict.diagnosis += flags;
  }
};

/// `stored` is from the sample's folder. If it is empty, the interpreter is the reference.
Verdict judge(const ModelOptions& model, const Trial& trial, const Graph& graph,
              const Program& program, const Arrays& stored, rt::Tolerance tolerance) {
  const Arrays outputs = trial.compiled(program);
  Verdict verdict{model.path, stored.empty() ? "interpreter" : model.sample_folder};
  const Arrays expected = stored.empty() ? trial.interpreted(graph) : stored;
  verdict.comparisons = trial.compared(graph, expected, outputs, tolerance);
  bool agrees = rt::all_passed(verdict.comparisons);
  for (size_t i = 0; stored.empty() && i < outputs.size(); ++i)
    refuse_nan(outputs[i], verdict.comparisons[i]);
  if (!rt::all_passed(verdict.comparisons)) {
    if (!stored.empty()) {
      agrees = rt::all_passed(trial.compared(graph, trial.interpreted(graph), outputs, tolerance));
    }
    const Diagnosis diagnosis = trial.diagnose(graph, outputs, agrees, tolerance);
    verdict.first_wrong_node = diagnosis.node;
    verdict.diagnosis = diagnosis.text;
    if (!agrees && trial.options.precision == Precision::Fp16)
      trial.mend_overflow(graph, expected, tolerance, verdict);
  }
  return verdict;
}

}  // namespace

void refuse_nan(const rt::Array& actual, rt::Comparison& comparison) {
  if (comparison.passed() && has_nan(actual)) comparison.mismatch = "it holds NaN";
}

void adopt_diagnosis(const Verdict& alone, const std::string& if_it_passes, Verdict& verdict) {
  verdict.first_wrong_node = alone.first_wrong_node;
  verdict.keep_fp32 = alone.keep_fp32;
  verdict.diagnosis = rt::all_passed(alone.comparisons) ? if_it_passes : alone.diagnosis;
}

Verdict check_one_run(const CheckOptions& check, const std::vector<DimValue>& sizes) {
  const auto& [model, options, tolerance] = check;
  const ImportOptions importing = model.import_at(sizes);
  const ImportResult imported = read_model(model.path, importing);
  const Graph& graph = imported.graph;
  const Arrays stored = stored_outputs(model.sample_folder, graph);

  Trial trial{options, provenance_of(model.path, imported), Toolchain(options.target)};
  progress("optimizing " + counted(imported.onnx_nodes, "node") + " for " + options.target.name);
  const Program program = compile_graph(graph, options);
  trial.inputs = choose_inputs(program, trial.provenance, importing, model.sample_folder);
  return judge(model, trial, graph, program, stored, tolerance);
}

Verdict check_graph(const CheckOptions& check, const Graph& graph,
                    const std::vector<Tensor>& inputs) {
  const auto& [model, options, tolerance] = check;
  Trial trial{options, provenance_of(model.path, {}), Toolchain(options.target)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    trial.inputs.push_back(to_array(inputs[i], graph.inputs[i].name));
    trial.provenance.input_file_numbers.push_back(i);
  }
  return judge(model, trial, graph, compile_graph(graph, trial.quiet_options()), {}, tolerance);
}

}  // namespace ingot
