// `ingot check` for a program with variants or state: many sizes, and several runs in a row.
#include <algorithm>

#include "cli/build/process.h"
#include "cli/check/check.h"
#include "cli/check/sizes.h"
#include "cli/check/ties.h"
#include "cli/driver/arrays.h"
#include "cli/driver/log.h"
#include "cli/driver/variants.h"
#include "ir/error.h"
#include "ir/interpreter/interpreter.h"
#include "runtime/host/files.h"
#include "runtime/host/tensor_file.h"

namespace ingot {
namespace {

constexpr size_t RunsWithState = 3;

/// The interpreter is slow. Where rows are independent, a run with more products than this repeats
/// a few rows, and only those are interpreted.
constexpr double kMostInterpretedProducts = 1e9;
constexpr int64_t kDistinctRows = 3;

/// With --quantize, how far a value may be off, as a share of its output's largest.
constexpr double kEightBitShare = 0.15, kFourBitShare = 0.3;

/// One set of sizes, and the static graph that the interpreter takes for them.
struct Case {
  std::vector<DimValue> dims;
  Graph graph;
  int64_t repeated_rows = 0;  ///< If set, the graph has kDistinctRows in place of these.
};

double product_count(const Graph& graph) {
  double count = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Contract) continue;
    count += static_cast<double>(node.count()) * static_cast<double>(element_count(node.reduced));
  }
  return count;
}

bool takes_integers(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [&](const GraphInput& input) {
    return input.node >= 0 && !is_float(graph[input.node].dtype);
  });
}

/// From kDistinctRows along `axis` to `rows`.
rt::Array with_rows_repeated(rt::Array array, int axis, int64_t rows) {
  if (axis < 0 || rows == 0) return array;
  const auto lines =
      static_cast<size_t>(element_count(Shape(array.shape.begin(), array.shape.begin() + axis)));
  const std::string distinct = std::exchange(array.bytes, "");
  for (size_t line = 0; line < lines; ++line) {
    const size_t row_bytes = distinct.size() / lines / kDistinctRows;
    for (int64_t row = 0; row < rows; ++row) {
      array.bytes.append(distinct, (line * kDistinctRows + row % kDistinctRows) * row_bytes,
                         row_bytes);
    }
  }
  array.shape[axis] = array.shape[axis] / kDistinctRows * rows;
  return array;
}

/// The model's own outputs. Those whose size depends on data have their true shapes.
std::vector<Tensor> true_results(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results = interpret(graph, inputs);
  while (graph.outputs[results.size() - 1].shape_of >= 0) {
    results[graph.outputs[results.size() - 1].shape_of].shape = results.back().integers();
    results.pop_back();
  }
  return results;
}

/// The sizes that the sample does not choose.
std::vector<DimValue> fixed_sizes(const ModelOptions& wanted) {
  std::vector<DimValue> fixed;
  for (const DimSizes& dim : wanted.dims) {
    if (dim.is_fixed() && dim.name != wanted.any_size) fixed.push_back({dim.name, dim.sizes[0]});
  }
  return fixed;
}

class CaseRunner {
 public:
  CaseRunner(const CheckOptions& check, ModelGraphs model)
      : wanted_(check.model),
        precision_(check.pipeline.precision),
        tolerance_(check.tolerance),
        states_(model.states),
        provenance_(model.provenance),
        loaded_(wanted_.path),
        repeated_dimension_(model.ranges.empty() ? "" : model.row_dimension),
        input_row_axes_(model.variants[0].input_row_axes),
        output_row_axes_(model.variants[0].output_row_axes),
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

  /// Nothing if the model itself does not take these sizes, as may be within a range.
  std::optional<Case> case_for(const std::vector<DimValue>& dims) {
    Case shapes{dims};
    try {
      shapes.graph = loaded_.import(wanted_.import_at(dims)).graph;
    } catch (const InputError& error) {
      if (!wanted_.has_ranges() || !wanted_.sample_folder.empty()) throw;
      rt::print_notice("the model does not take " + to_string(dims) + ": " + error.what());
      return std::nullopt;
    }
    std::vector<DimValue> fewer = dims;
    const auto rows = std::ranges::find(fewer, repeated_dimension_, &DimValue::name);
    if (rows != fewer.end() && rows->size > kDistinctRows && wanted_.sample_folder.empty() &&
        product_count(shapes.graph) > kMostInterpretedProducts) {
      shapes.repeated_rows = std::exchange(rows->size, kDistinctRows);
      shapes.graph = loaded_.import(wanted_.import_at(fewer)).graph;
    }
    // A rung only knows the capacity of what an index points into.
    if (wanted_.has_ranges() && wanted_.sample_folder.empty() && takes_integers(shapes.graph)) {
      const Program alone = compile_graph(shapes.graph, {});
      std::ranges::transform(alone.inputs, limits_.begin(), &Port::index_limit);
    }
    return shapes;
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
  static rt::Array repeated(const Case& shapes, rt::Array array, const std::vector<int>& axes,
                            size_t port) {
    return with_rows_repeated(std::move(array), port < axes.size() ? axes[port] : -1,
                              shapes.repeated_rows);
  }

  /// An input's value in this run. Adds what the program must be told of it to `command`.
  Tensor input_for(const Case& shapes, size_t index, size_t run,
                   const std::map<std::string, Tensor>& state,
                   std::vector<std::string>& command) const {
    const Graph& graph = shapes.graph;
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
    files.write(path, repeated(shapes, random, input_row_axes_, index).bytes);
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
      if (!graph.inputs[i].frozen) inputs.push_back(input_for(shapes, i, run, state, command));
    }
    run_compiled(command);

    std::vector<rt::Array> expected;
    if (has_stored_outputs()) {
      expected = stored_outputs(wanted_.sample_folder, graph);
    } else {
      const std::vector<Tensor> results = true_results(graph, inputs);
      for (size_t i = 0; i < results.size(); ++i) {
        expected.push_back(
            repeated(shapes, to_array(results[i], graph.outputs[i].name), output_row_axes_, i));
        const auto pair = std::ranges::find(states_, graph.outputs[i].name, &StatePair::output);
        if (pair != states_.end()) state[pair->input] = results[i];
      }
    }
    std::vector<rt::Array> actual;
    actual.reserve(expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const GraphOutput& output = graph.outputs[i];
      actual.push_back(written_output(folder_, i, output.name, graph[output.node].dtype));
    }
    std::vector<rt::Comparison> comparisons =
        compare_outputs(graph, inputs, expected, actual, tolerance_, precision_);
    for (size_t i = 0; i < actual.size() && !has_stored_outputs(); ++i) {
      refuse_nan(actual[i], comparisons[i]);
    }
    return comparisons;
  }

  const ModelOptions& wanted_;
  Precision precision_;
  rt::Tolerance tolerance_;
  std::vector<StatePair> states_;
  Provenance provenance_;
  LoadedModel loaded_;
  std::string repeated_dimension_;
  std::vector<int> input_row_axes_, output_row_axes_;
  ScratchFolder scratch_;
  std::string folder_;
  std::vector<int64_t> limits_;  ///< For each input, what its random integers stay below.
};

/// Checks the shapes that failed again, as a program of their own with no state.
void diagnose_case(CheckOptions check, const std::vector<DimValue>& dims, Verdict& verdict) {
  check.pipeline.dump = nullptr;
  adopt_diagnosis(check_one_run(check, dims),
                  "One run passes when these shapes are compiled alone and with no state. Rounding "
                  "that builds up in a state can do that; otherwise it is a bug in Ingot.",
                  verdict);
}

Verdict check_all_runs(const CheckOptions& check) {
  const ModelOptions& wanted = check.model;
  ModelGraphs model = import_graphs(wanted, check.pipeline);
  const std::vector<std::vector<DimValue>> sizes =
      wanted.sample_folder.empty() ? sizes_to_check(wanted, model)
                                   : std::vector<std::vector<DimValue>>{fixed_sizes(wanted)};
  CaseRunner runner(check, std::move(model));
  Verdict verdict{wanted.path, runner.has_stored_outputs() ? wanted.sample_folder : "interpreter"};
  const std::vector<DimValue>* failed = nullptr;
  for (const std::vector<DimValue>& dims : sizes) {
    const std::optional<Case> shapes = runner.case_for(dims);
    if (!shapes) continue;
    const std::vector<rt::Comparison> comparisons = runner.check(*shapes);
    if (failed == nullptr && !rt::all_passed(comparisons)) failed = &dims;
    verdict.comparisons.insert(verdict.comparisons.end(), comparisons.begin(), comparisons.end());
  }
  if (failed != nullptr && !wanted.quantization) diagnose_case(check, *failed, verdict);
  return verdict;
}

/// Against the float model. No single node goes wrong there: each is a little off.
Verdict check_quantized(CheckOptions check) {
  const bool is_int4 = check.model.quantization->type == QuantizedType::Int4;
  check.tolerance.of_largest = is_int4 ? kFourBitShare : kEightBitShare;
  Verdict verdict = check.model.is_decoder() ? check_decoder(check) : check_all_runs(check);
  if (!rt::all_passed(verdict.comparisons)) {
    verdict.diagnosis =
        "If this passes without --quantize, the model is sensitive to it: check with --data, "
        "calibrate on inputs like those, or leave layers in float with --keep-fp32.";
  }
  return verdict;
}

}  // namespace

Verdict check_model(const CheckOptions& check) {
  if (check.model.quantization) return check_quantized(check);
  if (check.model.is_decoder()) return check_decoder(check);
  if (check.model.is_plain()) return check_one_run(check, check.model.first_sizes());
  return check_all_runs(check);
}

}  // namespace ingot
