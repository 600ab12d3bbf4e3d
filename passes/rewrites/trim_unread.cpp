// A classifier reads one token of its last layer, so that layer need compute no other. See "Unread
// results" in docs/architecture.md.
#include <algorithm>
#include <numeric>

#include "ir/graph/builder.h"
#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// A node is trimmed if it has this many times the elements that are read.
constexpr int64_t kLeastExcess = 2;
/// A smaller product may be slower for each result, and may lose its twin.
constexpr int64_t kLeastProductExcess = 4;

/// Evenly spaced positions on an axis. The step of a single one is zero.
struct Comb {
  int64_t first = 0, last = 0, step = 0;

  static Comb whole(int64_t extent) { return {0, extent - 1, extent > 1 ? 1 : 0}; }
  int64_t count() const { return step == 0 ? 1 : (last - first) / step + 1; }
  Comb joined(const Comb& other) const {
    return {std::min(first, other.first), std::max(last, other.last),
            std::gcd(std::gcd(step, other.step), first - other.first)};
  }
};

/// A comb for each axis of a node.
using Region = std::vector<Comb>;

Region whole(const Shape& shape) {
  Region region;
  for (const int64_t extent : shape) region.push_back(Comb::whole(extent));
  return region;
}

Shape shape_of(const Region& region) {
  Shape shape;
  for (const Comb& comb : region) shape.push_back(comb.count());
  return shape;
}

/// Over the region's own axes, and then those that the node folds.
Coords point_in(const Region& region, const Node& node) {
  Coords point;
  for (const Comb& comb : region) {
    point.push_back(Index::variable(static_cast<int>(point.size()), comb.count()) * comb.step +
                    comb.first);
  }
  node.add_reduced_axes(point);
  return point;
}

/// Where `node` reads its input `number`, if it is computed only in `region`.
IndexMap read_by(const Node& node, size_t number, const Region& region) {
  const Coords point = point_in(region, node);
  return node.maps.empty() ? IndexMap{point, {}} : node.maps[number].at(point);
}

Region reach_of(const IndexMap& map, const Shape& shape) {
  Region region = whole(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Index& index = map.coords[axis];
    if (index.min() < 0 || index.max() >= shape[axis]) continue;
    region[axis] = {index.min(), index.max(), 0};
    for (const Index::Term& term : index.terms())
      region[axis].step = std::gcd(region[axis].step, term.coefficient);
  }
  return region;
}

class Trimmer {
 public:
  explicit Trimmer(const Graph& graph)
      : graph_(graph), varies_(run_time_values(graph)), trimmed_(graph.size()) {
    find_regions();
    keep_those_with_products();
  }

  std::optional<Value> visit(Builder& builder, NodeId id, const Node& node) const {
    const Node& old = graph_[id];
    const auto is_trimmed = [&](NodeId other) { return trimmed_[other].has_value(); };
    if (!is_trimmed(id) && std::ranges::none_of(old.inputs, is_trimmed)) return {};
    const Region region = trimmed_[id].value_or(whole(node.shape));
    Node smaller = node;
    smaller.shape = shape_of(region);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      IndexMap map = read_by(node, i, region);
      if (const std::optional<Region>& held = trimmed_[old.inputs[i]]) {
        for (size_t axis = 0; axis < held->size(); ++axis) {
          const Comb& comb = (*held)[axis];
          map.coords[axis] = (map.coords[axis] - comb.first) / std::max<int64_t>(comb.step, 1);
        }
      }
      if (node.maps.empty()) {
        Shape shape = smaller.shape;
        shape.insert(shape.end(), node.reduced.begin(), node.reduced.end());
        smaller.inputs[i] = builder.view({&builder, node.inputs[i]}, shape, std::move(map)).id;
      } else {
        smaller.maps[i] = std::move(map);
      }
    }
    return builder.add(std::move(smaller));
  }

 private:
  /// Gathers are left whole, so that a bad index is still reported wherever it is.
  bool can_trim(NodeId id) const {
    const Node& node = graph_[id];
    if (!varies_[id] || node.count() == 0 || element_count(node.reduced) == 0) return false;
    if (node.op == Op::Contract) return graph_[node.inputs[1]].op != Op::Gather;  // Chosen weights.
    return node.op == Op::Map || node.op == Op::View || node.op == Op::Reduce;
  }

  /// Weights stay whole, so that they keep their packed forms and other variants share them.
  void keep_columns(const Node& product, Region& region) const {
    for (size_t side = 0; side < 2; ++side) {
      for (int axis = 0; axis < product.rank() && !varies_[product.inputs[side]]; ++axis) {
        if (map_uses(product.maps[side], axis)) region[axis] = Comb::whole(product.shape[axis]);
      }
    }
  }

  void find_regions() {
    std::vector<std::optional<Region>> read(graph_.size());
    for (const GraphOutput& output : graph_.outputs)
      read[output.node] = whole(graph_[output.node].shape);
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      const bool follows = can_trim(id);
      Region region = read[id].value_or(whole(node.shape));
      if (follows && node.op == Op::Contract) keep_columns(node, region);
      if (follows && element_count(shape_of(region)) * kLeastExcess <= node.count()) {
        trimmed_[id] = region;
      } else {
        region = whole(node.shape);
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Shape& shape = graph_[node.inputs[i]].shape;
        const bool is_partial = trimmed_[id] || (follows && !node.maps.empty());
        add_to(read[node.inputs[i]],
               is_partial ? reach_of(read_by(node, i, region), shape) : whole(shape));
      }
    }
  }

  static void add_to(std::optional<Region>& all, Region more) {
    for (size_t axis = 0; all && axis < more.size(); ++axis)
      more[axis] = more[axis].joined((*all)[axis]);
    all = std::move(more);
  }

  /// Fusion gives other nodes for little or nothing. Those that touch stand or fall together.
  void keep_those_with_products() {
    std::vector<NodeId> pending;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (trimmed_[id] && graph_[id].op == Op::Contract &&
          element_count(shape_of(*trimmed_[id])) * kLeastProductExcess <= graph_[id].count())
        pending.push_back(id);
    }
    std::vector<std::optional<Region>> kept(graph_.size());
    const auto users = pending.empty() ? std::vector<std::vector<NodeId>>() : graph_.users();
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!trimmed_[id] || kept[id]) continue;
      kept[id] = trimmed_[id];
      pending.insert(pending.end(), graph_[id].inputs.begin(), graph_[id].inputs.end());
      pending.insert(pending.end(), users[id].begin(), users[id].end());
    }
    trimmed_ = std::move(kept);
  }

  const Graph& graph_;
  std::vector<bool> varies_;
  std::vector<std::optional<Region>> trimmed_;
};

}  // namespace

Graph trim_unread(Graph graph) {
  const Trimmer trimmer(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return trimmer.visit(builder, id, node);
  });
}

}  // namespace ingot
