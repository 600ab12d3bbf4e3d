#include "passes/lowering/key_spans.h"

#include <algorithm>
#include <cmath>

#include "ir/multiples.h"
#include "passes/lowering/body_builder.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;
constexpr const char* kRole = "key_spans";
/// Scores of this size keep their precision when a kernel scales them before it subtracts.
constexpr double kNearZero = 256;

/// How a value follows the dot product.
struct Slope {
  double factor = 0;             ///< Zero if it does not, and NaN if it is no multiple plus a term.
  bool may_be_replaced = false;  ///< By a finite value that hides its key.
  bool is_selected = false;      ///< A hidden key's dot product is dropped, even if it is NaN.
};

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
  if (own.may_be_replaced) return {NAN};
  if (code.op == ScalarOp::Add || (code.op == ScalarOp::Sub && !is_last)) return own;
  if (code.op == ScalarOp::Mul && number > 0) return {own.factor * number, false, own.is_selected};
  return {code.op == ScalarOp::Div && !is_last && number > 0 ? own.factor / number : NAN, false,
          own.is_selected};
}

Slope slope_of(const Body& score) {
  const std::vector<bool> live = score.live();
  std::vector<Slope> slopes;
  for (const Instruction& code : score.code) {
    if (live[slopes.size()] && (code.guard.index.uses(kRow) || code.place.offset.uses(kRow)))
      return {};
    slopes.push_back(slope_of(score, code, slopes));
  }
  return slopes[score.result];
}

/// Copies the score of a dot product of zero into a body whose rows are the attention's batch.
ValueId copy_term(BodyBuilder& builder, const Body& score, const AttentionKernel& kernel) {
  const Coords point{Index::variable(kRow, kernel.batch), 0, Index::variable(kColumn, kernel.keys),
                     0};
  const std::vector<bool> live = score.live();
  std::vector<ValueId> copies(score.code.size());
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    Instruction code = score.code[id];
    if (code.kind == Kind::Argument)
      code = {.kind = Kind::Literal, .dtype = code.dtype, .literal = Scalar::of(code.dtype, 0)};
    code.guard.index = code.guard.index.substitute(point);
    code.place.offset = code.place.offset.substitute(point);
    for (ValueId& operand : code.operands) operand = copies[operand];
    for (ValueId& index : code.place.indices) index = copies[index];
    copies[id] = builder.add(std::move(code));
  }
  return builder.apply(ScalarOp::Cast, DType::F32, {copies[score.result]});
}

ValueId compare(BodyBuilder& builder, ScalarOp test, ValueId term, double bound) {
  return builder.apply(test, DType::Bool, {term, builder.literal(Scalar::of(DType::F32, bound))});
}

/// A row whose largest term is far from zero, as when all are hidden, keeps every key as it is.
/// Nor is a row ordinary if a selection makes holes in it, which no sum can.
std::array<ValueId, 2> span_of(BodyBuilder& builder, ValueId term, int64_t keys, bool is_selected) {
  using enum ScalarOp;
  const auto number = [&](int64_t n) { return builder.literal(Scalar::of_integer(DType::I32, n)); };
  const auto choose = [&](ScalarOp test, ValueId x, double bound, ValueId yes, ValueId no) {
    return builder.apply(Select, DType::I32, {compare(builder, test, x, bound), yes, no});
  };
  const Index key = Index::variable(kColumn, keys);
  const ValueId plain =
      builder.fold(Kind::Reduce, Min, DType::I32,
                   choose(Equal, term, 0, number(keys), builder.position(key, DType::I32)));
  const ValueId end = builder.fold(
      Kind::Reduce, Max, DType::I32,
      choose(LessEqual, term, kLowestHalf, number(0), builder.position(key + 1, DType::I32)));
  const ValueId distance =
      builder.apply(Abs, DType::F32, {builder.fold(Kind::Reduce, Max, DType::F32, term)});
  ValueId ordinary = plain;
  if (is_selected) {
    const ValueId has_holes = builder.apply(Less, DType::Bool, {plain, end});
    ordinary = builder.apply(Select, DType::I32, {has_holes, number(-1), plain});
  }
  return {choose(LessEqual, distance, kNearZero, ordinary, number(-1)),
          choose(LessEqual, distance, kNearZero, end, number(keys))};
}

ValueId unscaled(BodyBuilder& builder, ValueId term, double scale) {
  const auto number = [&](double x) { return builder.literal(Scalar::of(DType::F32, x)); };
  return builder.apply(ScalarOp::Select, DType::F32,
                       {compare(builder, ScalarOp::LessEqual, term, kLowestHalf), number(-INFINITY),
                        builder.apply(ScalarOp::Mul, DType::F32, {term, number(1 / scale)})});
}

/// The copy engine takes rows that start at multiples of 16 bytes.
int64_t pitch_of_terms(const AttentionKernel& kernel) { return round_up(kernel.keys, 4); }

/// Gives the stores of the step: two of the span and, if wanted, one of the terms.
std::vector<Store> store_spans(Lowering& lowering, const Body& score, const AttentionKernel& kernel,
                               bool with_terms) {
  BodyBuilder builder(lowering, 1);
  const ValueId term = copy_term(builder, score, kernel);
  const auto span = span_of(builder, term, kernel.keys, slope_of(score).is_selected);
  const ValueId stored = with_terms ? unscaled(builder, term, kernel.span_scale.value()) : -1;
  RowsKernel rows{kernel.batch, kernel.keys, false, 1, builder.finish()};
  for (const Step& step : lowering.program.steps) {
    const auto* known = step.role == kRole ? &std::get<RowsKernel>(step.kernel) : nullptr;
    if (known && known->rows == rows.rows && known->body.code == rows.body.code)
      return known->body.stores;
  }
  const Index row = Index::variable(kRow, kernel.batch);
  const BufferId spans =
      lowering.add_buffer({Buffer::Kind::Temporary, DType::I32, 2 * kernel.batch});
  std::vector<Store> stores{{{spans, row * 2}, span[0]}, {{spans, row * 2 + 1}, span[1]}};
  if (with_terms) {
    const int64_t pitch = pitch_of_terms(kernel);
    const BufferId terms =
        lowering.add_buffer({Buffer::Kind::Temporary, DType::F32, pitch * kernel.batch});
    stores.push_back({{terms, row * pitch + Index::variable(kColumn, kernel.keys)}, stored, true});
  }
  rows.body.stores = stores;
  add_rows_kernel(lowering, std::move(rows), kRole, {});
  return stores;
}

}  // namespace

std::optional<double> span_scale_of(const Body& score) {
  const double scale = slope_of(score).factor;
  return scale > 0 && std::isfinite(scale) ? std::optional(scale) : std::nullopt;
}

void find_key_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel,
                    bool with_terms) {
  const std::vector<Store> stores = store_spans(lowering, score, kernel, with_terms);
  const auto row_of = [&](const Store& store, int lanes, int64_t pitch) {
    BodyBuilder builder(lowering, lanes);
    return builder.finish(
        builder.load({store.place.buffer, Index::variable(kBatch, kernel.batch) * pitch +
                                              Index::variable(kLane, lanes)}));
  };
  kernel.key_span = row_of(stores.front(), 2, 2);
  if (with_terms) kernel.key_terms = row_of(stores.back(), 4, pitch_of_terms(kernel));
}

}  // namespace ingot
