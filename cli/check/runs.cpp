// `ingot check` for a program with variants or state: each variant, a size between them, and
// several runs in a row.
#include <algorithm>

#include "cli/build/process.h"
#include "cli/check/check.h"
#include "cli/commands/arguments.h"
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

std::vector<std::string> flags_for(const std::vector<DimValue>& dims) {
  std::vector<std::string> flags;
  flags.reserve(dims.size());
  for (const DimValue& dim : dims) flags.push_back(to_string({dim}));
  return flags;
}

Case imported_case(ModelArguments arguments, std::vector<DimValue> dims) {
  arguments.dims = flags_for(dims);
  return {std::move(dims), import_model(arguments.path, import_options(arguments)).graph};
}

Case sample_case(const ModelArguments& arguments) {
  std::vector<DimValue> fixed;
  for (const auto& [name, sizes] : parse_dims(arguments.dims)) {
    if (sizes.size() == 1 && name != arguments.any_size) fixed.push_back({name, sizes[0]});
  }
  return imported_case(arguments, fixed);
}

/// Each variant, and the least size above 1 that takes padding or splitting.
std::vector<Case> random_cases(const ModelArguments& arguments, const ModelGraphs& model) {
  std::vector<Case> cases;
  cases.reserve(model.variants.size() + 1);
  for (const VariantGraph& variant : model.variants) cases.push_back({variant.dims, variant.graph});
  if (model.row_dimension.empty()) return cases;
  std::vector<DimValue> dims = model.variants[0].dims;
  int64_t& rows = std::ranges::find(dims, model.row_dimension, &DimValue::name)->size;
  for (rows = 2; std::ranges::count(cases, dims, &Case::dims) > 0;) ++rows;
  cases.push_back(imported_case(arguments, dims));
  return cases;
}

class CaseRunner {
 public:
  CaseRunner(const ModelArguments& arguments, ModelGraphs model, rt::Tolerance tolerance)
      : arguments_(arguments),
        tolerance_(tolerance),
        states_(model.states),
        provenance_(model.provenance),
        sample_(import_options(arguments).sample),
        folder_(scratch_.path()) {
    const PipelineOptions options = pipeline_options(arguments);
    const Toolchain toolchain(options.target);
    const Bundle bundle = compile_variants(std::move(model), options);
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
    return !arguments_.data.empty() && !rt::numbered_file(arguments_.data, "output", 0).empty();
  }

  std::vector<rt::Comparison> check(const Case& shapes) {
    std::vector<rt::Comparison> all;
    std::map<std::string, Tensor> state;
    const size_t runs = states_.empty() || has_stored_outputs() ? 1 : RunsWithState;
    for (size_t run = 0; run < runs; ++run) {
      std::string label = arguments_.data.empty() ? to_string(shapes.dims) : "";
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
    const auto sampled = sample_.find(provenance_.input_file_numbers[index]);
    if (state.contains(name)) return state.at(name);
    if (sampled != sample_.end()) return sampled->second;
    if (pair != states_.end()) return pair->initial.value_or(Tensor::zeros(node.dtype, node.shape));
    rt::Array random =
        rt::random_array(node.dtype, node.shape, limits_[index], index + run * limits_.size());
    if (!arguments_.data.empty()) return to_tensor(random);  // The program names the missing file.
    const std::string path = rt::text("%s/input_%zu.bin", folder_.c_str(), index);
    rt::StagedFiles files;
    files.write(path, random.bytes);
    files.commit();
    command.push_back("--input=" + name + "=" + path);
    return to_tensor(std::move(random));
  }

  std::vector<std::string> command_for(const Case& shapes, size_t run) const {
    std::vector<std::string> command{folder_ + "/model", "--output", folder_};
    if (!arguments_.data.empty()) command.push_back("--data=" + arguments_.data);
    for (const std::string& flag : flags_for(shapes.dims)) command.push_back("--dim=" + flag);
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
      expected = stored_outputs(arguments_.data, graph);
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
          rt::compare(expected[i], actual, tolerance_, arguments_.precision));
      if (!has_stored_outputs()) refuse_nan(actual, result);
    }
    return comparisons;
  }

  const ModelArguments& arguments_;
  rt::Tolerance tolerance_;
  std::vector<StatePair> states_;
  Provenance provenance_;
  std::map<size_t, Tensor> sample_;
  ScratchFolder scratch_;
  std::string folder_;
  std::vector<int64_t> limits_;  ///< For each input, what its random integers stay below.
};

/// Checks the shapes that failed again, as a program of their own with no state.
void diagnose_case(ModelArguments arguments, const Case& shapes, rt::Tolerance tolerance,
                   Verdict& verdict) {
  arguments.dims = flags_for(shapes.dims);
  arguments.dump_ir.clear();
  adopt_diagnosis(check_one_run(arguments, tolerance),
                  "One run passes when these shapes are compiled alone and with no state. Rounding "
                  "that builds up in a state can do that; otherwise it is a bug in Ingot.",
                  verdict);
}

Verdict check_all_runs(const ModelArguments& arguments, rt::Tolerance tolerance) {
  ModelGraphs model = import_variants(arguments);
  const std::vector<Case> cases =
      arguments.data.empty() ? random_cases(arguments, model) : std::vector{sample_case(arguments)};
  CaseRunner runner(arguments, std::move(model), tolerance);
  Verdict verdict{arguments.path, runner.has_stored_outputs() ? arguments.data : "interpreter"};
  const Case* failed = nullptr;
  for (const Case& shapes : cases) {
    const std::vector<rt::Comparison> comparisons = runner.check(shapes);
    if (failed == nullptr && !rt::all_passed(comparisons)) failed = &shapes;
    verdict.comparisons.insert(verdict.comparisons.end(), comparisons.begin(), comparisons.end());
  }
  if (failed != nullptr) diagnose_case(arguments, *failed, tolerance, verdict);
  return verdict;
}

}  // namespace

int check_command(const ModelArguments& arguments, const ComparisonArguments& comparison) {
  auto* check = is_plain(arguments) ? check_one_run : check_all_runs;
  if (arguments.max_length > 0) check = check_decoder;
  return report_verdict(check(arguments, comparison.tolerance), comparison);
}

}  // namespace ingot
