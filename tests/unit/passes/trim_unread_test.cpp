#include <catch2/catch_test_macros.hpp>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

std::vector<Shape> product_shapes(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::Contract) shapes.push_back(node.shape);
  }
  return shapes;
}

TEST_CASE("a layer computes only the tokens that are read, but all its keys") {
  Layers net;
  Builder& b = net.b;
  const Value x = b.input("x", net.dtype, {12, 8});
  const Value keys = net.linear(x, 8);
  const Value scores = b.matmul(net.linear(x, 8), b.transpose(keys, {1, 0}));
  const Value mixed = net.linear(b.matmul(b.softmax(scores, {1}), x) + x, 6);
  const Graph graph = net.finish({b.slice(b.slice(mixed, 0, 3, 2, 4), 1, 0, 1)});
  const Graph trimmed = trim_unread(graph);
  CHECK(product_shapes(trimmed) == std::vector<Shape>{{12, 8}, {2, 8}, {2, 12}, {2, 8}, {2, 6}});
  CHECK(difference(graph, trimmed) < 1e-6);
}

TEST_CASE("a product that is mostly read, or is an output, stays whole") {
  Layers net;
  const Value x = net.b.input("x", net.dtype, {12, 8});
  const Value half = net.linear(x, 6), shown = net.linear(x, 5);
  const Graph graph = net.finish({net.b.slice(half, 0, 0, 6), net.b.slice(shown, 0, 0, 1), shown});
  CHECK(to_text(trim_unread(graph)) == to_text(graph));
}

TEST_CASE("random parts of random layers keep their values") {
  int smaller = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    Layers net;
    Builder& b = net.b;
    Random& random = net.random = Random(seed);
    Value x = b.input("x", net.dtype, {12, 20});
    std::vector<Value> outputs;
    const auto part_of = [&](Value whole) {
      const int64_t axis = random.between(0, 1), size = whole.dim(axis);
      const int64_t start = random.between(0, size - 1), step = random.pick<int64_t>({1, 2, 5, -3});
      const int64_t most = (step > 0 ? size - 1 - start : -start) / step + 1;
      return b.slice(whole, axis, start, random.between(1, std::min<int64_t>(most, 3)), step);
    };
    for (int64_t left = random.between(2, 7); left > 0; --left) {
      const int64_t kind = random.between(0, 6);
      x = kind == 0   ? b.transpose(x, {1, 0})
          : kind == 1 ? b.reshape(x, {x.dim(1), x.dim(0)})
          : kind == 2 ? b.pad(x, {1, 0}, {0, 2}, Scalar::of(net.dtype, 1))
          : kind == 3 ? b.softmax(x, {random.between(0, 1)})
          : kind == 4 ? net.convolve(x, net.weights({12, x.dim(0), 3}))
                      : b.map(Tanh, {net.linear(x, 10)});
      if (left == 1 || random.one_in(4)) outputs.push_back(part_of(x));
    }
    const Graph graph = net.finish(outputs), trimmed = trim_unread(graph);
    INFO("seed " << seed << "\n" << to_text(graph));
    verify(trimmed);
    REQUIRE(difference(graph, trimmed) < 1e-6);
    smaller += product_shapes(trimmed) != product_shapes(graph) ? 1 : 0;
  }
  CHECK(smaller > 200);
}

}  // namespace
}  // namespace ingot::testing
