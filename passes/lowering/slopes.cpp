#include "passes/lowering/slopes.h"

#include <cmath>
#include <vector>

namespace ingot {
namespace {

std::optional<Line> as_line(const Instruction& code,
                            const std::vector<std::optional<Line>>& earlier) {
  if (code.kind == Instruction::Kind::Argument) return Line{1, 0};
  if (code.kind == Instruction::Kind::Literal) return Line{0, code.literal.as_double()};
  if (code.kind != Instruction::Kind::Apply || !is_float(code.dtype)) return {};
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

}  // namespace

std::optional<Line> line_of(const Body& body, ValueId id) {
  std::vector<std::optional<Line>> lines;
  lines.reserve(body.code.size());
  for (const Instruction& code : body.code) lines.push_back(as_line(code, lines));
  return lines[id];
}

}  // namespace ingot
