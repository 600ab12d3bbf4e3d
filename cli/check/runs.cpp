// `ingot check` for a program with variants or state: each variant, a size between them, and
// several runs in a row.
#include <algorithm>

#include "cli/build/process.h"
#include "cli/check/check.h"
#include "cli/driver/arrays.h"
#include "cli/driver/log.h"
#include "cli/driver/variants.h"
#include "ir/interpreter/interpreter.h"
#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

constexpr size_t RunsWithState = 3;

/// One set of shapes, and the graph that the interpreter takes for them.
struct Case {
  std::vector<DimValue> dims;
  Graph graph;
};

Case imported_case(const ModelOptions& wanted, std::vector<DimValue> dims) {
  Graph graph = import_model(wanted.path, wanted.import_at(dims)).graph;
  return {std::move(dims), std::move(graph)};
}

Case sample_case(const ModelOptions& wanted) {
  std::vector<DimValue> fixed;
  for (const auto& [name, sizes] : wanted.dims) {
    if (sizes.size() == 1 && name != wanted.any_size) fixed.push_back({name, sizes[0]});
  }
  return imported_case(wanted, fixed);
}

/// Each variant, and the least size above 1 that takes padding or splitting.
std::vector<Case> random_cases(const ModelOptions& wanted, const ModelGraphs& model) {
  std::vector<Case> cases;
  cases.reserve(model.variants.size() + 1);
  for (const VariantGraph& variant : model.variants) cases.push_back({variant.dims, variant.graph});
  if (model.row_dimension.empty()) return cases;
  std::vector<DimValue> dims = model.variants[0].dims;
  int64_t& rows = std::ranges::find(dims, model.row_dimension, &DimValue::name)->size;
  for (rows = 2; std::ranges::count(cases, dims, &Case::dims) > 0;) ++rows;
  cases.push_back(imported_case(wanted, dims));
  return cases;
}

class CaseRunner {
 public:
  CaseRunner(const CheckOptions& check, ModelGraphs model)
      : wanted_(check.model),
        precision_(check.pipeline.precision),
        tolerance_(check.tolerance),
        states_(model.states),
        provenance_(model.provenance),
        folder_(scratch_.path()) {
    const Toolchain toolchain(check.pipeline.target);
    const Bundle bundle = compile_variants(std::move(model), check.pipeline);
    build_executable(bundle, provenance_, toolchain, folder_ + "/model");
    limits_.assign(bundle.variants[0].program.inputs.size(), 0);
    for (const Variant& variant : bundle.variants) {
      for (size_t i = 0; i < limits_.size(); ++i) {
        const int64_t limit = variant.program.inputs[i].index_limit;
        if (limits_[i] == 0 || (limit > 0 && limit < limits_[i])) limits_[i] = limit;
      }
    }
  }

  bool has_stored_outputs() const {
    return !wanted_.sample_folder.empty() &&
           !rt::numbered_file(wanted_.sample_folder, "output", 0).empty();
  }

  std::vector<rt::Comparison> check(const Case& shapes) {
    std::vector<rt::Comparison> all;
    std::map<std::string, Tensor> state;
    const size_t runs = states_.empty() || has_stored_outputs() ? 1 : RunsWithState;
    for (size_t run = 0; run < runs; ++run) {
      std::string label = wanted_.sample_folder.empty() ? to_string(shapes.dims) : "";
      if (runs > 1) label += rt::text("%srun %zu", label.empty() ? "" : ", ", run + 1);
      progress("checking " + (label.empty() ? "the sample" : label));
      for (rt::Comparison& comparison : check_run(shapes, run, state)) {
        if (!label.empty()) comparison.name += " (" + label + ")";
        all.push_back(std::move(comparison));
      }
    }
    return all;
  }

 private:
  /// An input's value in this run. Adds what the program must be told of it to `command`.
  Tensor input_for(const Graph& graph, size_t index, size_t run,
                   const std::map<std::string, Tensor>& state,
                   std::vector<std::string>& command) const {
    const std::string& name = graph.inputs[index].name;
    const Node& node = graph[graph.inputs[index].node];
    const auto pair = std::ranges::find(states_, name, &StatePair::input);
    const auto sampled = wanted_.import.sample.find(provenance_.input_file_numbers[index]);
    if (state.contains(name)) return state.at(name);
    if (sampled != wanted_.import.sample.end()) return sampled->second;
    if (pair != states_.end()) return pair->initial.value_or(Tensor::zeros(node.dtype, node.shape));
    rt::Array random =
        rt::random_array(node.dtype, node.shape, limits_[index], index + run * limits_.size());
    if (!wanted_.sample_folder.empty())
      return to_tensor(random);  // The program names the missing file.
    const std::string path = rt::text("%s/input_%zu.bin", folder_.c_str(), index);
    rt::StagedFiles files;
    files.write(path, random.bytes);
    files.commit();
    command.push_back("--input=" + name + "=" + path);
    return to_tensor(std::move(random));
  }

  std::vector<std::string> command_for(const Case& shapes, size_t run) const {
    std::vector<std::string> command{folder_ + "/model", "--output", folder_};
    if (!wanted_.sample_folder.empty()) command.push_back("--data=" + wanted_.sample_folder);
    for (const DimValue& dim : shapes.dims) command.push_back("--dim=" + to_string({dim}));
    if (!states_.empty()) command.push_back("--save-state=" + folder_ + "/state.npz");
    if (run > 0) command.push_back("--load-state=" + folder_ + "/state.npz");
    return command;
  }

  std::vector<rt::Comparison> check_run(const Case& shapes, size_t run,
                                        std::map<std::string, Tensor>& state) const {
    const Graph& graph = shapes.graph;
    std::vector<std::string> command = command_for(shapes, run);
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      if (!graph.inputs[i].frozen) inputs.push_back(input_for(graph, i, run, state, command));
    }
    run_compiled(command);

    std::vector<rt::Array> expected;
    if (has_stored_outputs()) {
      expected = stored_outputs(wanted_.sample_folder, graph);
    } else {
      const std::vector<Tensor> results = interpret(graph, inputs);
      for (size_t i = 0; i < results.size(); ++i) {
        expected.push_back(to_array(results[i], graph.outputs[i].name));
        const auto pair = std::ranges::find(states_, graph.outputs[i].name, &StatePair::output);
        if (pair != states_.end()) state[pair->input] = results[i];
      }
    }
    std::vector<rt::Comparison> comparisons;
    for (size_t i = 0; i < expected.size(); ++i) {
      const rt::Array actual =
          written_output(folder_, i, graph.outputs[i].name, graph[graph.outputs[i].node].dtype);
      rt::Comparison& result = comparisons.emplace_back(
          rt::compare(expected[i], actual, tolerance_, name_of(precision_)));
      if (!has_stored_outputs()) refuse_nan(actual, result);
    }
    return comparisons;
  }

  const ModelOptions& wanted_;
  Precision precision_;
  rt::Tolerance tolerance_;
  std::vector<StatePair> states_;
  Provenance provenance_;
  ScratchFolder scratch_;
  std::string folder_;
  std::vector<int64_t> limits_;  ///< For each input, what its random integers stay below.
};

/// Checks the shapes that failed again, as a program of their own with no state.
void diagnose_case(CheckOptions check, const Case& shapes, Verdict& verdict) {
  check.pipeline.dump = nullptr;
  adopt_diagnosis(check_one_run(check, shapes.dims),
                  "One run passes when these shapes are compiled alone and with no state. Rounding "
                  "that builds up in a state can do that; otherwise it is a bug in Ingot.",
                  verdict);
}

Verdict check_all_runs(const CheckOptions& check) {
  const ModelOptions& wanted = check.model;
  ModelGraphs model = import_graphs(wanted, check.pipeline);
  const std::vector<Case> cases =
      wanted.sample_folder.empty() ? random_cases(wanted, model) : std::vector{sample_case(wanted)};
  CaseRunner runner(check, std::move(model));
  Verdict verdict{wanted.path, runner.has_stored_outputs() ? wanted.sample_folder : "interpreter"};
  const Case* failed = nullptr;
  for (const Case& shapes : cases) {
    const std::vector<rt::Comparison> comparisons = runner.check(shapes);
    if (failed == nullptr && !rt::all_passed(comparisons)) failed = &shapes;
    verdict.comparisons.insert(verdict.comparisons.end(), comparisons.begin(), comparisons.end());
  }
  if (failed != nullptr) diagnose_case(check, *failed, verdict);
  return verdict;
}

}  // namespace

Verdict check_model(const CheckOptions& check) {
  if (check.model.is_decoder()) return check_decoder(check);
  if (check.model.is_plain()) return check_one_run(check, check.model.first_sizes());
  return check_all_runs(check);
}

}  // namespace ingot
