#include "passes/lowering/score_bias.h"

#include <algorithm>
#include <cmath>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/key_spans.h"
#include "passes/lowering/slopes.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;

Instruction zero_of(DType dtype) {
  return {.kind = Kind::Literal, .dtype = dtype, .literal = Scalar::of(dtype, 0)};
}

/// The score of a dot product of zero, with the load in the place of its argument.
Body as_function_of(const Body& score, ValueId load) {
  Body body = score;
  for (ValueId id = 0; id < std::ssize(body.code); ++id) {
    const std::optional<Line> line = line_of(score, id);
    if (line && line->slope != 0 && line->offset == 0) body.code[id] = zero_of(body.code[id].dtype);
  }
  body.code[load] = {.kind = Kind::Argument, .dtype = score.code[load].dtype};
  return body;
}

}  // namespace

std::optional<ScoreBias> find_score_bias(const Program& program, const Body& score, ValueId load) {
  if (load < 0) return {};
  const Instruction& bias = score.code[load];
  const Buffer& table = program.buffers[bias.place.buffer];
  if (table.kind != Buffer::Kind::Weight || !is_float(bias.dtype) || !bias.operands.empty())
    return {};
  const double factor = slope_of(as_function_of(score, load)).factor;
  const auto is_small = [&](double value) { return std::abs(value * factor) <= kNearZero; };
  if (!(factor > 0) || !std::ranges::all_of(table.packings[0].source.doubles(), is_small))
    return {};
  ScoreBias found{score, factor};
  found.rest.code[load] = zero_of(bias.dtype);
  return found;
}

Body biased_dots(Lowering& lowering, const Place& bias, double factor) {
  BodyBuilder builder(lowering, 2);
  const ValueId dots = builder.add({.kind = Kind::Argument});
  const ValueId scaled =
      builder.apply(ScalarOp::Mul, DType::F32,
                    {builder.load(bias), builder.literal(Scalar::of(DType::F32, factor))});
  return builder.finish(builder.apply(ScalarOp::Add, DType::F32, {dots, scaled}));
}

}  // namespace ingot
