// A rotary embedding joins the halves of each head in the other order, one of them negated. A kernel
// computes both parts of a Concat for each element, but reads a View once:
//
//     [-high, low] = swapped(x) * [-1, 1]
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

struct Half {
  Node view;
  double sign;
};

std::optional<Half> as_half(const Builder& builder, NodeId id) {
  const bool is_negated = is_map(builder.node(id), ScalarOp::Neg);
  const Node& view = builder.node(is_negated ? builder.node(id).inputs[0] : id);
  if (!is_unguarded_view(view)) return {};
  return Half{view, is_negated ? -1.0 : 1.0};
}

std::optional<Value> as_one_view(Builder& builder, const Node& concat) {
  if (concat.op != Op::Concat || concat.inputs.size() != 2 || !is_float(concat.dtype) ||
      concat.count() == 0)
    return {};
  const auto first = as_half(builder, concat.inputs[0]), second = as_half(builder, concat.inputs[1]);
  if (!first || !second || first->sign == second->sign ||
      first->view.inputs != second->view.inputs || first->view.shape != second->view.shape)
    return {};

  Coords within = variables(concat.shape);
  const Index position = within[concat.axis];
  const int64_t length = first->view.shape[concat.axis];
  within[concat.axis] = position % length;
  Coords coords = substitute(first->view.maps[0].coords, within);
  for (size_t axis = 0; axis < coords.size(); ++axis) {
    const Index distance = second->view.maps[0].coords[axis] - first->view.maps[0].coords[axis];
    if (!distance.is_constant()) return {};
    coords[axis] = coords[axis] + position / length * distance.constant();
  }
  const Value signs =
      builder.view(builder.constant(Tensor::of(Scalar::of(concat.dtype, first->sign))),
                   concat.shape, {{}, {{position, 0, length}}},
                   Scalar::of(concat.dtype, second->sign));
  return builder.view({&builder, first->view.inputs[0]}, concat.shape, {coords, {}}) * signs;
}

}  // namespace

Graph swap_halves(Graph graph) {
  return rewrite(std::move(graph), [](Builder& builder, NodeId /*id*/, const Node& node) {
    return as_one_view(builder, node);
  });
}

}  // namespace ingot
