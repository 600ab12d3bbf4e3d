#include "frontend/sizes/rules.h"

#include <algorithm>

namespace ingot::frontend {
namespace {

const std::map<std::string_view, SizeRule>& all_rules() {
  static const auto rules = [] {
    std::map<std::string_view, SizeRule> table;
    for (const SizeRules& family : {arithmetic_size_rules(), indexing_size_rules(),
                                    shape_size_rules(), window_size_rules()}) {
      for (const SizeRule& rule : family) {
        for (const std::string_view name : rule.operators) table.emplace(name, rule);
      }
    }
    return table;
  }();
  return rules;
}

}  // namespace

std::optional<Outputs> import_with_sizes(const Call& call) {
  const auto found = all_rules().find(call.node().qualified_type());
  if (found == all_rules().end()) return std::nullopt;
  const auto is_sized = [](const Operand& operand) { return !operand.sizes.empty(); };
  const auto decides_at_run_time = [&](size_t i) {
    if (!call.has_input(i) || call.operand(i).kind != Operand::Kind::Tensor) return false;
    const Value sizes = call.operand(i).value;
    return !call.builder().evaluate(sizes) && depends_on_data(sizes);
  };
  const SizeRule& rule = found->second;
  if (std::ranges::none_of(call.operands(), is_sized) &&
      std::ranges::none_of(rule.size_inputs, decides_at_run_time)) {
    return std::nullopt;
  }
  return rule.import(call);
}

std::vector<std::string_view> operators_with_size_rules() {
  std::vector<std::string_view> names;
  for (const auto& entry : all_rules()) names.push_back(entry.first);
  return names;
}

Outputs import_at_capacity(const Call& call, const std::map<size_t, Value>& replaced) {
  std::vector<Operand> operands = call.operands();
  for (const auto& [i, value] : replaced) operands.at(i) = value;
  return find_operator(call.node())->import(call.with_operands(operands));
}

}  // namespace ingot::frontend
