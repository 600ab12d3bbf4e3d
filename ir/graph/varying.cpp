#include "ir/graph/varying.h"

#include <algorithm>

namespace ingot {

int64_t SizeFormula::evaluate(std::span<const int64_t> sizes) const {
  if (kind == Kind::Number) return number;
  if (kind == Kind::Dimension) return sizes[number];
  const int64_t a = operands[0].evaluate(sizes), b = operands[1].evaluate(sizes);
  switch (kind) {
    case Kind::Add:
      return a + b;
    case Kind::Sub:
      return a - b;
    case Kind::Mul:
      return a * b;
    case Kind::Div:
      return a / b;
    default:
      return kind == Kind::Min ? std::min(a, b) : std::max(a, b);
  }
}

std::string to_string(const SizeFormula& formula, const std::vector<std::string>& names) {
  using enum SizeFormula::Kind;
  if (formula.kind == Number) return std::to_string(formula.number);
  if (formula.kind == Dimension) return names[formula.number];
  const auto operand = [&](size_t i, bool may_be_bare) {
    const SizeFormula& inner = formula.operands[i];
    const bool is_infix = inner.kind >= Add && inner.kind <= Div;
    return is_infix && !may_be_bare ? "(" + to_string(inner, names) + ")" : to_string(inner, names);
  };
  if (formula.kind == Min || formula.kind == Max)
    return (formula.kind == Min ? "min(" : "max(") + operand(0, true) + ", " + operand(1, true) +
           ")";
  if (formula.kind == Add || formula.kind == Sub) {
    return operand(0, true) + (formula.kind == Add ? " + " : " - ") +
           operand(1, formula.operands[1].kind >= Mul);
  }
  return operand(0, formula.operands[0].kind == Mul) + (formula.kind == Mul ? " * " : " / ") +
         operand(1, false);
}

}  // namespace ingot
