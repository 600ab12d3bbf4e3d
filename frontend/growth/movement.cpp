// The rules of the operators that make, rearrange or index tensors that grow.
#include <algorithm>

#include "frontend/growth/rules.h"

namespace ingot::frontend {
namespace {

using Sizes = std::vector<Affine>;

Outputs shape_of(const GrowingCall& op) {
  Builder& builder = op.call.builder();
  const Sizes sizes = op.sizes(0);
  const int64_t rank = std::ssize(sizes);
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  std::vector<Value> parts{integer_constant(builder, {})};
  for (const Affine& n :
       part(sizes, bound(op.call.integer("start", 0)), bound(op.call.integer("end", rank)))) {
    parts.push_back(reshape(op.growth.value_of(n), {1}));
  }
  return builder.concat(parts, 0);
}

/// `y` has the elements of input 0 in the same order. An axis that grows must stay whole.
Operand regrouped(const GrowingCall& op, Value y) {
  const Value x = op.input(0);
  std::vector<int> axes;
  for (const int axis : op.call.operand(0).growing_axes) {
    const int64_t before = element_count(part(x.shape(), 0, axis));
    int to = 0;
    while (to < y.rank() &&
           (y.dim(to) != x.dim(axis) || element_count(part(y.shape(), 0, to)) != before)) {
      ++to;
    }
    require(to < y.rank(), "it merges or splits an axis that grows with the cache");
    axes.push_back(to);
  }
  return growing(y, axes);
}

Outputs same_order(const GrowingCall& op) {
  op.require_fixed_from(1);
  return {regrouped(op, op.plain()[0].tensor())};
}

Outputs squeeze(const GrowingCall& op) {
  require(!op.call.attribute_or_input("axes", 1).value_or(Integers{}).empty(),
          "without 'axes', its rank would depend on the length of the cache");
  return same_order(op);
}

Outputs import_reshape(const GrowingCall& op) {
  const Sizes target = op.growth.affine(op.call.input(1), "its shape");
  const Value shape = integer_constant(op.call.builder(), op.growth.held_shape(target));
  const Operand y = regrouped(op, op.plain({{1, shape}})[0].tensor());
  for (int axis = 0; axis < std::ssize(target); ++axis) {
    const bool copies = target[axis] == Affine{} && !op.call.flag("allowzero");
    require(target[axis] == Affine{-1, 0} ||
                op.growth.size(y, axis) == (copies ? op.sizes(0).at(axis) : target[axis]),
            "its shape does not fit its input for every length of cache");
  }
  return {y};
}

Outputs import_transpose(const GrowingCall& op) {
  const Value y = op.plain()[0].tensor();
  const Integers order = op.call.integers("perm");
  const Sizes from = op.sizes(0);
  Sizes sizes(from.rbegin(), from.rend());
  for (size_t i = 0; i < order.size(); ++i) sizes[i] = from[normalize_axis(order[i], y.rank())];
  return {op.growth.with_sizes(y, sizes)};
}

Outputs expand(const GrowingCall& op) {
  const Sizes sizes = broadcast_sizes(op.sizes(0), op.growth.affine(op.call.input(1), "its shape"));
  return {op.growth.with_sizes(
      op.call.builder().broadcast(op.input(0), op.growth.held_shape(sizes)), sizes)};
}

Outputs constant_of_shape(const GrowingCall& op) {
  const Sizes sizes = op.growth.affine(op.call.input(0), "its shape");
  const Value shape = integer_constant(op.call.builder(), op.growth.held_shape(sizes));
  return {op.growth.with_sizes(op.plain({{0, shape}})[0].tensor(), sizes)};
}

Outputs import_range(const GrowingCall& op) {
  op.call.ignore({"stash_type"});
  const auto bound = [&](size_t i, std::string_view what) {
    // Some exports count in floats, which hold any length exactly.
    Value x = reshape(op.call.input(i), {});
    while (x.dtype() == DType::F32 && x.node().op == Op::Map && x.node().scalar == ScalarOp::Cast)
      x.id = x.node().inputs[0];
    const std::optional<Tensor> known = op.call.builder().evaluate(x);
    const bool is_whole = known && known->at(0) == Scalar::of(x.dtype(), 0);
    return is_whole ? Affine{} : op.growth.affine(x, what)[0];
  };
  require(op.call.known_real(2, "its step") == 1, "a run-time range must have a step of 1");
  const Affine start = bound(0, "its start");
  Affine count = bound(1, "its limit") - start;
  if (count.slope == 0) count.base = std::max<int64_t>(count.base, 0);
  const Value steps = arange(op.call.builder(), DType::I64, op.growth.held_shape({count})[0]);
  const Value positions = start == Affine{} ? steps : steps + op.growth.value_of(start);
  return {op.growth.with_sizes(cast(positions, op.input(0).dtype()), {count})};
}

/// A slice's bound within [0, size], where it is the same expression for every length.
Affine clamped(const Growth& growth, Affine bound, const Affine& size) {
  bound.base = std::clamp(bound.base, -kMaxExtent, kMaxExtent);
  if (growth.greatest(bound) < 0) {
    bound = bound + size;
    if (growth.greatest(bound) <= 0) return {};
  }
  if (growth.least(bound) >= 0 && growth.least(bound - size) >= 0) return size;
  require(growth.least(bound) >= 0 && growth.least(size - bound) >= 0,
          "it reaches the end of an axis at some lengths of cache only; lower --max-length to the "
          "model's window or its number of positions");
  return bound;
}

Outputs import_slice(const GrowingCall& op) {
  const Call& call = op.call;
  const auto bounds = [&](const char* name, size_t i) {
    const Value given =
        call.has(name) ? integer_constant(call.builder(), call.integers(name)) : call.input(i);
    return op.growth.affine(given, message("its '", name, "'"));
  };
  const Sizes starts = bounds("starts", 1), ends = bounds("ends", 2);
  Value x = op.input(0);
  const Integers axes = normalize_axes(
      call.attribute_or_input("axes", 3).value_or(range(0, std::ssize(starts))), x.rank());
  const Integers steps = call.attribute_or_input("steps", 4).value_or(Integers(axes.size(), 1));
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "'starts', 'ends', 'axes' and 'steps' differ in length");
  Sizes sizes = op.sizes(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    Affine& size = sizes[axes[i]];
    const bool is_fixed = size.slope == 0 && starts[i].slope == 0 && ends[i].slope == 0;
    require(steps[i] == 1 || (steps[i] > 0 && is_fixed),
            "a slice that depends on the length of the cache must have a step of 1");
    const Affine start = clamped(op.growth, starts[i], size);
    size = clamped(op.growth, ends[i], size) - start;
    if (size.slope == 0) size.base = divide_up(std::max<int64_t>(size.base, 0), steps[i]);
    const int64_t count = op.growth.held_shape({size})[0];
    if (start.slope == 0) {
      x = slice(x, axes[i], count > 0 ? start.base : 0, count, steps[i]);
    } else {
      const Value rows = arange(call.builder(), DType::I64, count) + op.growth.value_of(start);
      const auto last = static_cast<double>(x.dim(axes[i]) - 1);
      x = call.builder().take(x, size.slope == 0 ? rows : min(rows, last), axes[i]);
    }
  }
  return {op.growth.with_sizes(x, sizes)};
}

Outputs concat(const GrowingCall& op) {
  const int axis = op.call.axis(op.input(0).rank(), {});
  Operand all = op.call.operand(0);
  for (size_t i = 1; i < op.call.input_count(); ++i)
    all = op.growth.join(all, op.call.operand(i), axis);
  return {all};
}

/// For an operator whose results keep input 0's axes, and which leaves those that grow alone.
Outputs beside_growing_axes(const GrowingCall& op) {
  op.require_fixed_from(1);
  const Operand& x = op.call.operand(0);
  Outputs outputs = op.plain();
  for (Operand& y : outputs) {
    for (const int axis : x.growing_axes) {
      require(y.tensor().dim(axis) == x.value.dim(axis),
              "it changes an axis that grows with the cache");
    }
    y = growing(y.value, x.growing_axes);
  }
  return outputs;
}

Outputs split(const GrowingCall& op) {
  require(!grows(op.call.operand(0), op.call.axis(op.input(0).rank(), 0)),
          "it splits an axis that grows with the cache");
  return beside_growing_axes(op);
}

/// Indices into an axis of this true size, as indices into the held one. One that is out of range
/// stays so.
Value into_held(const Growth& growth, Value indices, const Affine& size) {
  indices = cast(indices, DType::I64);
  if (size.slope == 0) return indices;
  const Value count = growth.value_of(size);
  const Value from_start = select(indices < 0.0, indices + count, indices);
  return select((from_start >= 0.0) & (from_start < count), from_start,
                static_cast<double>(growth.greatest(size)));
}

/// What lies beyond the true size of `indices` must not count as a fault.
Value harmless(const Growth& growth, Value values, const Operand& indices) {
  for (const int axis : indices.growing_axes)
    values = select(growth.inside(indices, axis), values, 0.0);
  return values;
}

Outputs gather(const GrowingCall& op) {
  const Sizes data = op.sizes(0);
  const int axis = op.call.axis(op.input(0).rank(), 0);
  const Value indices =
      harmless(op.growth, into_held(op.growth, op.input(1), data[axis]), op.call.operand(1));
  return {
      op.growth.with_sizes(op.plain({{1, indices}})[0].tensor(),
                           joined(joined(part(data, 0, axis), op.sizes(1)), part(data, axis + 1)))};
}

Outputs gather_nd(const GrowingCall& op) {
  const Sizes data = op.sizes(0), outer = op.sizes(1);
  const int64_t depth = op.input(1).dim(-1);
  require(
      op.call.integer("batch_dims", 0) == 0 && outer.back().slope == 0 && depth <= std::ssize(data),
      "these indices are not supported for a tensor that grows with the cache");
  std::vector<Value> coords;
  coords.reserve(depth);
  for (int64_t i = 0; i < depth; ++i)
    coords.push_back(into_held(op.growth, slice(op.input(1), -1, i, 1), data[i]));
  const Value indices =
      harmless(op.growth, op.call.builder().concat(coords, -1), op.call.operand(1));
  return {op.growth.with_sizes(op.plain({{1, indices}})[0].tensor(),
                               joined(part(outer, 0, outer.size() - 1), part(data, depth)))};
}

/// PyTorch exports `x[..., :n] = y` like this. Where n is the whole axis, the result is y.
Outputs scatter_nd(const GrowingCall& op) {
  const Operand& indices = op.call.operand(1);
  const int64_t depth = op.input(1).dim(-1);
  bool replaces_all = op.call.text("reduction", "none") == "none" && op.sizes(0) == op.sizes(2) &&
                      op.input(1).rank() == depth + 1 &&
                      part(op.sizes(1), 0, depth) == part(op.sizes(0), 0, depth);
  Coords at = variables(op.input(1).shape());
  for (int64_t i = 0; i < depth && replaces_all; ++i) {
    at.back() = i;
    replaces_all =
        op.growth.prover().index_of(indices.value.id, at, op.growth.within(indices, at)) == at[i];
  }
  require(replaces_all, "it writes to a part of a tensor that grows with the cache");
  return {op.call.operand(2)};
}

Outputs trilu(const GrowingCall& op) {
  Builder& builder = op.call.builder();
  const Value x = op.input(0);
  const Shape plane{x.dim(-2), x.dim(-1)};
  const Coords at = variables(plane);
  const Value diagonal = builder.iota(DType::I64, plane, at[1] - at[0]);
  const Value k = op.call.has_input(1) ? reshape(op.call.input(1), {}) : like(diagonal, 0);
  const Value kept = op.call.flag("upper", true) ? k <= diagonal : diagonal <= k;
  return {growing(select(kept, x, 0.0), op.call.operand(0).growing_axes)};
}

}  // namespace

Rules growing_movement_rules() {
  return {
      {"Concat", concat},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", expand},
      {"Flatten", same_order},
      {"Gather", gather},
      {"GatherND", gather_nd},
      {"Range", import_range},
      {"Reshape", import_reshape},
      {"ScatterND", scatter_nd},
      {"Shape", shape_of},
      {"Slice", import_slice},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", beside_growing_axes},
      {"Transpose", import_transpose},
      {"Trilu", trilu},
      {"Unsqueeze", same_order},
  };
}

}  // namespace ingot::frontend
