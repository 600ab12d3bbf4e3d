#include "passes/lowering/key_spans.h"

#include <algorithm>
#include <cmath>

#include "ir/graph/canonical.h"
#include "ir/multiples.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/slopes.h"
#include "runtime/key_range.h"

namespace ingot {
namespace {

using Kind = Instruction::Kind;
constexpr const char* kRole = "key_spans";
/// A mask that varies with the query is read once more to find its spans. That pays where several
/// heads share it, and a row has several tiles.
constexpr int64_t kFewestSharers = 4, kFewestKeys = 256;

bool any_live(const Body& body, const auto& test) {
  const std::vector<bool> live = body.live();
  for (size_t id = 0; id < live.size(); ++id) {
    if (live[id] && test(body.code[id])) return true;
  }
  return false;
}

/// Whether the score depends on a variable, once its own are replaced by `point`.
bool follows(const Body& score, const Coords& point, int variable) {
  return any_live(score, [&](const Instruction& code) {
    return code.guard.index.substitute(point).uses(variable) ||
           code.place.offset.substitute(point).uses(variable);
  });
}

/// The longest runs of the batch that have one mask.
int64_t sharers_of(const Body& score, const AttentionKernel& kernel) {
  for (int64_t run = kernel.batch; run > 1; --run) {
    if (kernel.batch % run != 0) continue;
    const Index b = Index::variable(kBatch, kernel.batch / run) * run + Index::variable(kLane, run);
    const Coords point{b, Index::variable(kRow, kernel.queries),
                       Index::variable(kColumn, kernel.keys), 0};
    if (!follows(score, point, kLane)) return run;
  }
  return 1;
}

/// Copies the score of a dot product of zero, at the batch, query and key of `point`.
ValueId copy_term(BodyBuilder& builder, const Body& score, Coords point) {
  point.emplace_back();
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

/// Folds a row of terms, whose keys are at `key`, into the members of an rt::KeySpan.
class RowFolds {
 public:
  RowFolds(BodyBuilder& builder, ValueId term, Index key, int64_t keys)
      : builder_(builder), term_(term), key_(std::move(key)), keys_(keys) {}

  /// `plain` and `end`. A row is not ordinary if a selection makes holes in it, which no sum can.
  std::vector<ValueId> from_the_start(bool is_selected) {
    ValueId plain = fold(Min, choose(is(Equal, 0), number(keys_), position(0)));
    const ValueId end = visible_end();
    if (is_selected)
      plain = choose(builder_.apply(Less, DType::Bool, {plain, end}), number(-1), plain);
    const ValueId ordinary = is_ordinary();
    return {choose(ordinary, plain, number(-1)), choose(ordinary, end, number(keys_))};
  }

  /// `plain`, `end` and `first`. The plain keys start at the last.
  std::vector<ValueId> from_the_first_visible() {
    const ValueId first = fold(Min, choose(is(LessEqual, kLowestHalf), number(keys_), position(0)));
    const ValueId is_passed = builder_.apply(
        Or, DType::Bool, {is(Equal, 0), builder_.apply(Less, DType::Bool, {position(0), first})});
    const ValueId plain = fold(Min, choose(is_passed, number(keys_), position(0)));
    const ValueId ordinary = is_ordinary();
    return {choose(ordinary, plain, number(-1)), choose(ordinary, visible_end(), number(keys_)),
            choose(ordinary, first, number(0))};
  }

 private:
  using enum ScalarOp;

  ValueId number(int64_t n) { return builder_.literal(Scalar::of_integer(DType::I32, n)); }
  ValueId position(int64_t shift) { return builder_.position(key_ + shift, DType::I32); }
  ValueId is(ScalarOp test, double bound) { return compare(builder_, test, term_, bound); }
  ValueId fold(ScalarOp op, ValueId x) { return builder_.fold(Kind::Reduce, op, DType::I32, x); }
  ValueId choose(ValueId test, ValueId yes, ValueId no) {
    return builder_.apply(Select, DType::I32, {test, yes, no});
  }

  ValueId visible_end() {
    return fold(Max, choose(is(LessEqual, kLowestHalf), number(0), position(1)));
  }

  /// A row whose largest term is far from zero, as when all are hidden, keeps every key as it is.
  ValueId is_ordinary() {
    const ValueId largest = builder_.fold(Kind::Reduce, Max, DType::F32, term_);
    return compare(builder_, LessEqual, builder_.apply(Abs, DType::F32, {largest}), kNearZero);
  }

  BodyBuilder& builder_;
  ValueId term_;
  Index key_;
  int64_t keys_;
};

ValueId unscaled(BodyBuilder& builder, ValueId term, double scale) {
  const auto number = [&](double x) { return builder.literal(Scalar::of(DType::F32, x)); };
  return builder.apply(ScalarOp::Select, DType::F32,
                       {compare(builder, ScalarOp::LessEqual, term, kLowestHalf), number(-INFINITY),
                        builder.apply(ScalarOp::Mul, DType::F32, {term, number(1 / scale)})});
}

/// The copy engine takes rows that start at multiples of 16 bytes.
int64_t pitch_of_terms(int64_t keys) { return round_up(keys, 4); }

/// A step that stores each row's `numbers` side by side, and perhaps its `terms`, unless an earlier
/// one does. Gives their buffers.
std::vector<BufferId> store_once(Lowering& lowering, RowsKernel rows,
                                 const std::vector<ValueId>& numbers, ValueId terms = -1) {
  for (const Step& step : lowering.program.steps) {
    const auto* known = step.role == kRole ? &std::get<RowsKernel>(step.kernel) : nullptr;
    if (known && known->rows == rows.rows && known->columns == rows.columns &&
        known->body.code == rows.body.code)
      return {known->body.stores.front().place.buffer, known->body.stores.back().place.buffer};
  }
  const Index row = Index::variable(kRow, rows.rows);
  const int64_t count = std::ssize(numbers);
  std::vector buffers{
      lowering.add_buffer({Buffer::Kind::Temporary, DType::I32, count * rows.rows})};
  for (int64_t i = 0; i < count; ++i)
    rows.body.stores.push_back({{buffers[0], row * count + i}, numbers[i]});
  if (terms >= 0) {
    const int64_t pitch = pitch_of_terms(rows.columns);
    buffers.push_back(
        lowering.add_buffer({Buffer::Kind::Temporary, DType::F32, pitch * rows.rows}));
    rows.body.stores.push_back(
        {{buffers[1], row * pitch + Index::variable(kColumn, rows.columns)}, terms, true});
  }
  add_rows_kernel(lowering, std::move(rows), kRole, {});
  return buffers;
}

/// Loads so many lanes from `start` on.
Body packet_at(Lowering& lowering, BufferId buffer, const Index& start, int lanes) {
  BodyBuilder builder(lowering, lanes);
  return builder.finish(builder.load({buffer, start + Index::variable(kLane, lanes)}));
}

void find_common_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel,
                       bool with_terms) {
  BodyBuilder builder(lowering, 1);
  const Index key = Index::variable(kColumn, kernel.keys),
              b = Index::variable(kBatch, kernel.batch);
  const ValueId term = copy_term(builder, score, {Index::variable(kRow, kernel.batch), 0, key});
  const std::vector<ValueId> span =
      RowFolds(builder, term, key, kernel.keys).from_the_start(slope_of(score).is_selected);
  const ValueId terms = with_terms ? unscaled(builder, term, kernel.span_scale.value()) : -1;
  const std::vector<BufferId> buffers =
      store_once(lowering, {kernel.batch, kernel.keys, false, 1, builder.finish()}, span, terms);
  kernel.key_span = packet_at(lowering, buffers[0], b * 2, 2);
  if (with_terms)
    kernel.key_terms = packet_at(lowering, buffers[1], b * pitch_of_terms(kernel.keys), 4);
}

/// Three numbers for each query of each mask.
BufferId store_spans_of_queries(Lowering& lowering, const Body& score,
                                const AttentionKernel& kernel) {
  const int64_t rows = kernel.batch / kernel.span_sharers * kernel.queries;
  const int lanes = lanes_for(kernel.keys, 4);
  BodyBuilder builder(lowering, lanes);
  const Index row = Index::variable(kRow, rows), key = builder.element(kColumn, kernel.keys);
  const ValueId term = copy_term(
      builder, score, {row / kernel.queries * kernel.span_sharers, row % kernel.queries, key});
  const std::vector<ValueId> span =
      RowFolds(builder, term, key, kernel.keys).from_the_first_visible();
  return store_once(lowering, {rows, kernel.keys / lanes, false, 1, builder.finish()}, span)[0];
}

void find_varying_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel) {
  using enum ScalarOp;
  const BufferId of_queries = store_spans_of_queries(lowering, score, kernel);
  const int64_t groups = ceil_div(kernel.queries, rt::SpanQueries);
  const int64_t rows = kernel.batch / kernel.span_sharers * groups;
  BodyBuilder builder(lowering, 1);
  const Index row = Index::variable(kRow, rows);
  const Index member = Index::variable(kColumn, rt::SpanQueries);
  const Index start = row / groups * kernel.queries + row % groups * rt::SpanQueries;
  const ValueId exists =
      builder.all_of({{row % groups * rt::SpanQueries + member, 0, kernel.queries}});
  const auto fold = [&](ScalarOp op, int number) {
    ValueId each = builder.load({of_queries, (start + member) * 3 + number}, exists);
    if (exists >= 0) {
      each = builder.apply(Select, DType::I32,
                           {exists, each, builder.literal(identity_of(op, DType::I32))});
    }
    return builder.fold(Kind::Reduce, op, DType::I32, each);
  };
  const std::vector span{fold(Min, 0), fold(Max, 1), fold(Max, 2), fold(Min, 2)};
  const BufferId spans =
      store_once(lowering, {rows, rt::SpanQueries, false, 1, builder.finish()}, span)[0];
  const Index mask = Index::variable(kBatch, kernel.batch) / kernel.span_sharers;
  kernel.key_span =
      packet_at(lowering, spans, (mask * groups + Index::variable(kRow, groups)) * 4, 4);
}

}  // namespace

void plan_key_spans(const Program& program, const Body& score, AttentionKernel& kernel) {
  const double scale = slope_of(score).factor;
  if (!(scale > 0) || !std::isfinite(scale)) return;
  const Coords point{Index::variable(kBatch, kernel.batch), Index::variable(kRow, kernel.queries),
                     Index::variable(kColumn, kernel.keys), 0};
  if (follows(score, point, kRow)) {
    // A learnt bias leaves no key plain.
    const auto is_bias = [&](const Instruction& code) {
      return code.kind == Kind::Load && is_float(code.dtype) && code.place.offset.uses(kRow) &&
             program.buffers[code.place.buffer].kind == Buffer::Kind::Weight;
    };
    const int64_t sharers = sharers_of(score, kernel);
    if (kernel.keys < kFewestKeys || sharers < kFewestSharers || any_live(score, is_bias)) return;
    kernel.span_sharers = sharers;
  }
  kernel.span_scale = scale;
}

void find_key_spans(Lowering& lowering, const Body& score, AttentionKernel& kernel,
                    bool with_terms) {
  if (kernel.span_sharers > 0) {
    find_varying_spans(lowering, score, kernel);
  } else {
    find_common_spans(lowering, score, kernel, with_terms);
  }
}

}  // namespace ingot
