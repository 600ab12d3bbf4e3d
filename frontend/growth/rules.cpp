#include "frontend/growth/rules.h"

#include <algorithm>
#include <set>

namespace ingot::frontend {

std::vector<Affine> GrowingCall::sizes(size_t i) const {
  std::vector<Affine> all(input(i).rank());
  for (int axis = 0; axis < std::ssize(all); ++axis) all[axis] = growth.size(call.operand(i), axis);
  return all;
}

Outputs GrowingCall::plain(const std::map<size_t, Value>& replaced) const {
  std::vector<Operand> operands = call.operands();
  for (Operand& operand : operands) {
    if (is_growing(operand)) operand = operand.value;
  }
  for (const auto& [i, value] : replaced) operands.at(i) = value;
  return import(call.with_operands(std::move(operands)));
}

void GrowingCall::require_fixed_from(size_t first) const {
  for (size_t i = first; i < call.input_count(); ++i) {
    require(!is_growing(call.operand(i)), "the size of input ", i,
            " grows with the cache, which is not supported");
  }
}

std::vector<Affine> broadcast_sizes(std::vector<Affine> a, std::vector<Affine> b) {
  constexpr Affine kOne{1, 0};
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), kOne);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == kOne) a[i] = b[i];
    require(b[i] == kOne || b[i] == a[i], "its inputs do not broadcast for every length of cache");
  }
  return a;
}

Rule find_rule(const Call& call) {
  static const Rules rules = [] {
    Rules all = growing_movement_rules();
    all.merge(growing_arithmetic_rules());
    return all;
  }();
  // These can make a tensor that grows, or a window that moves, from sizes alone.
  static const std::set<std::string> kTakeSizes{"ConstantOfShape", "Expand", "Range", "Slice",
                                                "Trilu"};
  const std::string name = call.node().qualified_type();
  const auto is_run_time = [&](const Operand& size) {
    return size.kind == Operand::Kind::Tensor && size.value.rank() <= 1 &&
           !call.builder().evaluate(size.value);
  };
  const bool applies =
      std::ranges::any_of(call.operands(), is_growing) ||
      (kTakeSizes.contains(name) && std::ranges::any_of(call.operands(), is_run_time));
  const auto found = rules.find(name);
  return applies && found != rules.end() ? found->second : nullptr;
}

}  // namespace ingot::frontend
