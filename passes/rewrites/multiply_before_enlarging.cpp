// A feature pyramid repeats the pixels of a coarse image, joins it to a fine one, and mixes their
// channels. The coarse image's share of that product can be taken first, for a fraction of the
// pixels, and then only the sums are repeated:
//
//     [enlarged(coarse), fine] W = enlarged(coarse W1) + fine W2
#include <algorithm>
#include <map>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// With more results than this for each coarse channel, their trip through memory costs more than
/// is saved.
constexpr int64_t kMostResultsForEachChannel = 4;

struct Split {
  int depth;      ///< The product's variable that runs along the Concat.
  bool is_first;  ///< Whether the enlarged part is the Concat's first. If not, it is its last.
  Shape factors;  ///< For each axis of the product.
};

/// How often `view` repeats each element along each of its axes, if that is all that it does.
std::optional<Shape> repeats_of(const Graph& graph, const Node& view) {
  if (!is_unguarded_view(view) || graph[view.inputs[0]].rank() != view.rank() || view.count() == 0)
    return {};
  const Shape& source = graph[view.inputs[0]].shape;
  const Coords axes = variables(view.shape);
  Shape repeats;
  for (int axis = 0; axis < view.rank(); ++axis) {
    repeats.push_back(view.shape[axis] / source[axis]);
    if (repeats[axis] * source[axis] != view.shape[axis] ||
        view.maps[0].coords[axis] != axes[axis] / repeats[axis])
      return {};
  }
  return repeats;
}

/// The variable of `product` that alone, and whole, indexes this axis of its activations.
std::optional<int> variable_along(const Graph& graph, const Node& product, int axis) {
  const Coords& coords = product.maps[0].coords;
  const Shape space = product.space();
  const Coords all = variables(space);
  const auto id = static_cast<int>(std::ranges::find(all, coords[axis]) - all.begin());
  if (id == std::ssize(all) || space[id] != graph[product.inputs[0]].shape[axis] ||
      std::ranges::count_if(coords, [&](const Index& index) { return index.uses(id); }) != 1)
    return {};
  return id;
}

std::optional<Split> as_split(const Graph& graph, const Node& product, bool is_first) {
  const Node& concat = graph[product.inputs[0]];
  const Node& part = graph[is_first ? concat.inputs.front() : concat.inputs.back()];
  const std::optional<Shape> repeats = repeats_of(graph, part);
  const std::optional<int> depth = variable_along(graph, product, concat.axis);
  if (!repeats || (*repeats)[concat.axis] != 1 || element_count(*repeats) == 1 || !depth ||
      *depth < product.rank() || part.count() == concat.count())
    return {};
  Split split{*depth, is_first, Shape(product.rank(), 1)};
  for (int axis = 0; axis < part.rank(); ++axis) {
    if ((*repeats)[axis] == 1) continue;
    const std::optional<int> id = variable_along(graph, product, axis);
    if (!id || *id >= product.rank() || map_uses(product.maps[1], *id)) return {};
    split.factors[*id] = (*repeats)[axis];
  }
  if (product.count() > kMostResultsForEachChannel * part.count()) return {};
  return split;
}

/// `product` over `operand`, which stands for the Concat's channels from `start` on, with its axes
/// shrunk by `factors`.
Value share_of(Builder& builder, Node product, const Split& split, Value operand, int64_t start,
               const Shape& factors) {
  const int channels = Value{&builder, product.inputs[0]}.node().axis;
  for (int axis = 0; axis < product.rank(); ++axis) product.shape[axis] /= factors[axis];
  product.reduced[split.depth - product.rank()] = operand.dim(channels);
  Coords point = variables(product.shape);
  product.add_reduced_axes(point);
  product.inputs[0] = operand.id;
  product.maps[0] = product.maps[0].at(point);
  point[split.depth] = point[split.depth] + start;
  product.maps[1] = product.maps[1].at(point);
  return builder.add(std::move(product));
}

Value in_two_shares(Builder& builder, const Node& product, const Split& split) {
  const Node concat = Value{&builder, product.inputs[0]}.node();
  std::vector<Value> parts;
  for (const NodeId part : concat.inputs) parts.push_back({&builder, part});
  const auto enlarged = split.is_first ? parts.begin() : parts.end() - 1;
  const Value coarse{&builder, enlarged->node().inputs[0]};
  parts.erase(enlarged);
  const Value fine = builder.concat(parts, concat.axis);

  const Value few = share_of(builder, product, split, coarse,
                             split.is_first ? 0 : fine.dim(concat.axis), split.factors);
  Coords coords = variables(product.shape);
  for (int axis = 0; axis < product.rank(); ++axis)
    coords[axis] = coords[axis] / split.factors[axis];
  const Value repeated = builder.view(few, product.shape, {coords, {}});
  return share_of(builder, product, split, fine, split.is_first ? coarse.dim(concat.axis) : 0,
                  Shape(product.rank(), 1)) +
         repeated;
}

}  // namespace

Graph multiply_before_enlarging(Graph graph) {
  const std::vector<std::vector<NodeId>> users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  std::map<NodeId, Split> splits;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& product = graph[id];
    if (weight_side(graph, product) != 1 || !product.maps[0].guards.empty()) continue;
    const NodeId joined = product.inputs[0];
    if (graph[joined].op != Op::Concat || users[joined].size() != 1 || is_output[joined] ||
        !is_float(product.dtype) || graph[joined].dtype != product.dtype)
      continue;
    for (const bool is_first : {true, false}) {
      if (auto split = as_split(graph, product, is_first))
        splits.try_emplace(id, std::move(*split));
    }
  }
  if (splits.empty()) return graph;
  return rewrite(std::move(graph),
                 [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
                   const auto split = splits.find(id);
                   if (split == splits.end()) return {};
                   return in_two_shares(builder, node, split->second);
                 });
}

}  // namespace ingot
