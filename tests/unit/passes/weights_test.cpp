// The passes that make new weights: fold_scales and merge_products.
#include <catch2/catch_test_macros.hpp>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

TEST_CASE("scales and shifts become weights and one bias") {
  CHECK(after([](const Graph& graph) { return fold_scales(graph); }, R"(
%0: float32[2] = input "x"
%1: float32[2, 2] = constant {1, 2, 3, 4}
%2: float32[2] = contract [2] %0[d1] %1[d1, d0]
%3: float32[2] = constant {2, 4}
%4: float32[2] = sub %3 %2
%5: float32[2] = div %4 %3
output "y" %5
)") == R"(
%0: float32[2] = input "x"
%1: float32[2, 2] = constant {-0.5, -0.5, -1.5, -1}
%2: float32[2] = contract [2] %0[d1] %1[d1, d0]
%3: float32[2] = constant {1, 1}
%4: float32[2] = add %2 %3
output "y" %4
)");
}

TEST_CASE_METHOD(Layers, "batch normalisation folds into a convolution") {
  Shape filters{8, 4, 3};
  SECTION("dense") {}
  SECTION("grouped") { filters = {8, 2, 3}; }
  SECTION("depthwise") { filters = {4, 1, 3}; }
  SECTION("in float16, normalised in float32") { dtype = DType::F16; }
  const DType stored = dtype;
  const Value x = b.input("x", dtype, {4, 9});
  const Value product = b.cast(convolve(x, weights(filters)), DType::F32);
  dtype = DType::F32;
  const Shape channel{filters[0], 1};
  const Graph graph = finish({b.cast(
      (product - weights(channel)) / b.map(Sqrt, {weights(channel, 1, 2)}) * weights(channel) +
          weights(channel),
      stored)});
  CHECK(count_of(optimized(graph), Op::Map) == 1);
  CHECK(difference(graph, optimized(graph)) < (stored == DType::F16 ? 2e-3 : 1e-6));
}

TEST_CASE_METHOD(Layers, "a scale stays where folding it would be wrong or wasteful") {
  dtype = DType::F16;
  const Value x = b.input("x", dtype, {3, 256}), matrix = weights({256, 256}, -4, 4);
  const Value product = b.matmul(x, matrix);
  std::vector<Value> outputs;
  SECTION("the product is an output") { outputs = {product * weights({256}), product}; }
  SECTION("it has a second reader") { outputs = {product * weights({256}), -product}; }
  SECTION("the weights are shared") { outputs = {product * weights({256}), b.matmul(-x, matrix)}; }
  SECTION("the scale follows the rows") { outputs = {product * weights({3, 1})}; }
  SECTION("the weights would overflow") { outputs = {product * weights({256}, 30000, 40000)}; }
  SECTION("the weights would lose digits") { outputs = {product * weights({256}, 1e-6, 2e-6)}; }
  const Graph graph = finish(outputs);
  CHECK(to_text(fold_scales(graph)) == to_text(graph));
}

TEST_CASE_METHOD(Layers, "Q, K and V become one product and one bias") {
  const Value x = b.input("x", dtype, {5, 8});
  const Value q = heads(linear(x, 16)) * 0.3,
              k = heads(b.matmul(x, b.transpose(weights({8, 8}), {1, 0}))), v = heads(linear(x, 8));
  const Graph graph = finish({q, k * b.input("cos", dtype, {5, 4}), v});
  const Graph merged = optimized(graph);
  CHECK(count_of(merged, Op::Contract) == 1);
  CHECK(count_of(merged, Add) == 1);
  CHECK(difference(graph, merged) == 0);
}

TEST_CASE_METHOD(Layers, "products that would lose an epilogue stay apart") {
  const Value x = b.input("x", dtype, {4, 8});
  std::vector<Value> outputs;
  SECTION("gate and up") { outputs = {b.map(Sigmoid, {linear(x, 8)}) * linear(x, 8)}; }
  SECTION("a bilinear gate after a reshape") {
    outputs = {heads(linear(x, 8)) * heads(linear(x, 8))};
  }
  SECTION("activations") {
    outputs = {b.map(Tanh, {heads(linear(x, 8))}), b.map(Tanh, {heads(linear(x, 4))})};
  }
  SECTION("windows") {
    outputs = {heads(convolve(x, weights({4, 4, 3}))), heads(convolve(x, weights({4, 4, 3})))};
  }
  CHECK(count_of(merge_products(finish(outputs)), Op::Contract) == 2);
}

}  // namespace
}  // namespace ingot::testing
