#include "passes/lowering/slopes.h"

#include <cmath>
#include <vector>

namespace ingot {
namespace {

using Kind = Instruction::Kind;

std::optional<Line> as_line(const Instruction& code,
                            const std::vector<std::optional<Line>>& earlier) {
  if (code.kind == Kind::Argument) return Line{1, 0};
  if (code.kind == Kind::Literal) return Line{0, code.literal.as_double()};
  if (code.kind != Kind::Apply || !is_float(code.dtype)) return {};
  const auto a = earlier[code.operands[0]];
  if (code.op == ScalarOp::Cast) return a;
  if (code.op != ScalarOp::Add && code.op != ScalarOp::Mul && code.op != ScalarOp::Div) return {};
  const auto b = earlier[code.operands[1]];
  if (code.op == ScalarOp::Add) {
    for (const auto& side : {a, b}) {
      if (side && side->offset == -HUGE_VAL) return side;
    }
  }
  if (!a || !b) return {};
  if (code.op == ScalarOp::Add) return Line{a->slope + b->slope, a->offset + b->offset};
  if (code.op == ScalarOp::Mul && a->slope == 0)
    return Line{b->slope * a->offset, b->offset * a->offset};
  if (b->slope != 0) return {};
  const double factor = code.op == ScalarOp::Mul ? b->offset : 1 / b->offset;
  return Line{a->slope * factor, a->offset * factor};
}

Slope slope_of(const Body& body, const Instruction& code, const std::vector<Slope>& earlier) {
  if (code.kind == Kind::Argument) return {1};
  std::vector<ValueId> following = code.dependencies();
  std::erase_if(following, [&](ValueId id) { return earlier[id].factor == 0; });
  if (following.empty()) return {};
  if (following.size() > 1 || code.kind != Kind::Apply || !is_float(code.dtype)) return {NAN};
  const Slope own = earlier[following[0]];
  if (code.op == ScalarOp::Cast) return own;
  const bool is_last = code.operands.back() == following[0];
  const Instruction& other =
      body.code[*(code.operands.end() - (is_last && code.operands.size() > 1 ? 2 : 1))];
  const double number = other.kind == Kind::Literal ? other.literal.as_double() : NAN;
  if (code.op == ScalarOp::Select && number <= kLowestHalf)
    return {own.factor, own.may_be_replaced || std::isfinite(number), true};
  if (code.op == ScalarOp::Add && number == 0) return own;
  if (own.may_be_replaced) return {NAN};
  if (code.op == ScalarOp::Add || (code.op == ScalarOp::Sub && !is_last)) return own;
  if (code.op == ScalarOp::Mul && number > 0) return {own.factor * number, false, own.is_selected};
  return {code.op == ScalarOp::Div && !is_last && number > 0 ? own.factor / number : NAN, false,
          own.is_selected};
}

}  // namespace

std::optional<Line> line_of(const Body& body, ValueId id) {
  std::vector<std::optional<Line>> lines;
  lines.reserve(body.code.size());
  for (const Instruction& code : body.code) lines.push_back(as_line(code, lines));
  return lines[id];
}

Slope slope_of(const Body& score) {
  std::vector<Slope> slopes;
  for (const Instruction& code : score.code) slopes.push_back(slope_of(score, code, slopes));
  return slopes[score.result];
}

}  // namespace ingot
