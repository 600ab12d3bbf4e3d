// Operators that keep some elements of their input, so that their results' sizes depend on data.
#include <bit>
#include <cmath>
#include <limits>

#include "frontend/sizes/sized.h"
#include "ir/graph/loop.h"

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
  return reshaped(x, {extent_for(call, total_size(call.builder(), x.axes))}).packed(0);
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
  const bool is_sorted = call.flag("sorted", true);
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
  if (!is_sorted) {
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

/// Each box's numbers, as Op::Suppress wants them.
Value box_numbers(const Call& call, Value boxes) {
  const Value a = boxes.builder->slice(boxes, -1, 0, 2), b = boxes.builder->slice(boxes, -1, 2, 2);
  const bool centred = call.flag("center_point_box");
  const Value low = centred ? a - b / 2.0 : min(a, b), high = centred ? a + b / 2.0 : max(a, b);
  const Value sides = centred ? b : high - low;
  const Value area = max(pick(sides, -1, 0) * pick(sides, -1, 1), 0.0);
  return boxes.builder->concat({low, high, unsqueeze(area, -1)}, -1);
}

Outputs non_max_suppression(const Call& call) {
  Builder& builder = call.builder();
  const Sized scores = call.operand(1);
  require(scores.value.rank() == 3, "its scores must have 3 dimensions");
  const Value boxes =
      cast(conformed(call.operand(0), {scores.axes[0], scores.axes[2], {4}}).value, DType::F32);
  const auto parameter = [&](size_t i, DType dtype) {
    return call.has_input(i) ? reshape(cast(call.input(i), dtype), {})
                             : builder.full({}, Scalar::of(dtype, 0));
  };
  const int64_t images = scores.value.dim(0), classes = scores.value.dim(1), count = boxes.dim(1);
  const Value most = integer_scalar(clamp(parameter(2, DType::I64), 0, static_cast<double>(count)));
  const Shape kept_shape{images, classes, static_cast<int64_t>(interval_of(most).high)};
  if (element_count(kept_shape) == 0) {
    call.ignore({"center_point_box"});
    call.ignore_inputs({3, 4});
    return builder.full({0, 3}, Scalar::of(DType::I64, 0));
  }

  const Value score = cast(scores.value, DType::F32);
  Value eligible = builder.broadcast(scores.present(), score.shape());
  if (call.has_input(4)) eligible = eligible & (parameter(4, score.dtype()) < score);
  const Value key = select(eligible, max(score, std::numeric_limits<float>::lowest()), -HUGE_VAL);
  Node node =
      make_node(Op::Suppress, DType::I64, kept_shape,
                {key.id, box_numbers(call, boxes).id, parameter(3, DType::F32).id, most.id});
  node.scalar = ScalarOp::Max;
  const Value kept = flat(builder.add(std::move(node)));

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
