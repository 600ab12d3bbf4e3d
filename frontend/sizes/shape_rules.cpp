// Operators that read, make or regroup sizes that vary.
#include <algorithm>

#include "frontend/ops/sampling.h"
#include "frontend/sizes/rules.h"

namespace ingot::frontend {
namespace {

Extents extents_in(const Call& call, size_t i) {
  Extents axes;
  for (const Value size : size_list(call, "", i)) axes.push_back(extent_for(call, size));
  return axes;
}

Outputs shape_of(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const int64_t rank = x.value.rank();
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const int64_t start = bound(call.integer("start", 0)), end = bound(call.integer("end", rank));
  return slice(x.shape(), 0, start, std::max<int64_t>(end - start, 0));
}

Outputs size(const Call& call) { return total_size(call.builder(), extents_of(call.operand(0))); }

Outputs import_reshape(const Call& call) {
  Builder& builder = call.builder();
  const Sized x = Sized::in_place(call.operand(0));
  std::vector<Value> sizes = size_list(call, "shape", 1);
  const bool allows_zero = call.flag("allowzero");
  std::optional<size_t> open;
  Value others = Extent{1}.size(builder);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (constant_integer(sizes[i]) == 0 && !allows_zero)
      sizes[i] = x.axes[normalize_axis(static_cast<int64_t>(i), x.value.rank())].size(builder);
    if (constant_integer(sizes[i]) != -1) {
      others = integer_scalar(others * sizes[i]);
      continue;
    }
    require(!open, "its shape has more than one -1");
    open = i;
  }
  if (open) {
    const Value all = total_size(builder, x.axes);
    sizes[*open] = exact_quotient(all, others).value_or(integer_scalar(all / max(others, 1.0)));
  }
  if (const std::optional<Extents> same = regrouped(builder, x.axes, sizes))
    return {Sized(reshape(x.value, capacities(*same)), *same)};

  int64_t most = x.value.node().count();
  for (const Value size : sizes) most /= std::max<int64_t>(constant_integer(size).value_or(1), 1);
  Extents axes;
  for (const Value size : sizes) {
    const bool has_room = !call.operand(0).sizes.empty() &&
                          interval_of(size).high <= static_cast<double>(x.value.node().count());
    axes.push_back(extent_for(call, size, axes.size() == open ? most : INT64_MAX, has_room));
  }
  return {reshaped(x, axes)};
}

Sized regrouped_as(const Sized& x, const Extents& axes) {
  return {reshape(x.value, capacities(axes)), axes};
}

Outputs flatten_sized(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const int rank = x.value.rank();
  const int axis = call.integer("axis", 1) == rank ? rank : call.axis(rank, 1);
  return {regrouped_as(x, {merged(call.builder(), part(x.axes, 0, axis)),
                           merged(call.builder(), part(x.axes, axis))})};
}

Outputs squeeze(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const Integers named =
      normalize_axes(call.attribute_or_input("axes", 1).value_or(Integers{}), x.value.rank());
  Extents ones = x.axes, kept;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    const Extent& extent = x.axes[axis];
    require(!named.empty() || !extent.count || interval_of(*extent.count).low > 1,
            "with no 'axes', the rank of its result would vary from run to run");
    if (named.empty() ? extent.is_one() : std::ranges::count(named, axis) > 0) {
      ones[axis] = {1};
    } else {
      kept.push_back(extent);
    }
  }
  return {regrouped_as(conformed(x, ones), kept)};
}

Outputs unsqueeze_sized(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  Integers added = call.attribute_or_input("axes", 1).value_or(Integers{});
  added = normalize_axes(added, x.value.rank() + static_cast<int>(added.size()));
  std::ranges::sort(added);
  Extents axes = x.axes;
  for (const int64_t axis : added) axes.insert(axes.begin() + axis, {1});
  return {regrouped_as(x, axes)};
}

Outputs transpose_sized(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const Value moved = import_at_capacity(call, {{0, x.value}})[0].tensor();
  Extents axes(x.axes.rbegin(), x.axes.rend());
  const Integers order = normalize_axes(call.integers("perm"), x.value.rank());
  for (size_t i = 0; i < order.size(); ++i) axes[i] = x.axes[order[i]];
  return {Sized(moved, axes)};
}

Outputs space_to_depth(const Call& call) {
  Sized x = Sized::in_place(call.operand(0));
  const int64_t block = call.integer("blocksize");
  require(x.value.rank() == 4 && !x.axes[1].count && block > 0 && block < kMaxExtent,
          "it needs images with a fixed number of channels, and a positive 'blocksize'");
  Extents axes = x.axes;
  for (const int axis : {2, 3}) {
    const Value size = x.axes[axis].size(call.builder());
    axes[axis] = extent_for(call, size / static_cast<double>(block), INT64_MAX, true);
    x.axes[axis] = merged(call.builder(), {axes[axis], {block}});
  }
  const Value whole = conformed(Sized::in_place(call.operand(0)), x.axes).value;
  const Value y = import_at_capacity(call, {{0, whole}})[0].tensor();
  axes[1] = {y.dim(1)};
  return {Sized(y, axes)};
}

Outputs expand(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  Extents wanted = extents_in(call, 1);
  // Where the shape only repeats a size, the axis stays as it lies.
  for (size_t i = 1; i <= std::min(wanted.size(), x.axes.size()); ++i) {
    if (wanted[wanted.size() - i].same_size(x.axes[x.axes.size() - i]))
      wanted[wanted.size() - i] = {1};
  }
  const Extents axes = broadcast_extents({x.axes, wanted});
  return {Sized(call.builder().broadcast(stretched(x, axes).value, capacities(axes)), axes)};
}

Outputs tile(const Call& call) {
  const Sized x = Sized::in_place(call.operand(0));
  const Extents repeats = extents_in(call, 1);
  require(repeats.size() == x.axes.size(), "it needs one repeat count for each axis");
  Extents axes;
  for (size_t i = 0; i < repeats.size(); ++i)
    axes.push_back(merged(call.builder(), {repeats[i], x.axes[i]}));
  const Value counts = integer_constant(call.builder(), capacities(repeats));
  return {Sized(import_at_capacity(call, {{0, x.value}, {1, counts}})[0].tensor(), axes)};
}

Outputs constant_of_shape(const Call& call) {
  const Extents axes = extents_in(call, 0);
  const Value shape = integer_constant(call.builder(), capacities(axes));
  return {Sized(import_at_capacity(call, {{0, shape}})[0].tensor(), axes)};
}

Outputs eye_like(const Call& call) {
  const Sized x = call.operand(0);
  return {Sized(import_at_capacity(call, {{0, x.value}})[0].tensor(), x.axes)};
}

Outputs grid_of_any_size(const Call& call) { return {affine_grid(call, extents_in(call, 1))}; }

Outputs import_range(const Call& call) {
  call.ignore({"stash_type"});
  const auto scalar = [&](size_t i) {
    const Value x = reshape(call.input(i), {});
    return is_float(x.dtype()) ? elements_of(widen(x))[0] : integer_scalar(x);
  };
  const Value start = scalar(0), span = scalar(1) - start, step = scalar(2);
  const Value sign = map(ScalarOp::Sign, step);
  const Value count = is_float(step.dtype())
                          ? max(cast(map(ScalarOp::Ceil, span / step), DType::I64), 0.0)
                          : max((span + step) * sign - 1.0, 0.0) / (step * sign);
  const Extent extent = extent_for(call, count);
  const Value values = arange(call.builder(), start.dtype(), extent.capacity) * step + start;
  return {Sized(cast(values, call.input(0).dtype()), {extent})};
}

Outputs trilu(const Call& call) {
  Builder& builder = call.builder();
  if (!call.has_input(1) || builder.evaluate(call.input(1)))
    return follow_sizes(call, Reach::Elementwise);
  const Sized x = call.operand(0);
  const Shape plane{x.value.dim(-2), x.value.dim(-1)};
  const Coords at = variables(plane);
  const Value diagonal = builder.iota(DType::I64, plane, at[1] - at[0]),
              k = integer_scalar(call.input(1));
  return {Sized(select(call.flag("upper", true) ? k <= diagonal : diagonal <= k, x.value, 0.0),
                x.axes)};
}

}  // namespace

SizeRules shape_size_rules() {
  return {
      {{"AffineGrid"}, grid_of_any_size, {1}},
      {{"ConstantOfShape"}, constant_of_shape, {0}},
      {{"Expand"}, expand, {1}},
      {{"EyeLike"}, eye_like},
      {{"Flatten"}, flatten_sized},
      {{"Range"}, import_range, {0, 1, 2}},
      {{"Reshape"}, import_reshape, {1}},
      {{"Shape"}, shape_of},
      {{"Size"}, size},
      {{"SpaceToDepth"}, space_to_depth},
      {{"Squeeze"}, squeeze},
      {{"Tile"}, tile, {1}},
      {{"Transpose"}, transpose_sized},
      {{"Trilu"}, trilu, {1}, true, true},
      {{"Unsqueeze"}, unsqueeze_sized},
  };
}

}  // namespace ingot::frontend
