// A kernel that chose among hundreds of parts for each element would be slow to build and to run.
// Instead each kernel copies a few parts of one shape, and kernels of like parts share their code.
#include "passes/lowering/body_builder.h"
#include "passes/lowering/layout.h"
#include "passes/templates/templates.h"

namespace ingot {
namespace {

constexpr size_t kPartsPerKernel = 16;

/// Copies `parts` to `result`, from position `start` of the Concat's axis on.
void copy_parts(Lowering& lowering, NodeId id, const std::vector<NodeId>& parts, int64_t start) {
  const Storage result = *lowering.find(id);
  const int axis = lowering.graph[id].axis;
  const Shape& shape = lowering.graph[parts[0]].shape;
  const int64_t count = element_count(shape);
  // A word for each part fills the GPU's sectors, and leaves registers for all the parts.
  const bool has_lanes = lowering.options.target.is_gpu() && axis + 1 < std::ssize(shape);
  const size_t word = std::max<size_t>(4 / size_of(lowering.graph[id].dtype), 1);
  const int lanes = has_lanes ? lanes_for(shape.back(), static_cast<int64_t>(word)) : 1;
  BodyBuilder builder(lowering, lanes);
  // Loaded, and not written into the code.
  const Packing position{Tensor::of(Scalar::of_integer(DType::I64, start)), {}, {}};
  const ValueId first = builder.load({lowering.add_weight({position}), 0});
  const Coords from = unflatten(builder.element(kRow, count), shape);
  Coords to = from;
  for (const NodeId part : parts) {
    Place place = result.at(to);
    place.indices = {first};
    place.strides = {result.strides()[axis]};
    builder.store(std::move(place), builder.value(part, from));
    to[axis] = to[axis] + shape[axis];
  }
  std::vector<NodeId> nodes = builder.nodes();
  nodes.push_back(id);
  PointwiseKernel kernel{count / lanes, builder.finish()};
  TemplateChoice choice = choose_pointwise(lowering.options, kernel);
  lowering.add_step({std::move(kernel), std::move(choice), "concat"}, nodes);
}

}  // namespace

void lower_wide_concat(Lowering& lowering, int group) {
  const Graph& graph = lowering.graph;
  const NodeId id = lowering.plan.groups[group].anchor();
  const Node& node = graph[id];
  lowering.allocate(id, natural_order(node.rank()));
  std::vector<NodeId> parts;
  int64_t start = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    parts.push_back(node.inputs[i]);
    const Shape& shape = graph[parts[0]].shape;
    if (i + 1 < node.inputs.size() && parts.size() < kPartsPerKernel &&
        graph[node.inputs[i + 1]].shape == shape) {
      continue;
    }
    copy_parts(lowering, id, parts, start);
    start += shape[node.axis] * std::ssize(parts);
    parts.clear();
  }
}

}  // namespace ingot
