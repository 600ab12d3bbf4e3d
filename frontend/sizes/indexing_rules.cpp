// Gathers, scatters and sorting, where sizes vary.
#include <algorithm>
#include <cmath>

#include "frontend/sizes/rules.h"
#include "ir/graph/prover.h"

namespace ingot::frontend {
namespace {

/// Indices into the axes `indexed`, counted from the front. One that lies beyond a true size is put
/// beyond any capacity, so that the run reports it. Several axes lie along the indices' last.
Value resolved(const Sized& indices, const Extents& indexed) {
  Builder& builder = *indices.value.builder;
  std::vector<Value> sizes;
  for (const Extent& extent : indexed) sizes.push_back(extent.size(builder));
  const Value size = sizes.size() == 1 ? sizes[0] : stack(sizes, 0);
  require(!is_float(indices.value.dtype()), "indices must be integers");
  const Value given = cast(indices.value, DType::I64);
  const Value index = select(given < 0.0, given + size, given);
  return select((index >= 0.0) & (index < size), index, 0x1p62);
}

Prover prover_for(Value x) {
  return Prover([builder = x.builder](NodeId id) -> const Node& { return builder->node(id); });
}

/// The index at `at` as a formula of those coordinates, if it has one that stays within `extent`.
std::optional<Index> safe_formula(const Sized& indices, const Coords& at, const Extent& extent) {
  Builder& builder = *indices.value.builder;
  std::optional<Index> index = prover_for(indices.value).index_of(indices.value.id, at);
  if (!index || !index->is_affine() || index->min() < 0 || index->max() >= extent.capacity)
    return std::nullopt;
  Value largest = Extent{index->constant()}.size(builder);
  for (const auto& [coefficient, atom] : index->terms()) {
    if (coefficient < 0 || atom->id >= indices.value.rank() ||
        indices.axes[atom->id].is_scattered())
      return std::nullopt;
    largest =
        largest + (indices.axes[atom->id].size(builder) - 1.0) * static_cast<double>(coefficient);
  }
  return is_proved(largest < extent.size(builder)) ? index : std::nullopt;
}

Value for_reading(const Sized& indices, const Extents& indexed) {
  Builder& builder = *indices.value.builder;
  // Positions that only count along an axis need neither a mask nor a check, and make a View.
  Shape shape = indices.value.shape();
  if (indexed.size() > 1) shape.back() = 1;
  Coords at = variables(shape);
  std::vector<Value> formulas;
  for (size_t i = 0; i < indexed.size() && indices.value.node().count() > 0; ++i) {
    if (indexed.size() > 1) at.back() = static_cast<int64_t>(i);
    if (const auto index = safe_formula(indices, at, indexed[i]))
      formulas.push_back(builder.iota(DType::I64, shape, *index));
  }
  if (formulas.size() == indexed.size())
    return formulas.size() == 1 ? formulas[0] : builder.concat(formulas, -1);

  const bool fixed =
      std::ranges::none_of(indexed, [](const Extent& e) { return e.count.has_value(); });
  return fixed ? indices.filled(0) : Sized(resolved(indices, indexed), indices.axes).filled(0);
}

Outputs gather(const Call& call) {
  Sized data = Sized::in_place(call.operand(0));
  const Sized indices = Sized::in_place(call.operand(1));
  const int axis = call.axis(data.value.rank(), 0);
  data = data.packed(axis);
  const Value positions = for_reading(indices, {data.axes[axis]});
  const Value result = call.builder().take(data.value, positions, axis);
  return {Sized(result,
                joined(joined(part(data.axes, 0, axis), indices.axes), part(data.axes, axis + 1)))};
}

/// The data with room for all of the indices' padding along the other axes.
Value wide_enough(Value data, Value indices, int indexed) {
  require(indices.rank() == data.rank(), "the indices must have the rank of the data");
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (axis != indexed && indices.dim(axis) > data.dim(axis))
      data = with_capacity(data, axis, indices.dim(axis));
  }
  return data;
}

Value within_other_axes(const Sized& data, const Sized& indices, int indexed) {
  Builder& builder = *data.value.builder;
  Value fits = mask(builder, {}, {});
  for (int axis = 0; axis < data.value.rank(); ++axis) {
    if (axis != indexed)
      fits = fits & (indices.axes[axis].size(builder) <= data.axes[axis].size(builder));
  }
  return builder.check(elements_of(fits)[0], "has indices that are larger than its data");
}

Outputs gather_elements(const Call& call) {
  const Sized data = call.operand(0), indices = call.operand(1);
  const int axis = call.axis(data.value.rank(), 0);
  const Value source = wide_enough(data.value, indices.value, axis);
  const Value positions = cast(for_reading(indices, {data.axes[axis]}), DType::I64) +
                          within_other_axes(data, indices, axis);
  return {Sized(take_along(source, positions, axis), indices.axes)};
}

/// For GatherND and ScatterND: the axes that the indices address, and those of the elements moved.
std::pair<Extents, Extents> addressed(const Sized& data, const Sized& indices, int64_t batch) {
  const int64_t depth = indices.value.dim(-1);
  require(
      batch >= 0 && depth > 0 && batch + depth <= data.value.rank() && !indices.axes.back().count,
      "the indices do not fit the rank of the data");
  return {part(data.axes, batch, batch + depth),
          joined(part(indices.axes, 0, indices.axes.size() - 1), part(data.axes, batch + depth))};
}

Outputs gather_nd(const Call& call) {
  const Sized data = call.operand(0);
  Sized indices = call.operand(1);
  const int64_t batch = call.integer("batch_dims", 0);
  indices = conformed(indices, joined(part(data.axes, 0, batch), part(indices.axes, batch)));
  const auto [indexed, moved] = addressed(data, indices, batch);
  const Outputs result =
      import_at_capacity(call, {{0, data.value}, {1, for_reading(indices, indexed)}});
  return {Sized(result[0].tensor(), moved)};
}

/// The padding's updates go to one more element at the end of `axis`, which is then dropped.
Outputs scatter_with_spare(const Call& call, const Sized& data, Value room, int axis, Value indices,
                           Value updates) {
  Value result =
      import_at_capacity(
          call, {{0, with_capacity(room, axis, room.dim(axis) + 1)}, {1, indices}, {2, updates}})[0]
          .tensor();
  for (int i = 0; i < result.rank(); ++i) result = with_capacity(result, i, data.value.dim(i));
  return {Sized(result, data.axes)};
}

/// Whether each true element's indices are its own position.
bool are_own_positions(const Sized& indices) {
  Prover prover = prover_for(indices.value);
  Coords at = variables(indices.value.shape());
  std::vector<Index> facts;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const std::optional<Value>& count = indices.axes[axis].count;
    if (const auto size = count ? prover.index_of(count->id, {}) : std::nullopt)
      facts.push_back(*size - 1 - at[axis]);
  }
  for (int64_t i = 0; i < indices.value.dim(-1); ++i) {
    at.back() = i;
    if (prover.index_of(indices.value.id, at, facts) != at[i]) return false;
  }
  return true;
}

Outputs scatter_nd(const Call& call) {
  const Sized data = call.operand(0), indices = call.operand(1);
  const auto [indexed, moved] = addressed(data, indices, 0);
  // PyTorch exports `x[..., :n] = y` like this. Where n is the whole axis, the result is y.
  if (call.text("reduction", "none") == "none" && indices.axes.size() == indexed.size() + 1 &&
      std::ranges::equal(moved, data.axes, &Extent::same_size) && are_own_positions(indices)) {
    return {conformed(call.operand(2), data.axes)};
  }
  Integers spare(indexed.size());
  spare[0] = data.value.dim(0);
  const Value positions = select(indices.present(), resolved(indices, indexed),
                                 integer_constant(call.builder(), spare));
  return scatter_with_spare(call, data, data.value, 0, positions,
                            conformed(call.operand(2), moved).value);
}

Outputs scatter_elements(const Call& call) {
  const Sized data = call.operand(0), indices = call.operand(1);
  const int axis = call.axis(data.value.rank(), 0);
  const Value room = wide_enough(data.value, indices.value, axis);
  const Value positions = select(indices.present(), resolved(indices, {data.axes[axis]}),
                                 static_cast<double>(room.dim(axis))) +
                          within_other_axes(data, indices, axis);
  return scatter_with_spare(call, data, room, axis, positions,
                            conformed(call.operand(2), indices.axes).value);
}

Outputs top_k(const Call& call) {
  call.ignore({"sorted"});
  Builder& builder = call.builder();
  const Sized x = call.operand(0);
  const int axis = call.axis(x.value.rank(), -1);
  const Value k =
      call.has("k") ? Extent{call.integer("k")}.size(builder) : integer_scalar(call.input(1));
  Extents axes = x.axes;
  axes[axis] = extent_for(call, k, x.value.dim(axis));
  // The sort is stable and takes NaN for the largest value, so the padding comes last.
  const bool largest = call.flag("largest", true);
  const DType dtype = x.value.dtype();
  const Value keys = x.filled(largest           ? Scalar::lowest(dtype)
                              : is_float(dtype) ? Scalar::of(dtype, NAN)
                                                : Scalar::highest(dtype));
  const Value order = builder.sort_positions(largest ? ScalarOp::Max : ScalarOp::Min, keys, axis);
  const Value positions = with_capacity(order, axis, axes[axis].capacity) +
                          builder.check(elements_of(k <= x.axes[axis].size(builder))[0],
                                        "has a k that is larger than its axis");
  return {Sized(take_along(x.value, positions, axis), axes), Sized(positions, axes)};
}

Outputs roi_align(const Call& call) {
  const Sized x = call.operand(0), boxes = call.operand(1);
  require(boxes.value.rank() == 2 && !boxes.axes[1].count && x.value.rank() == 4,
          "it needs a batch of images, and 4 coordinates for each box");
  const Sized images = conformed(call.operand(2), {boxes.axes[0]});
  Sized pooled = import_at_capacity(
      call, {{0, at_capacity(x)}, {1, boxes.filled(0)}, {2, for_reading(images, {x.axes[0]})}})[0];
  pooled.axes[0] = boxes.axes[0];
  pooled.axes[1] = x.axes[1];
  return {pooled};
}

Outputs reverse_sequence(const Call& call) {
  const Sized x = call.operand(0);
  const Extent& steps = x.axes[normalize_axis(call.integer("time_axis", 0), x.value.rank())];
  const Extent& rows = x.axes[normalize_axis(call.integer("batch_axis", 1), x.value.rank())];
  const Value lengths = conformed(call.operand(1), {rows}).filled(0);
  // The operator reports a negative length.
  const Value checked =
      select(lengths <= cast(steps.size(call.builder()), lengths.dtype()), lengths, -1.0);
  return {Sized(import_at_capacity(call, {{0, x.value}, {1, checked}})[0].tensor(), x.axes)};
}

}  // namespace

SizeRules indexing_size_rules() {
  return {
      {{"Gather"}, gather},
      {{"GatherElements"}, gather_elements},
      {{"GatherND"}, gather_nd},
      {{"GridSample"}, [](const Call& call) { return follow_sizes(call, Reach::Samples); }},
      {{"ReverseSequence"}, reverse_sequence},
      {{"RoiAlign"}, roi_align},
      {{"Scatter", "ScatterElements"}, scatter_elements},
      {{"ScatterND"}, scatter_nd},
      {{"TopK"}, top_k, {1}, true},
  };
}

}  // namespace ingot::frontend
