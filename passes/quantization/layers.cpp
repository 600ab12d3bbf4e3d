#include "passes/quantization/layers.h"

#include <algorithm>
#include <format>
#include <map>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/quantization/quantized.h"

namespace ingot {

constexpr int64_t kLeastDepth = 16, kLeastColumns = 4;

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers;
  const std::vector<bool> varies = run_time_values(graph);
  std::map<std::string, int> counts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != Op::Contract || compute_type(node.dtype) != DType::F32 ||
        varies[node.inputs[0]] == varies[node.inputs[1]]) {
      continue;
    }
    const int weights = varies[node.inputs[0]] ? 1 : 0;
    int64_t columns = 1;  // That share their activations.
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (map_uses(node.maps[weights], axis) && !map_uses(node.maps[1 - weights], axis))
        columns *= node.shape[axis];
    }
    const int64_t depth = element_count(node.reduced);
    if (depth < kLeastDepth || columns < kLeastColumns ||
        depth * element_count(column_shape(node, weights)) < kFewestPackedElements) {
      continue;
    }
    std::string name = node.origin;
    std::ranges::replace(name, '\n', ' ');
    const int number = ++counts[name];
    layers.push_back({number == 1 ? name : std::format("{} ({})", name, number), id, weights});
  }
  return layers;
}

bool is_matrix_product(const Node& product, int weights) {
  return weights == 1 && product.reduced.size() == 1 && product.maps[0].guards.empty() &&
         product.maps[1].guards.empty() && column_axis(product) == product.rank() - 1;
}

Value dense_operand(Builder& builder, Node& product, int side) {
  Shape shape;
  Coords point(product.rank()), read;
  const auto add_axis = [&](int id, int64_t extent) {
    read.push_back(Index::variable(id, extent));
    shape.push_back(extent);
    return Index::variable(static_cast<int>(shape.size()) - 1, extent);
  };
  for (int axis = 0; axis < product.rank(); ++axis) {
    const bool is_column = axis == product.rank() - 1;
    if (is_column == (side == 1)) point[axis] = add_axis(axis, product.shape[axis]);
  }
  point.push_back(add_axis(product.rank(), product.reduced[0]));
  const Value dense =
      builder.view({&builder, product.inputs[side]}, shape, product.maps[side].at(point));
  product.inputs[side] = dense.id;
  product.maps[side] = {read, {}};
  return dense;
}

Shape column_shape(const Node& product, int weights) {
  Shape shape = product.shape;
  for (int axis = 0; axis < product.rank(); ++axis) {
    if (!map_uses(product.maps[weights], axis)) shape[axis] = 1;
  }
  return shape;
}

}  // namespace ingot
