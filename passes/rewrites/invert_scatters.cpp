// Exporters write `x[..., 2:4] = y` as a Scatter with constant indices. Turned round, each element
// of the result knows where it comes from, so it runs in parallel and fuses.
#include <algorithm>

#include "ir/graph/builder.h"
#include "ir/index/affine.h"
#include "ir/interpreter/interpreter.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kMostUpdates = 1 << 24, kLargestTable = 1 << 22;
/// A table of sources costs more than a few updates in a row do.
constexpr int64_t kFewestUpdatesForTable = 256;

/// For each indexed axis, its coordinate at each update. Nothing if one is unknown or out of range.
std::optional<std::vector<std::vector<int64_t>>> known_positions(Builder& b, const Node& node) {
  std::vector<std::vector<int64_t>> all;
  for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
    const std::optional<Tensor> indices = b.evaluate({&b, node.inputs[2 + i]});
    const int64_t size = node.shape[node.indexed_axes[i]];
    const auto is_outside = [=](int64_t index) { return index < -size || index >= size; };
    if (!indices || std::ranges::any_of(indices->integers(), is_outside)) return {};
    all.push_back(resolve_indices(*indices, size));
  }
  return all;
}

/// If the updates fill an evenly spaced box: the update at each place of the result.
std::optional<IndexMap> box_sources(const Node& node, const Shape& updates,
                                    const std::vector<std::vector<int64_t>>& positions) {
  Coords targets = node.maps[0].coords;
  for (size_t i = 0; i < positions.size(); ++i) {
    const std::optional<Index> form = affine_form(positions[i], updates);
    if (!form) return {};
    targets[node.indexed_axes[i]] = *form;
  }
  const Coords places = variables(node.shape);
  IndexMap map{Coords(updates.size()), {}};
  Shape unplaced = updates;
  for (size_t axis = 0; axis < targets.size(); ++axis) {
    const Index& target = targets[axis];
    const Index offset = places[axis] - target.constant();
    if (target.is_constant()) {
      map.guards.push_back({offset, 0, 1});
      continue;
    }
    if (!target.is_affine() || target.terms().size() > 1) return {};
    const int source = target.terms()[0].atom->id;
    const int64_t step = target.terms()[0].coefficient;
    if (step < 1 || unplaced[source] == 1) return {};
    map.coords[source] = offset / step;
    map.guards.push_back({offset, 0, (updates[source] - 1) * step + 1});
    map.guards.push_back({offset % step, 0, 1});
    unplaced[source] = 1;
  }
  return element_count(unplaced) == 1 ? std::optional(map) : std::nullopt;
}

/// The last update of each place, or -1.
Tensor source_table(const Node& node, const Shape& updates,
                    const std::vector<std::vector<int64_t>>& positions) {
  const std::vector<int64_t> offsets =
      tabulate(flatten(node.maps[0].coords, node.shape), updates).integers();
  const std::vector<int64_t> strides = row_major_strides(node.shape);
  std::vector<int64_t> sources(node.count(), -1);
  for (int64_t update = 0; update < std::ssize(offsets); ++update) {
    int64_t place = offsets[update];
    for (size_t i = 0; i < positions.size(); ++i)
      place += positions[i][update] * strides[node.indexed_axes[i]];
    sources[place] = update;
  }
  return Tensor::of_integers(DType::I32, node.shape, sources);
}

int64_t updates_in_a_row(const Node& node, const Shape& updates) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(updates); ++axis) {
    if (!map_uses(node.maps[0], axis)) count *= updates[axis];
  }
  return count;
}

}  // namespace

Graph invert_scatters(Graph graph, const NodeNames& except) {
  return rewrite(
      std::move(graph), [&](Builder& b, NodeId, const Node& node) -> std::optional<Value> {
        if (node.op != Op::Scatter || is_narrow(node.dtype) || except.contains(node.origin))
          return {};
        const Value data{&b, node.inputs[0]}, updates{&b, node.inputs[1]};
        const auto positions =
            updates.node().count() <= kMostUpdates ? known_positions(b, node) : std::nullopt;
        if (!positions) return {};
        if (const std::optional<IndexMap> map = box_sources(node, updates.shape(), *positions)) {
          const Value yes = b.constant(Tensor::of(Scalar::of(DType::Bool, 1)));
          const Value moved = b.view(updates, node.shape, *map);
          const Value combined =
              node.scalar == ScalarOp::Select ? moved : b.map(node.scalar, {data, moved});
          return b.select(b.view(yes, node.shape, {{}, map->guards}), combined, data);
        }
        if (node.scalar != ScalarOp::Select || node.count() > kLargestTable ||
            updates_in_a_row(node, updates.shape()) < kFewestUpdatesForTable) {
          return {};
        }
        const Value sources = b.constant(source_table(node, updates.shape(), *positions));
        const Value moved =
            b.gather(b.reshape(updates, {updates.node().count()}), node.shape, {0}, {0}, {sources});
        return b.select(b.map(ScalarOp::Less, {sources, b.like(sources, 0)}), data, moved);
      });
}

}  // namespace ingot
