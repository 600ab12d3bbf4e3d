#include "passes/lowering/epilogue_rows.h"

#include <algorithm>
#include <set>

namespace ingot {
namespace {

constexpr int64_t kBlockColumns = int64_t{4} * kBlockLanes;
/// Every tile of the product folds its rows again, so there must be little to fold.
constexpr int64_t kLongestRow = 256, kMostTerms = 1 << 20;

bool is_result_of_short_row(const Lowering& lowering, NodeId id) {
  const Group& group = lowering.plan.groups[lowering.plan.group_of[id]];
  const Node& anchor = lowering.graph[group.anchor()];
  return group.kind == Group::Kind::Rows && anchor.op == Op::Reduce && group.columns > 0 &&
         group.columns <= kLongestRow && anchor.count() * group.columns <= kMostTerms &&
         lowering.graph[id].count() == anchor.count();
}

/// The place of the blocks' group that goes with the product's `point`, and then its column.
Coords block_point(const Lowering& lowering, int product, const Coords& point) {
  const std::vector<Group>& groups = lowering.plan.groups;
  const Shape& shape = lowering.graph[groups[product].anchor()].shape;
  const Index position = flatten({point.begin(), point.begin() + std::ssize(shape)}, shape);
  Coords coords =
      unflatten(position / kBlockColumns, lowering.graph[groups[product + 1].anchor()].shape);
  coords.push_back(position % kBlockColumns);
  return coords;
}

}  // namespace

int short_rows_before(const Lowering& lowering, int product) {
  const FusionPlan& plan = lowering.plan;
  std::vector<NodeId> pending = plan.groups[product].members;
  std::set<NodeId> seen;
  while (!pending.empty()) {
    const Node& node = lowering.graph[pending.back()];
    pending.pop_back();
    if (node.op != Op::Map && node.op != Op::View) continue;
    for (const NodeId input : node.inputs) {
      const int group = plan.group_of[input];
      if (group < 0 && seen.insert(input).second) pending.push_back(input);
      if (group >= 0 && group != product && is_result_of_short_row(lowering, input)) return group;
    }
  }
  return -1;
}

RowsKernel row_values_kernel(Lowering& lowering, const BodyBuilder& epilogue, int rows) {
  if (epilogue.row_values().empty()) return {};
  const int64_t columns = lowering.plan.groups[rows].columns;
  const int lanes = lanes_for(columns, 4);
  BodyBuilder builder(lowering, lanes, rows);
  builder.set_columns({builder.element(kColumn, columns)});
  std::vector<ValueId> values;
  for (const auto& [id, coords] : epilogue.row_values())
    values.push_back(builder.value(id, coords));
  RowsKernel kernel{0, columns / lanes, false, kRowValueTeam, builder.finish()};
  kernel.body.row_values = std::move(values);
  return kernel;
}

bool folds_blocks_of(Lowering& lowering, int product, const Coords& point) {
  const FusionPlan& plan = lowering.plan;
  if (product + 1 == std::ssize(plan.groups)) return false;
  const Group &own = plan.groups[product], &blocks = plan.groups[product + 1];
  const Node &sums = lowering.graph[own.anchor()], &anchor = lowering.graph[blocks.anchor()];
  if (blocks.kind != Group::Kind::Rows || anchor.op != Op::Reduce || own.twin >= 0 ||
      blocks.columns != kBlockColumns || anchor.count() * kBlockColumns != sums.count() ||
      sums.shape.back() % kBlockColumns != 0 || plan.latest[anchor.inputs[0]] < product)
    return false;
  BodyBuilder trial(lowering, kBlockLanes, product);
  if (point[sums.rank() - 1] != trial.element(kColumn, sums.shape.back())) return false;
  trial.bind(own.anchor(), 0);
  for (const NodeId id : own.members) trial.value(id, substitute(plan.coords[id], point));
  const Coords at = block_point(lowering, product, point);
  trial.set_columns({at.back()});
  for (const NodeId id : blocks.members) trial.value(id, substitute(plan.coords[id], at));
  // Lanes outside the result take part in the folds, and must not report a fault.
  return trial.sums_fit() && std::ranges::count(trial.finish().code, Instruction::Kind::CheckIndex,
                                                &Instruction::kind) == 0;
}

void fold_blocks(Lowering& lowering, BodyBuilder& epilogue, int product, const Coords& point,
                 const Pace& pace) {
  const Coords at = block_point(lowering, product, point);
  epilogue.set_columns({at.back()});
  store_members(lowering, epilogue, lowering.plan.groups[product + 1].members, {at}, pace);
}

}  // namespace ingot
