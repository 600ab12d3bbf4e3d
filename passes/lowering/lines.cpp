// Kernels whose elements depend on the others of their line: scans, sorts, scatters, suppression.
#include <algorithm>
#include <bit>

#include "ir/multiples.h"
#include "passes/analysis/patterns.h"
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "runtime/suppression.h"

namespace ingot {
namespace {

/// One thread walks a line of up to this many elements, or each of this many lines.
constexpr int64_t kLongestSerialLine = 32, kSerialLines = 1 << 15;

/// (kRow, kColumn) as coordinates whose last axis is the column.
Coords line_coords(const Shape& shape) {
  const Shape outer(shape.begin(), shape.end() - 1);
  Coords coords = unflatten(Index::variable(kRow, element_count(outer)), outer);
  coords.push_back(Index::variable(kColumn, shape.back()));
  return coords;
}

Body computed_at(Lowering& lowering, NodeId id, const Coords& coords) {
  BodyBuilder builder(lowering, 1);
  return builder.finish(builder.value(id, coords));
}

/// For a value that a kernel reads many times over, and must find the same each time.
Body loaded_at(Lowering& lowering, NodeId id, const Coords& coords) {
  const Node& view = lowering.graph[id];
  const Storage* source = is_unguarded_view(view) ? lowering.find(view.inputs[0]) : nullptr;
  Place place = source != nullptr ? source->at(substitute(view.maps[0].coords, coords)) : Place{};
  // A View needs no copy if its lines are dense where they are.
  if (!place.offset.is_affine() || std::abs(place.offset.coefficient(kColumn)) != 1)
    place = lowering.require(id).at(coords);
  BodyBuilder builder(lowering, 1);
  return builder.finish(builder.load(place));
}

BufferId allocate_in_order(Lowering& lowering, NodeId id) {
  return lowering.allocate(id, natural_order(lowering.graph[id].rank())).buffer;
}

bool shares_lines(const Lowering& lowering, int64_t rows, int64_t columns) {
  return lowering.options.target.is_gpu() && columns > kLongestSerialLine && rows < kSerialLines;
}

/// A number that is the same for all updates of one place. The update checks its own indices.
Body target_of(Lowering& lowering, const Node& node, const Coords& coords) {
  using enum ScalarOp;
  BodyBuilder builder(lowering, 1);
  const auto number = [&](int64_t n) { return builder.literal(Scalar::of_integer(DType::I64, n)); };
  const auto add = [&](ValueId a, ValueId b) { return builder.apply(Add, DType::I64, {a, b}); };
  ValueId target = number(0);
  for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
    const ValueId size = number(node.shape[node.indexed_axes[i]]);
    const ValueId index =
        builder.apply(Cast, DType::I64, {builder.value(node.inputs[2 + i], coords)});
    const ValueId from_end = builder.apply(Less, DType::Bool, {index, number(0)});
    target = add(builder.apply(Mul, DType::I64, {target, size}),
                 builder.apply(Select, DType::I64, {from_end, add(index, size), index}));
  }
  return builder.finish(target);
}

/// Nothing if a thread for each row does as well.
std::optional<TemplateChoice> choose_scatter(const Target& target, int64_t rows, int64_t columns,
                                             const Body& place) {
  constexpr int64_t kWarpsPerMultiprocessor = 16, kFewestOwners = 4, kUpdatesEach = 4;
  const bool rows_differ = std::ranges::any_of(place.code, [](const Instruction& code) {
    return code.guard.index.uses(kRow) || code.place.offset.uses(kRow);
  });
  const int warp_rows = rows_differ ? 1 : 32;
  const int64_t groups = ceil_div(rows, warp_rows);
  const int64_t owners =
      std::min(kWarpsPerMultiprocessor * target.multiprocessors / groups, columns / kUpdatesEach);
  if (owners < kFewestOwners) return {};
  return TemplateChoice{
      "scatter",
      "ScatterConfig",
      {{"owners", static_cast<int>(std::bit_floor<uint64_t>(owners))}, {"warp_rows", warp_rows}}};
}

/// Indices that come from floats go to memory first: two copies of such code may round differently.
Body settled_target_of(Lowering& lowering, const Node& node, const Coords& coords) {
  Body body = target_of(lowering, node, coords);
  if (std::ranges::none_of(body.code, [](const Instruction& code) { return is_float(code.dtype); }))
    return body;
  for (size_t i = 2; i < node.inputs.size(); ++i)
    lowering.require(behind_views(lowering.graph, node.inputs[i]));
  return target_of(lowering, node, coords);
}

Body update_of(Lowering& lowering, const Node& node, const Storage& result, const Coords& coords) {
  BodyBuilder builder(lowering, 1);
  const Place place = builder.indexed_place(node, IndexedData::of(result), coords, -1);
  ValueId value = builder.value(node.inputs[1], coords);
  if (node.scalar != ScalarOp::Select) {
    value = builder.apply(node.scalar, node.dtype, {builder.load(place, -1, true), value});
  }
  builder.store(place, value, true);
  return builder.finish();
}

}  // namespace

void lower_scan(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  const Coords coords = line_coords(node.shape);
  const int64_t columns = node.shape.back(), rows = node.count() / columns;
  // A product stays in order: a part of it may overflow where the whole does not.
  if (node.scalar == ScalarOp::Add && shares_lines(lowering, rows, columns)) {
    ScanKernel kernel{rows, columns, computed_at(lowering, node.inputs[0], coords),
                      allocate_in_order(lowering, id)};
    lowering.add_step({std::move(kernel), {"scan"}, "scan"}, {id});
    return;
  }
  BodyBuilder builder(lowering, 1);
  const ValueId total = builder.fold(Instruction::Kind::Running, node.scalar, node.dtype,
                                     builder.value(node.inputs[0], coords));
  builder.store(lowering.allocate(id, natural_order(node.rank())).at(coords), total, true);
  add_rows_kernel(lowering, {rows, columns, true, 1, builder.finish()}, "scan", {id});
}

void lower_sort(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  SortKernel kernel{node.count() / node.shape.back(), node.shape.back(),
                    node.scalar == ScalarOp::Max,
                    loaded_at(lowering, node.inputs[0], line_coords(node.shape)),
                    allocate_in_order(lowering, id)};
  lowering.add_step({std::move(kernel), {"sort"}, "sort"}, {id});
}

void lower_suppress(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  const Node& scores = lowering.graph[node.inputs[0]];
  const Coords at = line_coords(scores.shape);
  const Index number = Index::variable(kBatch, rt::Box::Numbers);
  SuppressKernel kernel{node.count() / node.shape.back(),
                        scores.shape.back(),
                        node.shape.back(),
                        loaded_at(lowering, node.inputs[0], at),
                        loaded_at(lowering, node.inputs[1], {at[0], at[2], number}),
                        computed_at(lowering, node.inputs[2], {}),
                        computed_at(lowering, node.inputs[3], {}),
                        allocate_in_order(lowering, id),
                        lowering.add_buffer({Buffer::Kind::Temporary, DType::U64, scores.count()})};
  const char* name = lowering.options.target.is_gpu() ? "suppress" : "suppress_cpu";
  lowering.add_step({std::move(kernel), {name}, "suppress"}, {id});
}

void lower_scatter(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  const Node& updates = lowering.graph[node.inputs[1]];
  const Storage result = lowering.allocate(id, natural_order(node.rank()));
  lower_copy(lowering, node.inputs[0], node.shape, {variables(node.shape), {}}, result.buffer);
  if (updates.count() == 0) return;

  // Updates that differ along an axis that is copied to the result cannot collide. The other axes
  // are walked in order, so duplicates always combine in the same way.
  AxisOrder apart, in_order;
  const Coords axes = variables(updates.shape);
  for (int axis = 0; axis < updates.rank(); ++axis) {
    (std::ranges::count(node.maps[0].coords, axes[axis]) > 0 ? apart : in_order).push_back(axis);
  }
  const int64_t rows = extent_of(updates.shape, apart);
  const int64_t columns = extent_of(updates.shape, in_order);
  Coords coords(updates.rank());
  spread(Index::variable(kRow, rows), updates.shape, apart, coords);
  spread(Index::variable(kColumn, columns), updates.shape, in_order, coords);
  if (shares_lines(lowering, rows, columns)) {
    Body target = settled_target_of(lowering, node, coords);
    if (const auto choice = choose_scatter(lowering.options.target, rows, columns, target)) {
      ScatterKernel kernel{rows, columns, std::move(target),
                           update_of(lowering, node, result, coords)};
      lowering.add_step({std::move(kernel), *choice, "scatter"}, {id});
      return;
    }
  }
  add_rows_kernel(lowering, {rows, columns, true, 1, update_of(lowering, node, result, coords)},
                  "scatter", {id});
}

}  // namespace ingot
