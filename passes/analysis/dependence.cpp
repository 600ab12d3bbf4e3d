#include "passes/analysis/dependence.h"

#include "passes/analysis/index_values.h"

namespace ingot {
namespace {

Index add_folded_axis(Dependence& space, int64_t extent) {
  space.extents.push_back(extent);
  return Index::variable(static_cast<int>(space.extents.size()) - 1, extent);
}

void add_indexed_read(const Graph& graph, const Node& node, NodeId data,
                      const MayBeFormula& may_be_formula, Dependence& space) {
  const Coords point = variables(space.extents);
  Read read{data, node.maps[0]};
  const size_t first = node.inputs.size() - node.indexed_axes.size();
  for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
    const auto [indices, at] = element_behind(graph, node.inputs[first + i], point);
    const int64_t length = graph[data].shape[node.indexed_axes[i]];
    Index& coordinate = read.map.coords[node.indexed_axes[i]];
    const auto known = may_be_formula && may_be_formula(indices)
                           ? value_as_index(graph, indices, at)
                           : std::nullopt;
    if (known && Guard{*known, 0, length}.always()) {
      coordinate = *known;
    } else {
      coordinate = add_folded_axis(space, length);
      space.reads.push_back({indices, {at, {}}});
    }
  }
  space.reads.push_back(std::move(read));
}

}  // namespace

bool Dependence::folds(const Index& position) const {
  for (size_t axis = result_axes; axis < extents.size(); ++axis) {
    if (position.uses(static_cast<int>(axis))) return true;
  }
  return false;
}

Dependence dependence_of(const Graph& graph, NodeId id, const MayBeFormula& may_be_formula) {
  const Node& node = graph[id];
  Dependence space{node.shape, node.shape.size(), {}};
  std::vector<Read>& reads = space.reads;
  Coords point = variables(node.shape);
  switch (node.op) {
    case Op::Iota:
      reads = {{-1, node.maps[0]}};
      break;
    case Op::Map:
    case Op::Check:
      for (const NodeId input : node.inputs) reads.push_back({input, {point, {}}});
      break;
    case Op::View:
    case Op::Contract:
      space.extents.insert(space.extents.end(), node.reduced.begin(), node.reduced.end());
      for (size_t i = 0; i < node.inputs.size(); ++i)
        reads.push_back({node.inputs[i], node.maps[i]});
      break;
    case Op::Concat:
      for (const NodeId part : node.inputs) {
        const int64_t length = graph[part].shape[node.axis];
        reads.push_back({part, {point, {{point[node.axis], 0, length}}}});
        point[node.axis] = point[node.axis] - length;
      }
      break;
    case Op::Gather:
      add_indexed_read(graph, node, node.inputs[0], may_be_formula, space);
      break;
    case Op::Scatter:
      reads = {{node.inputs[0], {point, {}}}};
      break;
    case Op::Reduce:
    case Op::ArgReduce:
      space.extents = graph[node.inputs[0]].shape;
      reads = {{node.inputs[0], {variables(space.extents), {}}}};
      break;
    case Op::Scan:
    case Op::Sort:
      // The result changes along the line even where its operand does not.
      reads = {{-1, {{point.back()}, {}}}};
      point.back() = add_folded_axis(space, node.shape.back());
      reads.push_back({node.inputs[0], {point, {}}});
      break;
    default:
      space.is_followed = node.inputs.empty();
      for (const NodeId input : node.inputs) {
        Read& read = reads.emplace_back(Read{input, {}});
        for (const int64_t extent : graph[input].shape)
          read.map.coords.push_back(add_folded_axis(space, extent));
      }
  }
  return space;
}

Dependence dependence_of_updates(const Graph& graph, NodeId scatter,
                                 const MayBeFormula& may_be_formula) {
  const Node& node = graph[scatter];
  const Shape& shape = graph[node.inputs[1]].shape;
  Dependence space{shape, shape.size(), {{node.inputs[1], {variables(shape), {}}}}};
  add_indexed_read(graph, node, scatter, may_be_formula, space);
  return space;
}

}  // namespace ingot
