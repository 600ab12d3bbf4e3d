#include "frontend/sizes/rules.h"

#include <algorithm>

#include "frontend/importer/scope.h"

namespace ingot::frontend {
namespace {

/// Inputs decide the size of no larger result: that would be a mistake rather than a wish.
constexpr int64_t kLargestOpenResult = 1 << 28;

/// Their functions take varying sizes themselves.
SizeRules own_size_rules() {
  return {{{"Compress", "ConcatFromSequence", "Identity", "If", "Loop", "NonMaxSuppression",
            "NonZero", "Optional", "OptionalGetElement", "OptionalHasElement", "Scan",
            "SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence", "Unique"},
           import_plainly}};
}

const std::map<std::string_view, SizeRule>& all_rules() {
  static const auto rules = [] {
    std::map<std::string_view, SizeRule> table;
    for (const auto family :
         {arithmetic_size_rules, indexing_size_rules, own_size_rules, resize_size_rules,
          shape_size_rules, slicing_size_rules, window_size_rules}) {
      for (const SizeRule& rule : family()) {
        for (const std::string_view name : rule.operators) table.emplace(name, rule);
      }
    }
    return table;
  }();
  return rules;
}

bool is_bare_input(Value x) {
  const Node& node = x.node();
  const bool passes_on =
      node.op == Op::View || (node.op == Op::Map && node.scalar == ScalarOp::Cast);
  return passes_on ? is_bare_input(input_of(x, 0)) : node.op == Op::Input;
}

/// For sizes that follow from a few input values, of which there is no sample to freeze them at.
std::optional<Outputs> import_open(const Call& call, const SizeRule& rule,
                                   const std::vector<Value>& open) {
  Context& context = call.scope().context();
  if (!rule.takes_any_values && context.options.capacity == 0 &&
      std::ranges::any_of(open, is_bare_input))
    return std::nullopt;
  try {
    Outputs outputs = rule.import(call);
    if (outputs[0].value.node().count() <= kLargestOpenResult) return outputs;
  } catch (const InputError&) {
    // The operator's own function says which input to give a value.
  }
  return std::nullopt;
}

Outputs import_by_rule(const Call& call) {
  Context& context = call.scope().context();
  const bool is_sized =
      std::ranges::any_of(call.operands(), [](const Operand& x) { return !x.sizes.empty(); });
  const auto found = all_rules().find(call.node().qualified_type());
  if (found == all_rules().end())
    return is_sized ? follow_sizes(call, Reach::Elementwise) : import_plainly(call);

  const SizeRule& rule = found->second;
  bool varies = is_sized;
  std::vector<Value> open;
  for (const size_t i : rule.size_inputs) {
    if (!call.has_input(i) || call.operands()[i].kind != Operand::Kind::Tensor) continue;
    const Value sizes = call.operands()[i].value;
    if (call.builder().evaluate(sizes)) continue;
    const bool is_found = context.extend_cache || depends_on_search(sizes);
    // Freezing keeps later sizes fixed, unless data has made them vary already.
    const bool freezes = rule.prefers_samples
                             ? !depends_on_step(sizes)
                             : !is_found && (!is_sized || !context.options.ranges.empty());
    if (freezes && context.inputs.has_samples_for(sizes))
      context.inputs.demand_constant(sizes, "a size");
    if (is_found || depends_on_dimensions(sizes)) {
      varies = true;
    } else {
      open.push_back(sizes);
    }
  }
  if (varies) return rule.import(call);
  std::optional<Outputs> outputs = open.empty() ? std::nullopt : import_open(call, rule, open);
  return outputs ? std::move(*outputs) : import_plainly(call);
}

}  // namespace

Outputs import_operator(const Call& call) {
  Outputs outputs = import_by_rule(call);
  bool& has_sizes = call.scope().context().has_varying_sizes;
  for (Operand& output : outputs) {
    has_sizes = has_sizes || !output.sizes.empty();
    // The fixed part of a shape that varies is a constant again.
    if (has_sizes && output.kind == Operand::Kind::Tensor && output.sizes.empty() &&
        output.value.rank() <= 2)
      output.value = folded(output.value);
  }
  return outputs;
}

std::vector<std::string_view> operators_with_size_rules() {
  std::vector<std::string_view> names;
  for (const auto& entry : all_rules()) names.push_back(entry.first);
  return names;
}

Outputs import_plainly(const Call& call) { return find_operator(call.node())->import(call); }

Outputs import_at_capacity(const Call& call, const std::map<size_t, Operand>& replaced) {
  std::vector<Operand> operands = call.operands();
  for (const auto& [i, operand] : replaced) {
    operands.resize(std::max(operands.size(), i + 1));
    operands[i] = operand;
  }
  return import_plainly(call.with_operands(operands));
}

Operand at_capacity(const Sized& x) {
  Operand operand = x;
  operand.stands_at_capacity = true;
  return operand;
}

std::vector<Value> size_list(const Call& call, std::string_view name, size_t i) {
  return elements_of(call.has(name) ? integer_constant(call.builder(), call.integers(name))
                                    : cast(call.input(i), DType::I64));
}

}  // namespace ingot::frontend
