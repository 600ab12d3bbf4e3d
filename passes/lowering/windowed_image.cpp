#include "passes/lowering/windowed_image.h"

#include <algorithm>

#include "passes/analysis/patterns.h"
#include "passes/fusion/recomputation.h"
#include "passes/lowering/body_builder.h"
#include "passes/quantization/quantized.h"

namespace ingot {
namespace {

// In scalar operations for each element.
constexpr int kLoad = 2, kDivision = 4, kApproximation = 10;
/// What a kernel of its own costs. A CPU finds the image in its cache.
constexpr double kStoredOnGpu = 40, kStoredOnCpu = 1;

/// How many windows hold each element.
double overlap_of(const IndexMap& map) {
  double overlap = 1;
  for (const Index& coordinate : map.coords) {
    if (!coordinate.is_affine()) continue;
    double reads = 1;
    for (const Index::Term& term : coordinate.terms())
      reads *= static_cast<double>(term.atom->number);
    overlap *= std::max(1.0, reads / static_cast<double>(coordinate.max() - coordinate.min() + 1));
  }
  return overlap;
}

/// What it takes to get an element, beyond loading it.
int work_for(Lowering& lowering, NodeId image, const IndexMap& map, const Shape& space) {
  BodyBuilder trial(lowering, 1);
  const Body body =
      trial.finish(trial.value(image, map.at(variables(space, kBodyVariables)).coords));
  int work = -kLoad;
  for (const Instruction& code : body.code) {
    using enum Instruction::Kind;
    if (code.kind == Load) work += kLoad + (code.place.offset.is_affine() ? 0 : kDivision);
    if (code.kind == Apply) work += std::max(1, cost_of(code.op));
    if (code.kind == Gelu || code.kind == OnePlusTanh) work += kApproximation;
  }
  return work;
}

/// The image's axis along which a depthwise convolution's weights change, or -1.
int channel_axis(const Graph& graph, const Node& anchor) {
  if (anchor.op != Op::Contract) return -1;
  const std::vector<int> channels = product_axes(graph, anchor).batch;
  const Coords& coords = anchor.maps[0].coords;
  const auto channel = std::ranges::find_if(
      coords, [&](const Index& index) { return !channels.empty() && index.uses(channels.back()); });
  return channel == coords.end() ? -1 : static_cast<int>(channel - coords.begin());
}

}  // namespace

void store_costly_image(Lowering& lowering, const Node& anchor) {
  const Graph& graph = lowering.graph;
  const Node& reader = anchor.op == Op::Contract ? anchor : graph[anchor.inputs[0]];
  if (!lowering.options.optimize || (reader.op != Op::Contract && reader.op != Op::View)) return;
  const double overlap = overlap_of(reader.maps[0]);
  NodeId image = reader.inputs[0];
  // A pool adds in float32, but its image is as well stored narrow.
  if (is_map(graph[image], ScalarOp::Cast) && is_half(graph[graph[image].inputs[0]].dtype))
    image = graph[image].inputs[0];
  const NodeId source = behind_views(graph, image);
  if (overlap == 1 || lowering.find(source) || is_dequantization(graph, source) ||
      (graph[source].op != Op::Map && graph[source].op != Op::Concat))
    return;
  const Shape space = reader.space();
  const double wasted = (overlap - 1) * work_for(lowering, image, reader.maps[0], space);
  if (wasted >= (lowering.options.target.is_gpu() ? kStoredOnGpu : kStoredOnCpu))
    lowering.require(image, channel_axis(graph, anchor));
}

}  // namespace ingot
