// What the tests of the graph passes ask of a graph.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/graph/builder.h"
#include "ir/graph/text.h"
#include "ir/interpreter/interpreter.h"
#include "passes/pipeline.h"
#include "passes/rewrites/graph_passes.h"
#include "tests/unit/ir/random.h"

namespace ingot::testing {

/// The text after `pass`. It starts with a line break, as the raw strings in the tests do.
inline std::string after(const std::function<Graph(const Graph&)>& pass, std::string_view text) {
  const Graph graph = pass(parse_graph(text));
  verify(graph);
  return "\n" + to_text(graph);
}

inline int64_t count_of(const Graph& graph, Op op) {
  return std::ranges::count(graph.nodes, op, &Node::op);
}

inline int64_t count_of(const Graph& graph, ScalarOp op) {
  return std::ranges::count_if(
      graph.nodes, [&](const Node& node) { return node.op == Op::Map && node.scalar == op; });
}

inline Graph optimized(const Graph& graph, Precision precision = Precision::Model) {
  return optimize_graph(graph, {.precision = precision});
}

/// The largest difference on random inputs, relative to its output's size; infinite if the outputs
/// differ in type, shape or finiteness. Integer inputs are 0 or 1.
inline double difference(const Graph& before, const Graph& after) {
  Random random(1);
  std::vector<Tensor> inputs;
  for (const GraphInput& input : before.inputs) {
    const Node& node = before[input.node];
    inputs.push_back(is_float(node.dtype) ? random.tensor(node.dtype, node.shape)
                                          : random.tensor(node.dtype, node.shape, 0, 2));
  }
  const std::vector<Tensor> expected = interpret(before, inputs), actual = interpret(after, inputs);
  double worst = 0;
  for (size_t output = 0; output < expected.size(); ++output) {
    if (expected[output].dtype != actual.at(output).dtype ||
        expected[output].shape != actual[output].shape)
      return INFINITY;
    const std::vector<double> a = expected[output].doubles(), b = actual[output].doubles();
    double size = 1, error = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i] == b[i] && std::isinf(a[i])) continue;
      if (std::isnan(a[i]) && std::isnan(b[i])) continue;
      if (!std::isfinite(a[i] - b[i])) return INFINITY;
      size = std::max(size, std::abs(a[i]));
      error = std::max(error, std::abs(a[i] - b[i]));
    }
    worst = std::max(worst, error / size);
  }
  return worst;
}

/// Builds the usual layers with random weights.
struct Layers {
  Value weights(const Shape& shape, double low = -0.5, double high = 0.5) {
    return b.constant(random.tensor(dtype, shape, low, high));
  }
  Value linear(Value x, int64_t width) {
    const Value product = b.matmul(x, weights({x.dim(-1), width}));
    return product + weights({width});
  }
  Value heads(Value x) { return b.transpose(b.reshape(x, {x.dim(0), x.dim(1) / 4, 4}), {1, 0, 2}); }

  /// A padded convolution of a [channels, length] signal.
  Value convolve(Value x, Value filters) {
    const Shape shape{filters.dim(0), x.dim(1)}, reduced{filters.dim(1), filters.dim(2)};
    const Coords out = variables(shape), in = variables(reduced, 2);
    const Index place = out[1] + in[1] - filters.dim(2) / 2;
    const Index group = out[0] / (filters.dim(0) * filters.dim(1) / x.dim(0));
    return b.contract(x, {{group * filters.dim(1) + in[0], place}, {{place, 0, x.dim(1)}}}, filters,
                      {{out[0], in[0], in[1]}, {}}, shape, reduced);
  }

  Graph finish(const std::vector<Value>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) b.output("y" + std::to_string(i), outputs[i]);
    return b.finish();
  }

  Builder b;
  Random random{7};
  DType dtype = DType::F32;
};

}  // namespace ingot::testing
