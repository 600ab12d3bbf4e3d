#include "passes/analysis/independent_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "ir/index/affine.h"
#include "passes/analysis/dependence.h"

namespace ingot {
namespace {

constexpr const char* kChanges = "the graph itself changes with its size";

/// Where a node's rows are: a coordinate along `axis` is (outer * rows + row) * inner + rest.
struct RowLayout {
  int axis = -1;
  int64_t inner = 0;  ///< Zero if the node's value is the same all along the axis.
};

/// The axis that grows in proportion to the rows; -1 if the shapes are equal.
std::optional<int> growing_axis(const std::array<Shape, 2>& shapes, int64_t rows, int64_t others) {
  if (shapes[0].size() != shapes[1].size()) return {};
  int found = -1;
  for (int axis = 0; axis < std::ssize(shapes[0]); ++axis) {
    const int64_t size = shapes[0][axis];
    if (size == shapes[1][axis]) continue;
    if (found >= 0 || size % rows != 0 || size / rows * others != shapes[1][axis]) return {};
    found = axis;
  }
  return found;
}

/// The likeliest first: rows outermost, then innermost.
std::vector<int64_t> divisors_of(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t low = 1; low * low <= number; ++low) {
    if (number % low == 0) divisors.insert(divisors.end(), {number / low, low});
  }
  return divisors;
}

bool same_apart_from_shape(const Node& a, const Node& b) {
  return a.op == b.op && a.dtype == b.dtype && a.inputs == b.inputs && a.scalar == b.scalar &&
         a.fill == b.fill && a.axis == b.axis && a.indexed_axes == b.indexed_axes;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.shape == b.shape && (a.data() == b.data() || a.count() == 0 ||
                                std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

class RowProver {
 public:
  /// `inputs` has the layouts of a loop body's inputs, and is empty for a model's.
  RowProver(const RowProbe& first, const RowProbe& second, std::vector<RowLayout> inputs = {})
      : probes_{first, second}, graph_(first.graph), given_(std::move(inputs)) {}

  /// Finds each node's layout. Returns what stands in the way of an output.
  std::string follow_rows() {
    const Graph& other = probes_[1].graph;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_.size() != other.size() || !same_apart_from_shape(graph_[id], other[id])) {
        return kChanges;
      }
      layouts_.emplace_back();
      obstacles_.emplace_back();
      obstacles_[id] = place_rows(id);
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const NodeId id = graph_.outputs[i].node;
      if (id != other.outputs[i].node) return kChanges;
      if (!obstacles_[id].empty()) return obstacles_[id];
    }
    return "";
  }

  RowProof run() {
    if (std::string obstacle = follow_rows(); !obstacle.empty()) return {obstacle};
    RowProof proof;
    for (const GraphInput& input : graph_.inputs) {
      if (input.node >= 0 && !obstacles_[input.node].empty()) return {obstacles_[input.node]};
      proof.input_axes.push_back(input.node < 0 ? -1 : layouts_[input.node].axis);
    }
    for (const GraphOutput& output : graph_.outputs) {
      const NodeId id = output.node;
      const auto [axis, inner] = layouts_[id];
      if (inner > 0 && inner * probes_[0].rows != graph_[id].shape[axis]) {
        return {"the output '" + output.name + "' interleaves its rows"};
      }
      proof.output_axes.push_back(axis);
    }
    return proof;
  }

 private:
  /// A node's dependence in each probe.
  using Space = std::array<Dependence, 2>;

  template <class Describe>
  Space space_of(NodeId id, Describe describe) const {
    // Positions that are used as values have an obstacle, but as indices they may stay in their
    // row.
    const auto may_be_formula = [&](NodeId indices) { return !obstacles_[indices].empty(); };
    return {describe(probes_[0].graph, id, may_be_formula),
            describe(probes_[1].graph, id, may_be_formula)};
  }

  std::string blame(NodeId id, const char* deed) const {
    const Node& node = graph_[id];
    return (node.op == Op::Input ? "input '" : "node '") + node.origin + "' " + deed;
  }

  /// Sets the node's layout, or says why it has none. That matters only if an output needs it.
  std::string place_rows(NodeId id) {
    const Node &node = graph_[id], &other = probes_[1].graph[id];
    const auto axis = growing_axis({node.shape, other.shape}, probes_[0].rows, probes_[1].rows);
    if (node.op == Op::Constant) {
      return same_bytes(node.value, other.value)
                 ? ""
                 : blame(id, "has a value that depends on its size");
    }
    if (node.op == Op::Loop) return follow_loop(id);
    if (node.op == Op::Result) {
      if (obstacles_[node.inputs[0]].empty()) layouts_[id] = carried_.at(node.inputs[0])[node.axis];
      return obstacles_[node.inputs[0]];
    }
    if (node.op == Op::Input && !given_.empty()) {
      layouts_[id] = given_.at(std::ranges::find(graph_.inputs, id, &GraphInput::node) -
                               graph_.inputs.begin());
      return "";
    }
    if (node.op == Op::Input) {
      if (!axis) return blame(id, "has it on two axes");
      layouts_[id] = {*axis, *axis < 0 ? 0 : 1};
      return "";
    }
    const Space space = space_of(id, dependence_of);
    if (!space[0].is_followed) return blame(id, "is of a kind whose rows are not followed");
    if (std::string inherited = first_obstacle(space); !inherited.empty()) return inherited;
    const std::optional<RowLayout> layout = find_layout(space, node.op == Op::Scatter);
    if (!layout)
      return blame(id, node.op == Op::Iota ? "depends on a row's position" : "mixes its rows");
    layouts_[id] = *layout;
    return node.op == Op::Scatter ? check_updates(id) : "";
  }

  /// The body must leave each carried value with its rows where it found them.
  std::string follow_loop(NodeId id) {
    const Node& node = graph_[id];
    const LoopBody &body = *node.body, &other = *probes_[1].graph[id].body;
    if (body.steps != other.steps) return blame(id, "takes a step for each row");
    std::vector<RowLayout>& layouts = carried_[id];
    for (const NodeId input : node.inputs) {
      if (!obstacles_[input].empty()) return obstacles_[input];
      RowLayout& layout = layouts.emplace_back(layouts_[input]);
      // What starts the same in every row need not stay so.
      if (layouts.size() <= body.graph.outputs.size() && layout.axis >= 0 && layout.inner == 0) {
        layout.inner = graph_[input].shape[layout.axis] / probes_[0].rows;
      }
    }
    RowProver inside({body.graph, probes_[0].rows}, {other.graph, probes_[1].rows}, layouts);
    if (std::string obstacle = inside.follow_rows(); !obstacle.empty()) return obstacle;
    for (size_t i = 0; i < body.graph.outputs.size(); ++i) {
      const int64_t inner = inside.layouts_[body.graph.outputs[i].node].inner;
      if (inner != 0 && inner != layouts[i].inner) return blame(id, "mixes its rows");
    }
    return "";
  }

  /// Each update must land in the row that it came from.
  std::string check_updates(NodeId id) {
    const Space space = space_of(id, dependence_of_updates);
    if (std::string inherited = first_obstacle(space); !inherited.empty()) return inherited;
    const std::optional<RowLayout> layout = find_layout(space, true);
    return layout && (layout->axis < 0) == (layouts_[id].axis < 0) ? ""
                                                                   : blame(id, "mixes its rows");
  }

  std::string first_obstacle(const Space& space) const {
    for (const Read& read : space[0].reads) {
      if (read.source >= 0 && !obstacles_[read.source].empty()) return obstacles_[read.source];
    }
    return "";
  }

  std::optional<RowLayout> find_layout(const Space& space, bool rows_differ) const {
    const auto axis =
        growing_axis({space[0].extents, space[1].extents}, probes_[0].rows, probes_[1].rows);
    if (!axis || *axis >= static_cast<int>(space[0].result_axes)) return {};
    std::vector<int64_t> inners{0};
    if (*axis >= 0) {
      const std::vector<int64_t> divisors = divisors_of(space[0].extents[*axis] / probes_[0].rows);
      inners.insert(inners.end(), divisors.begin(), divisors.end());
      if (rows_differ) inners.erase(inners.begin());
    }
    for (const int64_t inner : inners) {
      const RowLayout layout{*axis, inner};
      const auto seen = within_row(0, space, layout);
      if (seen && seen == within_row(1, space, layout)) return layout;
    }
    return {};
  }

  /// The reads with the row taken out; or nothing if one leaves the row, or depends on which it is.
  std::optional<std::vector<IndexMap>> within_row(int side, const Space& space,
                                                  const RowLayout& layout) const {
    const Shape& extents = space[side].extents;
    const int64_t rows = probes_[side].rows;
    const int row_id = static_cast<int>(extents.size());
    const Index row = Index::variable(row_id, rows);
    Coords point = variables(extents);
    if (layout.inner > 0) {
      const Index outer = Index::variable(row_id + 1, extents[layout.axis] / rows / layout.inner);
      point[layout.axis] =
          (outer * rows + row) * layout.inner + Index::variable(row_id + 2, layout.inner);
    } else if (layout.axis >= 0) {
      point[layout.axis] = Index::variable(row_id, extents[layout.axis]);
    }

    std::vector<IndexMap> seen;
    for (const Read& read : space[side].reads) {
      IndexMap map = read.map.at(point);
      const auto [axis, inner] = read.source < 0 ? RowLayout{} : layouts_[read.source];
      if (inner > 0) {
        const Index coordinate = map.coords[axis];
        if (layout.inner == 0 || coordinate / inner % rows != row) return {};
        map.coords[axis] = coordinate % inner;
        map.coords.push_back(coordinate / (inner * rows));
      } else if (axis >= 0) {
        map.coords[axis] = 0;
      }
      for (Guard& guard : map.guards) {
        // One that passes or fails for all the rows together, as in a Concat along them.
        const int64_t block = layout.inner * rows;
        if (!guard.index.uses(row_id)) continue;
        if (block == 0 || guard.low % block != 0 || guard.high % block != 0) return {};
        guard = {guard.index / block, guard.low / block, guard.high / block};
      }
      if (map_uses(map, row_id)) return {};
      seen.push_back(std::move(map));
    }
    return seen;
  }

  std::array<RowProbe, 2> probes_;
  const Graph& graph_;
  std::vector<RowLayout> given_, layouts_;
  std::map<NodeId, std::vector<RowLayout>> carried_;  ///< For each Loop.
  std::vector<std::string> obstacles_;
};

}  // namespace

RowProof prove_independent_rows(const RowProbe& first, const RowProbe& second) {
  return RowProver(first, second).run();
}

}  // namespace ingot
