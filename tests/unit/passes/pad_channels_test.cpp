#include <catch2/catch_test_macros.hpp>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

/// What each product sums over, in the padded graph, which must give the same results.
Shape depths_after_padding(const Graph& graph) {
  const Graph padded = pad_channels(graph);
  verify(padded);
  CHECK(difference(graph, padded) < 1e-6);
  Shape depths;
  for (const Node& node : padded.nodes) {
    if (node.op == Op::Contract) depths.push_back(node.reduced[0]);
  }
  return depths;
}

TEST_CASE("a hidden layer is padded, and a last one is not") {
  Layers net;
  Builder& b = net.b;
  const Value x = b.input("x", net.dtype, {3, 5, 6});
  const Value hidden = b.map(Sigmoid, {net.linear(x, 13)}) * net.linear(x, 13);
  const Graph graph = net.finish({net.linear(b.transpose(hidden, {1, 0, 2}), 7)});
  CHECK(depths_after_padding(graph) == Shape{6, 6, 16});
  CHECK(count_of(pad_channels(graph), Select) == 1);
}

TEST_CASE("spare channels that are not finite reach no sum") {
  Layers net;
  Builder& b = net.b;
  const Value x = net.linear(b.input("x", net.dtype, {4, 6}), 5);
  CHECK(depths_after_padding(net.finish({net.linear(x / b.map(Abs, {x}), 8)})) == Shape{6, 8});
}

TEST_CASE("spare channels pass through residuals, means and gates, and no reader sees them") {
  Layers net;
  Builder& b = net.b;
  Value x = net.linear(b.input("x", net.dtype, {2, 9, 4}), 10);
  x = x + net.linear(x, 10);
  x = x * b.map(Sigmoid, {net.linear(b.reduce(Add, x, {1}, true), 10)});
  CHECK(depths_after_padding(net.finish({net.linear(x, 4), x})) == Shape{4, 16, 16, 16});
}

TEST_CASE("a gate that is computed without spare channels gets them as it is read") {
  Layers net;
  Builder& b = net.b;
  const Value x = net.linear(b.input("x", net.dtype, {2, 20, 4}), 11);
  const Value gate = b.input("gate", net.dtype, {2, 1, 11});
  CHECK(depths_after_padding(net.finish({net.linear(x * gate, 4)})) == Shape{4, 16});
}

TEST_CASE("channels that a norm folds, or that mostly leave, stay as they are") {
  Layers net;
  Builder& b = net.b;
  const Value input = b.input("x", net.dtype, {7, 4});
  const Value normed = net.linear(input, 10), split = net.linear(input, 14);
  const Value centred = normed - b.reduce(Add, normed, {1}, true);
  const Value active = b.map(Tanh, {split});
  const Graph graph = net.finish({net.linear(centred, 4), net.linear(active, 4), split, active});
  CHECK(depths_after_padding(graph) == Shape{4, 4, 10, 14});
}

}  // namespace
}  // namespace ingot::testing
