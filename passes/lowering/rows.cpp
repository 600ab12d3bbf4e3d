// Kernels that loop along rows: staged reductions, scans, sorts and scatters.
#include <algorithm>

#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/lowering/templates.h"

namespace ingot {
namespace {

void add_kernel(Lowering& lowering, RowsKernel kernel, const char* role,
                const std::vector<NodeId>& nodes) {
  TemplateChoice choice = choose_rows(lowering.options.target, kernel);
  lowering.add_step({std::move(kernel), std::move(choice), role}, nodes);
}

/// (kRow, kColumn) as coordinates whose last axis is the column.
Coords line_coords(const Shape& shape) {
  const Shape outer(shape.begin(), shape.end() - 1);
  Coords coords = unflatten(Index::variable(kRow, element_count(outer)), outer);
  coords.push_back(Index::variable(kColumn, shape.back()));
  return coords;
}

}  // namespace

void lower_rows(Lowering& lowering, int group) {
  const Group& fused = lowering.plan.groups[group];
  const Node& anchor = lowering.graph[fused.anchor()];
  const Target& target = lowering.options.target;
  const int rank = anchor.rank();
  const Shape reduced = anchor.op == Op::ArgReduce ? Shape{fused.columns} : anchor.reduced;
  const int folded = static_cast<int>(reduced.size());

  BodyBuilder trial(lowering, 1, group);
  trial.set_column(flatten(variables(reduced, kBodyVariables + rank), reduced));
  trial.value(fused.anchor(), variables(anchor.shape, kBodyVariables));
  const MainRead read = main_read(lowering.program, trial.finish(), rank + folded);
  const std::vector<int64_t> column_strides(read.strides.begin() + rank, read.strides.end());
  const AxisOrder row_order = by_stride(natural_order(rank), read.strides);
  const AxisOrder column_order = by_stride(natural_order(folded), column_strides);

  // Lanes follow memory: along a row if a long enough run of it is dense, and across rows
  // otherwise.
  int64_t dense = 1;
  for (size_t i = column_order.size(); i-- > 0;) {
    if (column_strides[column_order[i]] == dense) dense *= reduced[column_order[i]];
  }
  const bool rows_are_dense = std::count(read.strides.begin(), read.strides.begin() + rank, 1) > 0;
  const bool across = fused.columns < 8 || (dense < 8 && (rows_are_dense || fused.columns < 64));
  int widest = widest_packet(target, read.element_bytes);
  for (const NodeId id : fused.members) {
    if (size_of(lowering.graph[id].dtype) == 8) widest = std::min(widest, 4);
  }
  if (across) widest = lanes_across_rows(target, anchor.count(), rows_are_dense ? widest : 1);
  const int lanes = lanes_for(across ? anchor.count() : fused.columns, widest);

  BodyBuilder builder(lowering, lanes, group);
  RowsKernel kernel{anchor.count() / (across ? lanes : 1), fused.columns / (across ? 1 : lanes),
                    across};
  Coords point(rank), columns(folded);
  spread(across ? builder.element(kRow, anchor.count()) : Index::variable(kRow, kernel.rows),
         anchor.shape, row_order, point);
  spread(
      across ? Index::variable(kColumn, kernel.columns) : builder.element(kColumn, fused.columns),
      reduced, column_order, columns);
  point.push_back(flatten(columns, reduced));
  builder.set_column(point.back());
  const bool columns_are_fastest = !across || (!rows_are_dense && dense > 1);
  store_members(lowering, builder, fused.members, point,
                columns_are_fastest ? Pace{0, fused.columns * lanes, lanes, 1}
                                    : Pace{0, lanes, anchor.count(), 1});
  const std::vector<NodeId> nodes = builder.nodes();
  kernel.body = builder.finish();
  kernel.team = team_for_rows(target, kernel);
  add_kernel(lowering, std::move(kernel), anchor.op == Op::Contract ? "plain_product" : "reduce",
             nodes);
  if (anchor.op == Op::Contract) {
    lowering.program.steps.back().operations =
        2.0 * static_cast<double>(anchor.count() * fused.columns);
  }
}

void lower_scan(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  const Coords coords = line_coords(node.shape);
  BodyBuilder builder(lowering, 1);
  const ValueId total = builder.fold(Instruction::Kind::Running, node.scalar, node.dtype,
                                     builder.value(node.inputs[0], coords));
  builder.store(lowering.allocate(id, natural_order(node.rank())).at(coords), total, true);
  add_kernel(lowering,
             {node.count() / node.shape.back(), node.shape.back(), true, 1, builder.finish()},
             "scan", {id});
}

void lower_sort(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  BodyBuilder builder(lowering, 1);
  const ValueId key = builder.load(lowering.require(node.inputs[0]).at(line_coords(node.shape)));
  SortKernel kernel{node.count() / node.shape.back(), node.shape.back(),
                    node.scalar == ScalarOp::Max, builder.finish(key),
                    lowering.allocate(id, natural_order(node.rank())).buffer};
  lowering.add_step({std::move(kernel), {"sort"}, "sort"}, {id});
}

void lower_scatter(Lowering& lowering, int group) {
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = lowering.graph[id];
  const Node& updates = lowering.graph[node.inputs[1]];
  const Storage result = lowering.allocate(id, natural_order(node.rank()));
  lower_copy(lowering, node.inputs[0], node.shape, {variables(node.shape), {}}, result.buffer);
  if (updates.count() == 0) return;

  // Updates that differ along an axis that is copied to the result cannot collide. The other axes
  // are walked in order by one thread, so duplicates always combine in the same way.
  AxisOrder apart, in_order;
  const Coords axes = variables(updates.shape);
  for (int axis = 0; axis < updates.rank(); ++axis) {
    (std::ranges::count(node.maps[0].coords, axes[axis]) > 0 ? apart : in_order).push_back(axis);
  }
  RowsKernel kernel{extent_of(updates.shape, apart), extent_of(updates.shape, in_order), true};
  Coords coords(updates.rank());
  spread(Index::variable(kRow, kernel.rows), updates.shape, apart, coords);
  spread(Index::variable(kColumn, kernel.columns), updates.shape, in_order, coords);
  BodyBuilder builder(lowering, 1);
  const Place place = builder.indexed_place(node, result, coords, -1);
  ValueId value = builder.value(node.inputs[1], coords);
  if (node.scalar != ScalarOp::Select) {
    value = builder.apply(node.scalar, node.dtype, {builder.load(place, -1, true), value});
  }
  builder.store(place, value, true);
  kernel.body = builder.finish();
  add_kernel(lowering, std::move(kernel), "scatter", {id});
}

}  // namespace ingot
