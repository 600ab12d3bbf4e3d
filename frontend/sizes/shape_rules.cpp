// Operators that read, make or rearrange sizes that depend on data.
#include <algorithm>
#include <cmath>

#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

Value number(const Call& call, int64_t value) { return Extent{value}.size(call.builder()); }

/// The attribute `name`, or else input i, as int64 scalars.
std::vector<Value> scalars(const Call& call, std::string_view name, size_t i) {
  return elements_of(call.has(name) ? integer_constant(call.builder(), call.integers(name))
                                    : cast(call.input(i), DType::I64));
}

Extents extents_in(const Call& call, size_t i) {
  Extents axes;
  for (const Value size : scalars(call, "", i)) axes.push_back(extent_for(call, size));
  return axes;
}

Extent merged(const Call& call, const Extents& axes) {
  const Value size = total_size(call.builder(), axes);
  const auto known = constant_integer(size);
  return known ? Extent{*known} : Extent{element_count(capacities(axes)), size};
}

Outputs shape_of(const Call& call) {
  const Sized x = call.operand(0);
  const int64_t rank = x.value.rank();
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const int64_t start = bound(call.integer("start", 0)), end = bound(call.integer("end", rank));
  return slice(x.shape(), 0, start, std::max<int64_t>(end - start, 0));
}

Outputs size(const Call& call) { return total_size(call.builder(), Sized(call.operand(0)).axes); }

Extent remaining_extent(const Call& call, const Sized& x, const Extents& others) {
  Builder& builder = call.builder();
  Monomial all, taken;
  for (const Extent& extent : x.axes) all.multiply(extent.size(builder));
  for (const Extent& extent : others) taken.multiply(extent.size(builder));
  const std::optional<Value> exact = all.divided_by(builder, taken);
  return extent_for(
      call, exact ? *exact : total_size(builder, x.axes) / max(total_size(builder, others), 1.0),
      x.value.node().count() / std::max<int64_t>(taken.coefficient, 1),
      !call.operand(0).sizes.empty());
}

Outputs import_reshape(const Call& call) {
  const Sized x = call.operand(0);
  Extents axes;
  std::optional<size_t> open;
  const bool allows_zero = call.flag("allowzero");
  for (const Value size : scalars(call, "shape", 1)) {
    if (constant_integer(size) == -1) {
      require(!open, "its shape has more than one -1");
      open = axes.size();
      axes.push_back({1});
    } else if (constant_integer(size) == 0 && !allows_zero) {
      axes.push_back(x.axes[normalize_axis(std::ssize(axes), x.value.rank())]);
    } else {
      const bool has_room = !call.operand(0).sizes.empty() &&
                            interval_of(size).high <= static_cast<double>(x.value.node().count());
      axes.push_back(extent_for(call, size, INT64_MAX, has_room));
    }
  }
  if (open) axes[*open] = remaining_extent(call, x, axes);
  return {reshaped(x, axes)};
}

Outputs flatten_sized(const Call& call) {
  const Sized x = call.operand(0);
  const int rank = x.value.rank();
  const int axis = call.integer("axis", 1) == rank ? rank : call.axis(rank, 1);
  return {reshaped(x, {merged(call, part(x.axes, 0, axis)), merged(call, part(x.axes, axis))})};
}

Outputs squeeze(const Call& call) {
  const Sized x = call.operand(0);
  const Integers named =
      normalize_axes(call.attribute_or_input("axes", 1).value_or(Integers{}), x.value.rank());
  require(!named.empty(), "with no 'axes', the rank of its result would depend on data");
  Extents ones = x.axes, kept;
  for (const int64_t axis : named) ones[axis] = {1};
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    if (std::ranges::count(named, axis) == 0) kept.push_back(x.axes[axis]);
  }
  return {reshaped(conformed(x, ones), kept)};
}

Outputs unsqueeze_sized(const Call& call) {
  const Sized x = call.operand(0);
  Integers added = call.attribute_or_input("axes", 1).value_or(Integers{});
  added = normalize_axes(added, x.value.rank() + static_cast<int>(added.size()));
  std::ranges::sort(added);
  Extents axes = x.axes;
  for (const int64_t axis : added) axes.insert(axes.begin() + axis, {1});
  return {reshaped(x, axes)};
}

Outputs transpose_sized(const Call& call) {
  const Sized x = call.operand(0);
  const Value moved = import_at_capacity(call, {{0, x.value}})[0].tensor();
  Extents axes(x.axes.rbegin(), x.axes.rend());
  const Integers order = normalize_axes(call.integers("perm"), x.value.rank());
  for (size_t i = 0; i < order.size(); ++i) axes[i] = x.axes[order[i]];
  return {Sized(moved, axes)};
}

Outputs expand(const Call& call) {
  const Sized x = call.operand(0);
  const Extents axes = broadcast_extents({x.axes, extents_in(call, 1)});
  return {Sized(call.builder().broadcast(stretched(x, axes).value, capacities(axes)), axes)};
}

Outputs constant_of_shape(const Call& call) {
  const Extents axes = extents_in(call, 0);
  const Value shape = integer_constant(call.builder(), capacities(axes));
  return {Sized(import_at_capacity(call, {{0, shape}})[0].tensor(), axes)};
}

Outputs import_range(const Call& call) {
  call.ignore({"stash_type"});
  const auto scalar = [&](size_t i) {
    const Value x = reshape(call.input(i), {});
    return is_float(x.dtype()) ? widen(x) : integer_scalar(x);
  };
  const Value start = scalar(0), span = scalar(1) - start, step = scalar(2);
  const Value count = is_float(step.dtype()) ? map(ScalarOp::Ceil, span / step)
                                             : (span + (step - map(ScalarOp::Sign, step))) / step;
  const Extent extent = extent_for(call, max(cast(count, DType::I64), 0.0));
  const Value values = arange(call.builder(), start.dtype(), extent.capacity) * step + start;
  return {Sized(cast(values, call.input(0).dtype()), {extent})};
}

/// x at `positions` along an axis, where those beyond the extent may be anything.
Sized taken(Sized x, int axis, Value positions, const Extent& extent) {
  const Value source = with_capacity(x.value, axis, std::max<int64_t>(x.value.dim(axis), 1));
  positions = clamp(positions, 0, static_cast<double>(source.dim(axis) - 1));
  x.axes[axis] = extent;
  return {x.value.builder->take(source, positions, axis), x.axes};
}

Outputs tile(const Call& call) {
  Sized x = call.operand(0);
  const std::vector<Value> repeats = scalars(call, "", 1);
  require(repeats.size() == x.axes.size(), "it needs one repeat count for each axis");
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    if (constant_integer(repeats[axis]) == 1) continue;
    const Value size = x.axes[axis].size(call.builder());
    const Extent extent = extent_for(call, size * repeats[axis]);
    const Value positions = arange(call.builder(), DType::I64, extent.capacity);
    x = taken(x, axis, map(ScalarOp::Rem, positions, max(size, 1.0)), extent);
  }
  return {x};
}

Sized sliced(const Call& call, const Sized& x, int axis, Value start, Value end, int64_t step) {
  Builder& builder = call.builder();
  const Value size = x.axes[axis].size(builder);
  const auto position = [&](Value given, double low, Value high) {
    return integer_scalar(min(max(select(given < 0.0, given + size, given), low), high));
  };
  const Value last = step > 0 ? size : size - 1.0;
  const Value first = position(start, 0, last), stop = position(end, step > 0 ? 0 : -1, last);
  const auto stride = static_cast<double>(std::abs(step));
  const Value count = max(((step > 0 ? stop - first : first - stop) + (stride - 1)) / stride, 0.0);
  Value positions = first;

  Extent extent;
  const int64_t window = step == 1 ? constant_difference(end, start).value_or(0) : 0;
  const Interval starts = interval_of(start);
  if (window > 0 && constant_difference(stop, first) == window) {
    extent = {window};
  } else if (window > 0 && starts.high > kMaxExtent && depends_on_step(start)) {
    // A loop with a run-time length that walks a tensor. Its body needs a fixed size to work on.
    extent = {window};
    positions = first + builder.check(equal(count, static_cast<double>(window)),
                                      "took a slice that runs past the end of its tensor");
  } else {
    extent = extent_for(call, count, window > 0 ? window : x.value.dim(axis),
                        x.axes[axis].count.has_value());
  }
  const Value offsets = arange(builder, DType::I64, extent.capacity) * static_cast<double>(step);
  return taken(x, axis, positions + offsets, extent);
}

Outputs slice_sized(const Call& call) {
  Sized x = call.operand(0);
  const std::vector<Value> starts = scalars(call, "starts", 1), ends = scalars(call, "ends", 2);
  const size_t count = starts.size();
  const Integers axes = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, std::ssize(starts))), x.value.rank());
  const Integers steps = call.attribute_or_input("steps", 4).value_or(Integers(count, 1));
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "'starts', 'ends', 'axes' and 'steps' differ in length");
  for (size_t i = 0; i < count; ++i) {
    require(steps[i] != 0, "a step is 0");
    x = sliced(call, x, static_cast<int>(axes[i]), starts[i], ends[i],
               std::clamp(steps[i], -kMaxExtent, kMaxExtent));
  }
  return {x};
}

Outputs split(const Call& call) {
  const Sized x = call.operand(0);
  const int axis = call.axis(x.value.rank(), 0);
  Outputs pieces;
  if (!call.has("split") && !call.has_input(1)) {
    require(!x.axes[axis].count, "an axis whose size depends on data needs the pieces' sizes");
    for (const Operand& piece : import_at_capacity(call, {{0, x.value}})) {
      Extents axes = x.axes;
      axes[axis] = {piece.tensor().dim(axis)};
      pieces.push_back(Sized(piece.tensor(), axes));
    }
    return pieces;
  }
  call.ignore({"num_outputs"});
  const std::vector<Value> sizes = scalars(call, "split", 1);
  Value total = number(call, 0);
  for (const Value size : sizes) total = total + size;
  Value start =
      call.builder().check(elements_of(equal(total, x.axes[axis].size(call.builder())))[0],
                           "has sizes that do not add up");
  for (const Value size : sizes) {
    const Extent extent = extent_for(call, size, x.value.dim(axis), x.axes[axis].count.has_value());
    pieces.push_back(
        taken(x, axis, start + arange(call.builder(), DType::I64, extent.capacity), extent));
    start = start + size;
  }
  return pieces;
}

Outputs concat(const Call& call) {
  Builder& builder = call.builder();
  Extents axes = Sized(call.operand(0)).axes;
  const int axis = call.axis(static_cast<int>(axes.size()), {});
  std::vector<Sized> parts;
  std::vector<Value> values;
  Value total = number(call, 0);
  for (size_t i = 0; i < call.input_count(); ++i) {
    const Sized x = call.operand(i);
    axes[axis] = x.axes[normalize_axis(axis, x.value.rank())];
    values.push_back(parts.emplace_back(conformed(x, axes)).value);
    total = total + axes[axis].size(builder);
  }
  const Value padded = builder.concat(values, axis);
  const Extent extent = extent_for(call, total, padded.dim(axis));
  const Value wanted = arange(builder, DType::I64, extent.capacity);
  Value positions = wanted, end = number(call, 0);
  parts.pop_back();
  for (const Sized& x : parts) {
    const Value size = x.axes[axis].size(builder);
    end = end + size;
    if (x.axes[axis].count)
      positions =
          positions + select(end <= wanted, static_cast<double>(x.value.dim(axis)) - size, 0.0);
  }
  axes[axis] = {padded.dim(axis)};
  return {taken({padded, axes}, axis, positions, extent)};
}

}  // namespace

SizeRules shape_size_rules() {
  return {
      {{"Concat"}, concat},
      {{"ConstantOfShape"}, constant_of_shape, {0}},
      {{"Expand"}, expand, {1}},
      {{"Flatten"}, flatten_sized},
      {{"Range"}, import_range, {0, 1, 2}},
      {{"Reshape"}, import_reshape, {1}},
      {{"Shape"}, shape_of},
      {{"Size"}, size},
      {{"Slice"}, slice_sized, {1, 2}},
      {{"Split"}, split, {1}},
      {{"Squeeze"}, squeeze},
      {{"Tile"}, tile, {1}},
      {{"Transpose"}, transpose_sized},
      {{"Unsqueeze"}, unsqueeze_sized},
  };
}

}  // namespace ingot::frontend
