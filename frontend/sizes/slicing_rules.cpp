// Operators that cut, join or pad an axis, where sizes vary.
#include <algorithm>
#include <cmath>

#include "frontend/importer/scope.h"
#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

/// A slice's bound, counted from the front and kept within [low, high].
Value position(const Call& call, Value given, Value size, double low, Value high) {
  const Value wanted = integer_scalar(select(given < 0.0, given + size, given));
  const Value kept = integer_scalar(min(max(wanted, low), high));
  require(!call.scope().context().extend_cache || constant_integer(kept) ||
              is_proved(equal(kept, wanted) | equal(kept, high)),
          "it reaches the end of an axis at some lengths of cache only; lower --max-length to the "
          "model's window or its number of positions");
  return kept;
}

Sized slice_axis(const Call& call, const Sized& x, int axis, Value start, Value end, int64_t step) {
  const Value size = x.axes[axis].size(call.builder());
  const Value last = integer_scalar(step > 0 ? size : size - 1.0);
  Value first = position(call, start, size, 0, last);
  const Value stop = position(call, end, size, step > 0 ? 0 : -1, last);
  const auto stride = static_cast<double>(std::abs(step));
  const Value count =
      integer_scalar(max((step > 0 ? stop - first : first - stop) + (stride - 1), 0.0) / stride);

  int64_t window = step == 1 ? constant_integer(integer_scalar(end - start)).value_or(0) : 0;
  if (window <= 0 || window > kMaxExtent) window = 0;
  if (window > 0 && !constant_integer(count) && interval_of(start).high > kMaxExtent &&
      depends_on_step(start)) {
    // A loop with a run-time length that walks a tensor. Its body needs a fixed size to work on.
    first = first + call.builder().check(equal(count, static_cast<double>(window)),
                                         "took a slice that runs past the end of its tensor");
    return sliced(x, axis, first, step, {window});
  }
  const int64_t most = std::min(window > 0 ? window : INT64_MAX, x.value.dim(axis));
  return sliced(x, axis, first, step,
                extent_for(call, count, most, x.axes[axis].count.has_value()));
}

Outputs slice_sized(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const std::vector<Value> starts = size_list(call, "starts", 1), ends = size_list(call, "ends", 2);
  const size_t count = starts.size();
  const Integers axes = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, std::ssize(starts))), x.value.rank());
  const Integers steps = call.attribute_or_input("steps", 4).value_or(Integers(count, 1));
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "'starts', 'ends', 'axes' and 'steps' differ in length");
  for (size_t i = 0; i < count; ++i) {
    require(steps[i] != 0, "a step is 0");
    x = slice_axis(call, x, static_cast<int>(axes[i]), starts[i], ends[i],
                   std::clamp(steps[i], -kMaxExtent, kMaxExtent));
  }
  return {x};
}

std::vector<Value> piece_sizes(const Call& call, Value length) {
  const auto pieces = static_cast<int64_t>(call.output_count());
  require(call.integer("num_outputs", pieces) == pieces, "'num_outputs' differs from its outputs");
  if (call.has("split") || call.has_input(1)) return size_list(call, "split", 1);
  const auto divisor = static_cast<double>(pieces);
  // Before opset 18 they must be equal, or else they do not add up.
  if (call.opset() < 18) return {call.output_count(), integer_scalar(length / divisor)};
  const Value each = integer_scalar((length + (divisor - 1)) / divisor);
  std::vector<Value> sizes;
  for (int64_t i = 0; i < pieces; ++i)
    sizes.push_back(integer_scalar(min(max(length - each * static_cast<double>(i), 0.0), each)));
  return sizes;
}

Outputs split(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const int axis = call.axis(x.value.rank(), 0);
  const Value length = x.axes[axis].size(call.builder());
  const std::vector<Value> sizes = piece_sizes(call, length);
  Value start = Extent{0}.size(call.builder()), total = start;
  for (const Value size : sizes) total = integer_scalar(total + size);
  x.value = provided(x.value, equal(total, length), "has sizes that do not add up");
  Outputs pieces;
  for (const Value size : sizes) {
    const Extent extent = extent_for(call, size, x.value.dim(axis), x.axes[axis].count.has_value());
    pieces.push_back(sliced(x, axis, start, 1, extent));
    start = integer_scalar(start + size);
  }
  return pieces;
}

Outputs concat(const Call& call) {
  std::vector<Sized> pieces;
  for (size_t i = 0; i < call.input_count(); ++i)
    pieces.push_back(Sized::in_place(call.operand(i)));
  return {concatenated(call, pieces, call.axis(pieces[0].value.rank(), {}))};
}

/// The true elements start at `before`, and all others of the extent are `fill`.
Sized padded_with(Sized x, int axis, Value before, const Extent& extent, Value fill) {
  Builder& builder = *x.value.builder;
  const std::optional<int64_t> shift = constant_integer(before);
  if (const auto known = builder.evaluate(fill); known && shift && std::abs(*shift) < kMaxExtent) {
    Shape befores(x.axes.size()), afters(x.axes.size());
    befores[axis] = *shift;
    afters[axis] = extent.capacity - x.value.dim(axis) - *shift;
    const Value y = builder.pad(x.filled(known->at(0), {axis}), befores, afters, known->at(0));
    x.axes[axis] = extent;
    return {y, x.axes};
  }
  const Value source = arange(builder, DType::I64, extent.capacity) - before;
  const Value inside = (source >= 0.0) & (source < x.axes[axis].size(builder));
  x = taken(x, axis, source, extent);
  return {select(along(inside, axis, x.value.rank()), x.value, fill), x.axes};
}

/// Pads with the axis's own elements. Negative amounts crop first.
Sized padded_from_inside(const Sized& x, int axis, Value before, Value after, const Extent& extent,
                         const std::string& mode) {
  Builder& builder = *x.value.builder;
  const Value first = integer_scalar(max(-before, 0.0));
  const Value size = integer_scalar(max(x.axes[axis].size(builder) + min(after, 0.0) - first, 1.0));
  Value source = arange(builder, DType::I64, extent.capacity) - integer_scalar(max(before, 0.0));
  if (mode == "edge") {
    source = max(min(source, size - 1.0), 0.0);
  } else {
    const Value period = mode == "wrap" ? size : integer_scalar(max(size * 2.0 - 2.0, 1.0));
    source = map(ScalarOp::Mod, source, period);
    if (mode == "reflect") source = select(source < size, source, period - source);
  }
  return taken(x, axis, source + first, extent);
}

Outputs padding(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const DType dtype = x.value.dtype();
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Value stated = call.builder().full({}, Scalar::of(dtype, call.real("value", 0)));
  const bool is_given = call.has_input(2) && call.input(2).node().count() > 0;
  const Value fill = is_given ? reshape(cast(call.input(2), dtype), {}) : stated;
  const std::vector<Value> pads = size_list(call, "pads", 1);
  const Integers axes = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, x.value.rank())), x.value.rank());
  require(pads.size() == 2 * axes.size(), "'pads' has ", pads.size(), " values, but needs ",
          2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Value before = pads[i], after = pads[axes.size() + i];
    if (constant_integer(before) == 0 && constant_integer(after) == 0) continue;
    x = x.packed(axis);
    const Value size = x.axes[axis].size(call.builder()) + before + after;
    const Extent extent =
        extent_for(call, size, INT64_MAX, constant_integer(before + after).has_value());
    x = mode == "constant" ? padded_with(x, axis, before, extent, fill)
                           : padded_from_inside(x, axis, before, after, extent, mode);
  }
  return {x};
}

}  // namespace

SizeRules slicing_size_rules() {
  return {
      {{"Concat"}, concat},
      {{"Pad"}, padding, {1}, false, true},
      {{"Slice"}, slice_sized, {1, 2}, true},
      {{"Split"}, split, {1}, true},
  };
}

}  // namespace ingot::frontend
