// The second operand of a product, in the order that its template reads.
#include <algorithm>
#include <numeric>

#include "passes/lowering/layout.h"
#include "passes/lowering/operands.h"
#include "runtime/cpu/kernels.h"

namespace ingot {
namespace {

/// One part of B as stored: an array of `shape` that holds the product's variables `point`. The
/// parts take turns with `block` columns.
struct WeightOrder {
  Shape shape;
  IndexMap point;
  int64_t block;
};

/// With a `length`, only that much of k from `first` on.
WeightOrder weight_order(const ProductSpace& space, int64_t parts, int shuffled_lanes,
                         int64_t first = 0, int64_t length = 0) {
  const int64_t n = space.size(space.n);
  const bool shuffled = shuffled_lanes > 2 || (shuffled_lanes > 0 && parts > 1);
  const int64_t run = std::max(shuffled_lanes, 2), block = shuffled ? 4 * run : 1;
  Shape shape{space.size(space.batch), round_up(n, block) / block, shuffled ? run / 2 : 1,
              shuffled ? 4 : 1, shuffled ? 2 : 1};
  // With k's axes kept apart the map stays affine, which is much quicker to apply.
  Shape depth_shape = select(space.extents, space.k_outer);
  depth_shape.push_back(space.inner_extent);
  if (length > 0) depth_shape = {length};
  const Index k =
      flatten(variables(depth_shape, static_cast<int>(shape.size())), depth_shape) + first;
  const Coords digits = variables(shape);
  const Index column = digits[1] * block + digits[3] * run + digits[2] * 2 + digits[4];
  IndexMap point = space.point(digits[0], space.n, column, k);
  if (column.max() >= n) point.guards.push_back({column, 0, n});
  shape.insert(shape.end(), depth_shape.begin(), depth_shape.end());
  return {shape, point, block};
}

WeightOrder panel_order(const ProductSpace& space, DType dtype) {
  const int64_t n = space.size(space.n), in_word = size_of(dtype) == 1 ? 4 : 1;
  Shape steps = select(space.extents, space.k_outer);
  steps.push_back(space.inner_extent);
  if (in_word > 1) steps = {space.depth() / in_word};
  Shape shape{space.size(space.batch), round_up(n, rt::PanelColumns) / rt::PanelColumns};
  shape.insert(shape.end(), steps.begin(), steps.end());
  shape.insert(shape.end(), {rt::PanelColumns, in_word});
  const Coords digits = variables(shape);
  const Index column = digits[1] * rt::PanelColumns + digits[digits.size() - 2];
  const Index k = flatten(variables(steps, 2), steps) * in_word + digits.back();
  IndexMap point = space.point(digits[0], space.n, column, k);
  if (column.max() >= n) point.guards.push_back({column, 0, n});
  return {shape, point, rt::PanelColumns};
}

/// `extents` are the batch, the columns and the depth.
Operand dense_weights(Lowering& lowering, BufferId buffer, const Shape& extents,
                      bool any_depth = false) {
  const ProductSpace packed{
      .extents = extents, .batch = {0}, .n = {1}, .k_outer = {2}, .any_depth = any_depth};
  return as_operand(lowering, {buffer, extents, {variables(extents), {}}}, packed, packed.n)
      .value();
}

std::optional<Operand> stored_matrix(Lowering& lowering, NodeId id, const IndexMap& map,
                                     const ProductSpace& space) {
  const Storage* stored = lowering.find(id);
  if (stored == nullptr || space.inner_extent > space.size(space.k_inner)) return {};
  const auto operand = as_operand(lowering, access_to(*stored, map), space, space.n);
  return operand && std::holds_alternative<rt::MatrixOperand>(operand->layout) ? operand
                                                                               : std::nullopt;
}

/// Packs constants now, and copies anything else in each run.
Operand arranged(Lowering& lowering, const std::vector<NodeId>& parts, const IndexMap& map,
                 const ProductSpace& space, const WeightOrder& order, int64_t& columns) {
  const auto& [shape, point, block] = order;
  columns = round_up(space.size(space.n), block) * std::ssize(parts);
  BufferId buffer = -1;
  if (lowering.graph[parts[0]].op == Op::Constant) {
    std::vector<Packing> packings;
    for (const NodeId part : parts)
      packings.push_back({lowering.graph[part].value, shape, guarded(map, point)});
    buffer = lowering.add_weight(std::move(packings), parts.size() > 1 ? block * space.depth() : 0);
  } else {
    buffer = lower_copy(lowering, parts[0], shape, guarded(map, point));
  }
  return dense_weights(lowering, buffer, {space.size(space.batch), columns, space.depth()},
                       space.any_depth);
}

}  // namespace

Operand prepare_weights(Lowering& lowering, const std::vector<NodeId>& parts, const IndexMap& map,
                        const ProductSpace& space, int shuffled_lanes, int64_t& columns) {
  columns = space.size(space.n) * std::ssize(parts);
  if (const auto stored = stored_matrix(lowering, parts[0], map, space)) return *stored;
  return arranged(lowering, parts, map, space,
                  weight_order(space, std::ssize(parts), shuffled_lanes), columns);
}

Operand prepare_joined_weights(Lowering& lowering, std::span<const WeightTerm> terms,
                               int shuffled_lanes, int64_t& columns) {
  int64_t run = 0, depth = 0;
  for (const WeightTerm& term : terms) run = std::gcd(run, term.space.depth());
  std::vector<Packing> packings;
  for (const auto& [product, space] : terms) {
    for (int64_t first = 0; first < space.depth(); first += run, depth += run) {
      const auto [shape, point, block] = weight_order(space, 1, shuffled_lanes, first, run);
      columns = round_up(space.size(space.n), block);
      packings.push_back(
          {lowering.graph[product->inputs[1]].value, shape, guarded(product->maps[1], point)});
    }
  }
  return dense_weights(lowering, lowering.add_weight(std::move(packings), run),
                       {1, columns, depth});
}

bool is_stored_in_rows(Lowering& lowering, NodeId id, const IndexMap& map,
                       const ProductSpace& space) {
  const Graph& graph = lowering.graph;
  if (space.any_depth) return false;  // Rows are transposed in packets.
  if (graph[id].op != Op::Constant) return stored_matrix(lowering, id, map, space).has_value();
  const auto rows = weight_order(space, 1, 0);
  const IndexMap read = guarded(map, rows.point);
  return read.guards.empty() && element_count(rows.shape) == graph[id].count() &&
         flatten(read.coords, graph[id].shape) == flatten(variables(rows.shape), rows.shape) &&
         std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return node.op == Op::Gather && graph[node.inputs[0]].op == Op::Constant &&
                  graph[node.inputs[0]].value.data() == graph[id].value.data();
         });
}

Operand prepare_panels(Lowering& lowering, const std::vector<NodeId>& parts, const IndexMap& map,
                       const ProductSpace& space, int64_t& columns) {
  return arranged(lowering, parts, map, space, panel_order(space, lowering.graph[parts[0]].dtype),
                  columns);
}

Operand unpack_weights(Lowering& lowering, const PackedWeights& weights,
                       const std::vector<NodeId>& parts, const ProductSpace& space,
                       int shuffled_lanes, int64_t& columns) {
  const auto [shape, point, block] = weight_order(space, std::ssize(parts), shuffled_lanes);
  columns = round_up(space.size(space.n), block) * std::ssize(parts);
  const IndexMap map{{point.coords[space.n.at(0)], point.coords[space.extents.size() - 1]},
                     point.guards};
  const BufferId buffer = weights.unpack(lowering.graph[parts[0]].dtype, shape, map, parts);
  return dense_weights(lowering, buffer, {1, columns, space.depth()});
}

}  // namespace ingot
