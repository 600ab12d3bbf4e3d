// Pruned networks have layers of any width, whose rows then start at any address: nothing moves in
// packets, and every product reads a copy. Spare channels, carried from the product that makes an
// axis to those that sum over it, cost far less.
#include <algorithm>
#include <map>
#include <numeric>

#include "ir/index/affine.h"
#include "ir/multiples.h"
#include "passes/analysis/patterns.h"
#include "passes/fusion/plan.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kPacketBytes = 16, kMultiple = 8, kFewestChannels = 4, kFewestRepeats = 16;

/// The variable that walks all of `axis` of `source`, and decides nothing else. Otherwise -1.
int walker_of(IndexMap map, const Shape& source, int axis) {
  const Index coordinate = std::exchange(map.coords[axis], 0);
  if (coordinate.terms().size() != 1 || !coordinate.is_affine()) return -1;
  const int id = coordinate.terms()[0].atom->id;
  return coordinate == Index::variable(id, source[axis]) && !map_uses(map, id) ? id : -1;
}

/// The axis of `source` whose walker is `variable`, or -1.
int axis_walked_by(const IndexMap& map, const Shape& source, int variable) {
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    if (walker_of(map, source, axis) == variable) return axis;
  }
  return -1;
}

/// Whether `variable` can grow, although this operand is no part of a region.
bool suits_growth(const Node& operand, const IndexMap& map, int variable) {
  return !map_uses(map, variable) ||
         (operand.op == Op::Constant && axis_walked_by(map, operand.shape, variable) >= 0);
}

/// Finds the nodes that get spare channels. Those that pass an axis on to each other form a region.
class Channels {
 public:
  explicit Channels(const Graph& graph) : graph_(graph), nodes_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) follow(id);
    for (const GraphOutput& output : graph.outputs) nodes_[output.node].is_left = true;
    drop_open_regions();
  }

  /// The padded axis, or -1.
  int axis(NodeId id) const { return nodes_[id].axis; }
  /// Whether a product sums over it.
  bool is_summed(NodeId id) const { return nodes_[id].is_summed; }
  bool any() const {
    return std::ranges::any_of(nodes_, [](const Entry& entry) { return entry.axis >= 0; });
  }

  /// The variable with which a Contract takes that operand's spare channels, or -1.
  int taken_by(const Node& product, int side) const {
    const NodeId operand = product.inputs[side];
    if (axis(operand) < 0 || weight_side(graph_, product) != 1 - side) return -1;
    const int variable = walker_of(product.maps[side], graph_[operand].shape, axis(operand));
    return variable >= 0 && can_grow(product, 1 - side, variable) ? variable : -1;
  }

 private:
  struct Entry {
    int axis = -1;
    NodeId parent = -1;  ///< Towards the node that stands for its region.
    bool is_summed = false;
    bool is_left = false;    ///< A reader needs it without the spare channels.
    bool is_folded = false;  ///< As by a norm, whose kernel would fall apart.
  };

  void follow(NodeId id) {
    const Node& node = graph_[id];
    nodes_[id].parent = id;
    if (node.op == Op::Contract) return follow_product(id);
    // Spare channels may hold anything, which only floats can bear.
    const bool is_safe = is_float(node.dtype) || node.dtype == DType::Bool;
    nodes_[id].axis = is_safe ? inherited_axis(node) : -1;
    for (const NodeId input : node.inputs) {
      if (axis(input) >= 0 && axis(id) >= 0) {
        join(id, input);
      } else {
        (node.op == Op::Reduce ? nodes_[input].is_folded : nodes_[input].is_left) = true;
      }
    }
  }

  int inherited_axis(const Node& node) const {
    const auto padded = std::ranges::find_if(node.inputs, [&](NodeId in) { return axis(in) >= 0; });
    if (padded == node.inputs.end()) return -1;
    const int from = axis(*padded);
    if (node.op == Op::View) return walker_of(node.maps[0], graph_[*padded].shape, from);
    if (node.op == Op::Reduce) return from < node.rank() ? from : -1;
    const auto follows = [&](NodeId input) {
      const Node& operand = graph_[input];
      if (axis(input) >= 0) return axis(input) == from;
      return operand.op == Op::Constant ||
             (operand.op == Op::View && (can_grow(operand, 0, from) || is_gate(operand)));
    };
    return node.op == Op::Map && std::ranges::all_of(node.inputs, follows) ? from : -1;
  }

  /// So few values can be loaded one by one.
  bool is_gate(const Node& view) const {
    return view.count() >= kFewestRepeats * graph_[view.inputs[0]].count();
  }

  void follow_product(NodeId id) {
    const Node& node = graph_[id];
    for (const int side : {0, 1}) {
      const int variable = taken_by(node, side);
      Entry& operand = nodes_[node.inputs[side]];
      if (variable < 0) {
        operand.is_left = true;
      } else if (variable >= node.rank()) {
        operand.is_summed = true;
      } else {
        nodes_[id].axis = variable;
        join(id, node.inputs[side]);
      }
    }
    if (axis(id) < 0) nodes_[id].axis = odd_columns(node);
  }

  int odd_columns(const Node& product) const {
    if (!weight_side(graph_, product) || !is_float(graph_[product.inputs[0]].dtype)) return -1;
    const ProductAxes axes = product_axes(graph_, product);
    if (axes.n.size() != 1 || !axes.batch.empty()) return -1;
    const int64_t columns = product.shape[axes.n[0]];
    const bool is_odd = columns * size_of(product.dtype) % kPacketBytes != 0;
    return is_odd && columns >= kFewestChannels && can_grow(product, axes.weights, axes.n[0])
               ? axes.n[0]
               : -1;
  }

  bool can_grow(const Node& reader, int side, int variable) const {
    return suits_growth(graph_[reader.inputs[side]], reader.maps[side], variable);
  }

  NodeId region_of(NodeId id) {
    while (nodes_[id].parent != id) id = nodes_[id].parent = nodes_[nodes_[id].parent].parent;
    return id;
  }
  void join(NodeId id, NodeId input) { nodes_[region_of(id)].parent = region_of(input); }

  /// A value that is summed spares a copy, and one that leaves the region may cost one.
  void drop_open_regions() {
    struct Tally {
      int summed = 0, left = 0, folded = 0;
    };
    std::map<NodeId, Tally> regions;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (axis(id) < 0) continue;
      Tally& tally = regions[region_of(id)];
      tally.summed += nodes_[id].is_summed;
      tally.left += nodes_[id].is_left;
      tally.folded += nodes_[id].is_folded;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (axis(id) < 0) continue;
      const Tally& tally = regions[region_of(id)];
      if (tally.folded > 0 || tally.summed < std::max(1, tally.left)) nodes_[id].axis = -1;
    }
  }

  const Graph& graph_;
  std::vector<Entry> nodes_;
};

Value with_zeros(Value x, int axis) {
  Builder& builder = *x.builder;
  Shape after(x.rank());
  after[axis] = round_up(x.dim(axis), kMultiple) - x.dim(axis);
  const Value padded = builder.pad(x, Shape(x.rank()), after, Scalar::of(x.dtype(), 0));
  return x.node().op == Op::Constant ? builder.constant(builder.evaluate(padded).value()) : padded;
}

/// Lengthens an axis, or a reduced one, of a node whose run-time operands already have the room.
void grow(Builder& builder, Node& node, int variable) {
  int64_t& extent =
      variable < node.rank() ? node.shape[variable] : node.reduced[variable - node.rank()];
  extent = round_up(extent, kMultiple);
  Coords point = variables(node.shape);
  node.add_reduced_axes(point);
  for (size_t side = 0; side < node.maps.size(); ++side) {
    const Value operand{&builder, node.inputs[side]};
    const int axis = axis_walked_by(node.maps[side], operand.shape(), variable);
    if (axis >= 0) node.inputs[side] = with_zeros(operand, axis).id;
    node.maps[side] = node.maps[side].at(point);
  }
}

/// For an operand of a Map.
Value grown(Value operand, int axis) {
  Node node = operand.node();
  if (node.op != Op::View ||
      !suits_growth(operand.builder->node(node.inputs[0]), node.maps[0], axis))
    return with_zeros(operand, axis);
  grow(*operand.builder, node, axis);
  return operand.builder->add(std::move(node));
}

/// Weights of zero are not enough, since a spare channel may hold NaN.
Value cleared(Value padded, int axis, int64_t channels) {
  Builder& builder = *padded.builder;
  const Value place = builder.iota(DType::I32, padded.shape(), variables(padded.shape())[axis]);
  const Value end = builder.like(place, static_cast<double>(channels));
  return builder.select(builder.map(ScalarOp::Less, {place, end}), padded, builder.like(padded, 0));
}

}  // namespace

Graph pad_channels(Graph graph) {
  const Channels channels(graph);
  if (!channels.any()) return graph;
  std::vector<NodeId> padded(graph.size());
  return rewrite(
      std::move(graph), [&](Builder& builder, NodeId id, Node node) -> std::optional<Value> {
        const Node& old = graph[id];
        const int axis = channels.axis(id);
        for (int i = 0; i < std::ssize(old.inputs); ++i) {
          const NodeId input = old.inputs[i];
          if (old.op == Op::Contract) {
            const int variable = channels.taken_by(old, i);
            if (variable >= 0) node.inputs[i] = padded[input];
            if (variable >= old.rank()) grow(builder, node, variable);
          } else if (axis >= 0) {
            node.inputs[i] = channels.axis(input) >= 0 ? padded[input]
                                                       : grown({&builder, node.inputs[i]}, axis).id;
          }
        }
        if (axis < 0)
          return node.reduced == old.reduced ? std::nullopt : std::optional(builder.add(node));
        grow(builder, node, axis);
        Value result = builder.add(std::move(node));
        if (channels.is_summed(id)) result = cleared(result, axis, old.shape[axis]);
        padded[id] = result.id;
        return builder.slice(result, axis, 0, old.shape[axis]);
      });
}

}  // namespace ingot
