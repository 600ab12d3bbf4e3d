// Operators that keep some elements of their input, so that their results' sizes depend on data.
#include <bit>
#include <cmath>
#include <limits>

#include "frontend/sizes/sized.h"
#include "ir/loop.h"

namespace ingot::frontend {
namespace {

Value take(Value data, Value indices, int64_t axis = 0) {
  return data.builder->take(data, indices, axis);
}

Value flat(Value x) { return reshape(x, {x.node().count()}); }

Value running_count(Value flags) {
  return flags.builder->scan(ScalarOp::Add, cast(flags, DType::I64), 0);
}

Value any(Value flags, const Integers& axes) {
  return cast(flags.builder->reduce(ScalarOp::Max, cast(flags, DType::U8), axes, false),
              DType::Bool);
}

/// The positions of a Bool vector's true elements. The padding holds valid positions too.
Sized true_positions(const Call& call, Value flags) {
  Builder& builder = call.builder();
  const int64_t length = flags.dim(0);
  if (const std::optional<Tensor> known = builder.evaluate(flags)) {
    Integers positions;
    for (int64_t i = 0; i < length; ++i) {
      if (known->at(i).integer != 0) positions.push_back(i);
    }
    return Operand(integer_constant(builder, positions));
  }
  const Value running = running_count(flags);
  const Extent extent = extent_for(call, pick(running, 0, length - 1), length);
  // A binary search for how many running counts are at most each rank.
  const Value rank = arange(builder, DType::I64, extent.capacity);
  const auto last = static_cast<double>(length - 1);
  Value found = builder.full(rank.shape(), Scalar::of(DType::I64, 0));
  for (uint64_t step = std::bit_floor<uint64_t>(length); step > 0; step /= 2) {
    const Value further = found + static_cast<double>(step);
    found = select(take(running, min(further - 1.0, last)) <= rank, further, found);
  }
  return {min(found, last), {extent}};
}

/// Row-major positions in `shape`, as one vector for each axis.
std::vector<Value> coordinates(Value positions, const Shape& shape) {
  const Integers strides = row_major_strides(shape);
  std::vector<Value> coords;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    coords.push_back(map(ScalarOp::Rem, positions / static_cast<double>(strides[axis]),
                         like(positions, static_cast<double>(shape[axis]))));
  }
  return coords;
}

Sized as_vector(const Call& call, const Sized& x) {
  return reshaped(x, {extent_for(call, total_size(call.builder(), x.axes))});
}

Outputs non_zero(const Call& call) {
  const Sized x = call.operand(0);
  const Shape shape = x.value.rank() == 0 ? Shape{1} : x.value.shape();
  const Sized kept = true_positions(call, flat(cast(x.filled(0), DType::Bool)));
  return {Sized(stack(coordinates(kept.value, shape), 0), {{std::ssize(shape)}, kept.axes[0]})};
}

Outputs compress(const Call& call) {
  Sized x = call.operand(0);
  if (!call.has("axis")) x = as_vector(call, x);
  const int axis = call.axis(x.value.rank(), 0);
  const Sized condition = call.operand(1);
  require(condition.value.rank() == 1, "its condition must be a vector");
  const Value flags = with_capacity(cast(condition.filled(0), DType::Bool), 0, x.value.dim(axis));
  const Sized kept = true_positions(call, Sized(flags, {x.axes[axis]}).filled(0));
  x.axes[axis] = kept.axes[0];
  return {Sized(take(x.value, kept.value, axis), x.axes)};
}

Value ascending(Value keys) { return keys.builder->sort_positions(ScalarOp::Min, keys, 0); }

/// The stable order of a matrix's rows, compared column by column.
Value row_order(Value rows) {
  const auto by_column = [&](Value order, Value column) {
    return take(order, ascending(take(take(rows, column, 1), order)));
  };
  const Value order = arange(*rows.builder, DType::I64, rows.dim(0));
  const Value last = like(order, static_cast<double>(rows.dim(1) - 1));
  if (rows.dim(1) == 1) return by_column(order, last);
  return repeat(rows.dim(1), {order, last}, [&](const Values& now) {
    return Values{by_column(now[0], now[1]), now[1] - 1.0};
  })[0];
}

Outputs unique(const Call& call) {
  Builder& builder = call.builder();
  Sized x = call.operand(0);
  if (!call.has("axis")) x = as_vector(call, x);
  const int axis = call.axis(x.value.rank(), 0);
  const Extent all = x.axes[axis];
  const Value position = arange(builder, DType::I64, all.capacity);
  if (all.capacity == 0) return {x, position, position, position};
  const Value present = position < all.size(builder);
  const Value rows = reshape(builder.move_axis(x.filled(0), axis, 0),
                             {all.capacity, x.value.node().count() / all.capacity});
  Value order = row_order(rows);
  if (all.count) order = take(order, ascending(cast(~take(present, order), DType::I32)));

  const Value sorted = take(rows, order);
  const Value differs = any(~equal(sorted, pad_axis(sorted, 0, 1, -1, 0)), {1});
  const Value opens_group = present & (differs | equal(position, 0.0));
  const Sized starts = true_positions(call, opens_group);
  const Extent groups = starts.axes[0];
  const Value group = arange(builder, DType::I64, groups.capacity);
  Value first = take(order, starts.value);
  Value counts = select(group + 1.0 < groups.size(builder), pad_axis(starts.value, 0, -1, 1, 0),
                        all.size(builder)) -
                 starts.value;
  Value inverse = take(running_count(opens_group) - 1.0, ascending(order));
  if (!call.flag("sorted", true)) {
    const Value by_first = ascending(Sized(first, {groups}).filled(Scalar::highest(DType::I64)));
    first = take(first, by_first);
    counts = take(counts, by_first);
    inverse =
        take(ascending(by_first), clamp(inverse, 0, static_cast<double>(groups.capacity - 1)));
  }
  x.axes[axis] = groups;
  return {Sized(take(x.value, first, axis), x.axes), Sized(first, {groups}), Sized(inverse, {all}),
          Sized(counts, {groups})};
}

/// Boxes along one direction.
struct Span {
  Value low, high, length;
};

/// The last axis of `boxes` holds their four numbers.
Span span_of(const Call& call, Value boxes, int direction) {
  const Value a = pick(boxes, -1, direction), b = pick(boxes, -1, direction + 2);
  if (call.flag("center_point_box")) return {a - b / 2.0, a + b / 2.0, b};
  return {min(a, b), max(a, b), max(a, b) - min(a, b)};
}

Value overlap_exceeds(const Call& call, Value first, Value second, Value threshold) {
  Value common = like(first, 1), first_area = common, second_area = common;
  for (const int direction : {0, 1}) {
    const Span a = span_of(call, first, direction), b = span_of(call, second, direction);
    common = common * max(min(a.high, b.high) - max(a.low, b.low), 0.0);
    first_area = first_area * a.length;
    second_area = second_area * b.length;
  }
  // Taking the maximum rounds each product, so that no fused multiply-add moves a tie.
  const Value both = max(first_area, 0.0) + max(second_area, 0.0) - max(common, 0.0);
  return (common > 0.0) & (threshold < common / both);
}

/// Each step keeps the best box that is left of every class, and drops those that it overlaps.
Outputs non_max_suppression(const Call& call) {
  Builder& builder = call.builder();
  const Sized scores = call.operand(1);
  require(scores.value.rank() == 3, "its scores must have 3 dimensions");
  const Value boxes =
      widen(conformed(call.operand(0), {scores.axes[0], scores.axes[2], {4}}).value);
  const auto parameter = [&](size_t i, DType dtype) {
    return call.has_input(i) ? reshape(cast(call.input(i), dtype), {})
                             : builder.full({}, Scalar::of(dtype, 0));
  };
  const int64_t images = scores.value.dim(0), classes = scores.value.dim(1), count = boxes.dim(1);
  const Value most = integer_scalar(clamp(parameter(2, DType::I64), 0, static_cast<double>(count)));
  const Shape kept_shape{images, classes, static_cast<int64_t>(interval_of(most).high)};
  if (element_count(kept_shape) == 0) return builder.full({0, 3}, Scalar::of(DType::I64, 0));

  const Value score = widen(scores.value);
  Value eligible = builder.broadcast(scores.present(), score.shape());
  if (call.has_input(4)) eligible = eligible & (parameter(4, score.dtype()) < score);
  const Values initial{most > 0.0, like(most, 0), eligible,
                       builder.full(kept_shape, Scalar::of(DType::I64, -1))};
  const Value kept = flat(repeat_while(initial, [&](const Values& now) {
    const Value step = now[1], left = now[2];
    const Value key = select(left, max(score, std::numeric_limits<float>::lowest()), -HUGE_VAL);
    const Value best = builder.arg_reduce(ScalarOp::Max, key, 2, true);
    const Shape shape{images, classes, 1, 4};
    const Coords at = variables(shape);
    const Value box = builder.gather(boxes, shape, {at[0], 0, at[3]}, {1}, {unsqueeze(best, -1)});
    const Value dropped =
        overlap_exceeds(call, box, unsqueeze(boxes, 1), parameter(3, boxes.dtype())) |
        equal(best, arange(builder, DType::I64, count));
    const Value rest = left & ~dropped;
    const Value chosen = select(take_along(left, best, 2), best, -1.0);
    return Values{
        any(rest, {0, 1, 2}) & (step + 1.0 < most), step + 1.0, rest,
        builder.scatter(now[3], chosen, variables(chosen.shape()), {2}, {step}, ScalarOp::Select)};
  })[3]);

  const Sized slots = true_positions(call, kept >= 0.0);
  std::vector<Value> columns = coordinates(slots.value, kept_shape);
  columns[2] = take(kept, slots.value);
  return {Sized(stack(columns, 1), {slots.axes[0], {3}})};
}

}  // namespace

Operators selection_operators() {
  return {
      {"Compress", compress},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"Unique", unique},
  };
}

}  // namespace ingot::frontend
