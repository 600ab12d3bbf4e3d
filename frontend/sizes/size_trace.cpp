#include "frontend/sizes/size_trace.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "frontend/importer/scope.h"

namespace ingot {
namespace frontend {
namespace {

constexpr int64_t kMostKnown = 64;
constexpr size_t kLarge = 2;  ///< A position in kProbeSizes.

TracedValue traced(Value value) {
  TracedValue result{value.shape(), {}};
  if (value.node().count() > kMostKnown) return result;
  if (const auto known = value.builder->evaluate(value)) result.known = known->doubles();
  return result;
}

/// An absent operand keeps its position.
std::vector<TracedValue> traced(const std::vector<Operand>& operands) {
  std::vector<TracedValue> values;
  for (const Operand& operand : operands) {
    if (operand.kind == Operand::Kind::Absent) values.emplace_back();
    if (operand.kind == Operand::Kind::Tensor) values.push_back(traced(operand.tensor()));
    for (const Operand& item : operand.items) values.push_back(traced(item.tensor()));
  }
  return values;
}

SizeTrace attempt_trace(const LoadedModel& loaded, Inputs& inputs, const ImportOptions& options) {
  SizeTrace trace;
  Context context(loaded.model(), loaded.files(), inputs, options);
  context.builder.limit_evaluation(kProbeSizes[kLarge]);
  context.intercept = [&](const Call& call, Outputs (*import)(const Call&)) {
    Outputs outputs = import(call);
    trace.nodes.push_back({call.node().qualified_type(), describe(call.node()),
                           traced(call.operands()), traced(outputs)});
    return outputs;
  };
  Scope scope(context);
  for (const auto& [name, value] : inputs.declare(context.builder)) scope.define(name, value);
  const Outputs outputs = scope.run();
  for (size_t i = 0; i < outputs.size(); ++i) {
    context.builder.output(loaded.model().graph.outputs[i].name, outputs[i].tensor());
  }
  trace.graph = context.builder.finish();
  return trace;
}

/// One number at each of kProbeSizes.
using Series = std::array<double, kProbeSizes.size()>;

bool is_flat(const Series& series) {
  const auto same = [&](double x) {
    return x == series[0] || (std::isnan(x) && std::isnan(series[0]));
  };
  return std::ranges::all_of(series, same);
}

/// Whole numbers at sizes 1 and 2 make a linear function whole at every size.
bool is_linear(const Series& series) {
  for (size_t i = 0; i < series.size() && !is_flat(series); ++i) {
    const double on_line =
        series[0] + (series[1] - series[0]) * static_cast<double>(kProbeSizes[i] - 1);
    if (series[i] != on_line || series[i] != std::floor(series[i])) return false;
  }
  return true;
}

/// One operand or result at each of kProbeSizes.
class ValueSeries {
 public:
  ValueSeries(const std::vector<SizeTrace>& traces, size_t node,
              std::vector<TracedValue> TracedNode::* side, size_t position) {
    for (size_t i = 0; i < at_.size(); ++i) at_[i] = &(traces[i].nodes[node].*side)[position];
  }

  bool has_linear_shape() const {
    const size_t rank = at_[0]->shape.size();
    if (!everywhere([&](const TracedValue& x) { return x.shape.size() == rank; })) return false;
    for (size_t axis = 0; axis < rank; ++axis) {
      const auto size = [&](const TracedValue& x) { return static_cast<double>(x.shape[axis]); };
      if (!is_linear(series(size))) return false;
    }
    return true;
  }

  bool is_known() const {
    return everywhere([&](const TracedValue& x) { return x.known && x.shape == at_[0]->shape; });
  }
  /// Then no import evaluates it, and the analysis of the graph sees how it is made.
  bool is_large() const { return element_count(at_[kLarge]->shape) >= kProbeSizes[kLarge]; }
  bool varies() const { return !each_element(is_flat); }
  bool is_linear_in_value() const { return each_element(is_linear); }

  size_t count() const { return is_known() ? at_[0]->known->size() : 0; }
  /// A single value stands for every element.
  Series element(size_t index) const {
    const size_t position = count() == 1 ? 0 : index;
    return series(
        [&](const TracedValue& x) { return x.known.value_or(std::vector<double>{}).at(position); });
  }

 private:
  template <class F>
  bool everywhere(F holds) const {
    return std::ranges::all_of(at_, [&](const TracedValue* x) { return holds(*x); });
  }

  template <class F>
  Series series(F read) const {
    Series result{};
    for (size_t i = 0; i < at_.size(); ++i) result[i] = read(*at_[i]);
    return result;
  }

  bool each_element(bool (*holds)(const Series&)) const {
    for (size_t i = 0; i < count(); ++i) {
      if (!holds(element(i))) return false;
    }
    return true;
  }

  std::array<const TracedValue*, kProbeSizes.size()> at_{};
};

/// Whether `holds` for each pair of elements that an elementwise operator combines.
template <class F>
bool for_pairs(const ValueSeries& a, const ValueSeries& b, const ValueSeries& result, F holds) {
  const auto fits = [&](const ValueSeries& x) {
    return x.count() == 1 || x.count() == result.count();
  };
  if (!result.is_known() || !fits(a) || !fits(b)) return false;
  for (size_t i = 0; i < result.count(); ++i) {
    for (size_t probe = 0; probe < kProbeSizes.size(); ++probe) {
      if (!holds(a.element(i), b.element(i), result.element(i), probe)) return false;
    }
  }
  return true;
}

/// Whether a node may take a value that changes with the size as input `position`. Each operator
/// that passes is linear, convex or monotonic in it, so it cannot hide a step between the probes.
bool takes_sizes(const std::string& type, size_t position, const std::vector<ValueSeries>& inputs,
                 const std::vector<ValueSeries>& outputs) {
  static const std::set<std::string> kShapers{"Expand", "Pad", "Reshape", "Resize", "Tile"};
  static const std::set<std::string> kCutters{"Slice", "Split"};
  static const std::set<std::string> kOfFirstInput{
      "Abs",    "Cast",     "Ceil",    "Expand",     "Flatten",   "Floor",
      "Gather", "Identity", "Neg",     "ReduceProd", "ReduceSum", "Reshape",
      "Slice",  "Split",    "Squeeze", "Transpose",  "Unsqueeze"};
  static const std::set<std::string> kOfAnyInput{"Add", "Concat", "Max", "Min", "Mul", "Sub"};
  static const std::set<std::string> kOrderings{"Greater", "GreaterOrEqual", "Less", "LessOrEqual"};

  const ValueSeries& result = outputs[0];
  if (type == "Shape" || type == "Size" || type == "ConstantOfShape" || type == "Range")
    return true;
  if (position > 0 && kShapers.contains(type)) return true;
  if (position > 0 && kCutters.contains(type)) return !result.is_known();
  if (type == "Div") {
    const auto exact = [](const Series& a, const Series& b, const Series& quotient, size_t probe) {
      return quotient[probe] * b[probe] == a[probe] && (is_flat(b) || is_flat(quotient));
    };
    return for_pairs(inputs[0], inputs[1], result, exact);
  }
  if (type == "Equal" || kOrderings.contains(type)) {
    const auto settled = [&](const Series& a, const Series& b, const Series& answer, size_t probe) {
      return is_flat(answer) && (type != "Equal" || (a[probe] < b[probe]) == (a[0] < b[0]));
    };
    return for_pairs(inputs[0], inputs[1], result, settled);
  }
  const bool passes_on = kOfAnyInput.contains(type) || (position > 0 && type == "Where") ||
                         (position == 0 && kOfFirstInput.contains(type));
  // A cast to bool would turn a line into a step.
  return passes_on && (type != "Cast" || result.varies()) &&
         std::ranges::all_of(outputs,
                             [](const ValueSeries& x) { return x.is_known() || x.is_large(); });
}

std::string uneven_use(const std::vector<SizeTrace>& traces, size_t index) {
  const TracedNode& node = traces[0].nodes[index];
  for (const SizeTrace& trace : traces) {
    if (index >= trace.nodes.size() || trace.nodes[index].label != node.label ||
        trace.nodes[index].inputs.size() != node.inputs.size() ||
        trace.nodes[index].outputs.size() != node.outputs.size()) {
      return "the nodes that run from " + node.label + " on depend on its size";
    }
  }
  std::vector<ValueSeries> inputs, outputs;
  for (size_t i = 0; i < node.inputs.size(); ++i)
    inputs.emplace_back(traces, index, &TracedNode::inputs, i);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    outputs.emplace_back(traces, index, &TracedNode::outputs, i);
  if (!std::ranges::all_of(outputs, &ValueSeries::has_linear_shape)) {
    return node.label + " gives a shape that does not follow its size evenly";
  }
  bool even = std::ranges::all_of(outputs, &ValueSeries::is_linear_in_value);
  for (size_t i = 0; i < inputs.size() && even && !outputs.empty(); ++i) {
    even = !inputs[i].varies() || takes_sizes(node.type, i, inputs, outputs);
  }
  return even ? "" : node.label + " computes with its size";
}

}  // namespace
}  // namespace frontend

SizeTrace trace_import(const LoadedModel& model, const ImportOptions& options) {
  frontend::Inputs inputs(model.model().graph, options);
  while (true) {
    try {
      return frontend::attempt_trace(model, inputs, options);
    } catch (const frontend::InputsFrozen&) {
      continue;
    }
  }
}

std::string find_uneven_node(const std::vector<SizeTrace>& traces) {
  for (size_t i = 0; i < traces[0].nodes.size(); ++i) {
    if (std::string reason = frontend::uneven_use(traces, i); !reason.empty()) return reason;
  }
  const auto as_long = [&](const SizeTrace& trace) {
    return trace.nodes.size() == traces[0].nodes.size();
  };
  return std::ranges::all_of(traces, as_long) ? ""
                                              : "the number of nodes that run depends on its size";
}

}  // namespace ingot
