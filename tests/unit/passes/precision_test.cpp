#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cfloat>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

TEST_CASE("products and activations narrow, but sums and the interface do not") {
  CHECK(after([](const Graph& graph) { return lower_precision(graph, DType::F16); }, R"(
%0: float32[2] = input "x"
%1: float32[2, 2] = constant {1, 2, 3, 4}
%2: float32[2] = contract [2] %0[d1] %1[d1, d0]
%3: float32[2] = tanh %2
%4: float32[2] = mul %3 %3
%5: float32[] = reduce add %4
output "y" %5
)") == R"(
%0: float32[2] = input "x"
%1: float16[2] = cast %0
%2: float16[2, 2] = constant {1, 2, 3, 4}
%3: float16[2] = contract [2] %1[d1] %2[d1, d0]
%4: float16[2] = tanh %3
%5: float32[2] = cast %4
%6: float32[2] = mul %5 %5
%7: float32[] = reduce add %6
output "y" %7
)");
}

TEST_CASE_METHOD(Layers, "a transformer block keeps its statistics wide and its residuals narrow") {
  const auto mean = [&](Value x) { return b.reduce(Add, x, {-1}, true) / 8; };
  const auto norm = [&](Value x) {
    const Value centred = x - mean(x);
    return centred / b.map(Sqrt, {mean(centred * centred) + 1e-12}) * weights({8});
  };
  const Value x = norm(linear(b.input("x", dtype, {6, 8}), 8) * 1000);
  const Value mask = (1 - b.cast(b.input("mask", DType::I64, {6}), dtype)) * -FLT_MAX;
  const Value scores = b.matmul(linear(x, 8), b.transpose(linear(x, 8), {1, 0})) + mask;
  const Value residual = b.matmul(b.softmax(scores, {-1}), x) + x;
  const Graph graph = finish({norm(residual)});

  for (const auto& [precision, half, tolerance] :
       {std::tuple{Precision::Fp16, DType::F16, 4e-3}, {Precision::Bf16, DType::BF16, 3e-2}}) {
    const Graph lowered = optimized(graph, precision);
    INFO(to_text(lowered));
    for (const Node& node : lowered.nodes) {
      if (node.op == Op::Contract) CHECK(node.dtype == half);
      if (node.op == Op::Reduce) CHECK(node.dtype == DType::F32);
      if (node.op == Op::Map && node.scalar == Add && lowered[node.inputs[0]].op == Op::Contract)
        CHECK(node.dtype == half);
    }
    CHECK(difference(graph, lowered) < tolerance);
  }
  CHECK(to_text(optimized(graph, Precision::Tf32)) == to_text(optimized(graph)));
}

TEST_CASE_METHOD(Layers, "masks and infinities keep their values") {
  const Value x = b.input("x", dtype, {2});
  const Value product = b.matmul(x, weights({2, 2}));
  Value mask = b.constant(Tensor::of_doubles(dtype, {2}, {-FLT_MAX, -INFINITY}));
  SECTION("constant") {}
  SECTION("computed") { mask = b.map(Min, {mask, x}); }
  const Graph lowered = optimized(finish({product + mask}), Precision::Fp16);
  CHECK(interpret(lowered, {Tensor::zeros(dtype, {2})})[0].doubles() ==
        std::vector<double>{-FLT_MAX, -INFINITY});
}

TEST_CASE_METHOD(Layers, "coordinates and extreme factors keep their digits") {
  const Value x = b.input("x", dtype, {50, 3});
  Value y;
  double tolerance = 0;
  SECTION("coordinates") { y = b.cast(b.matmul(x, weights({3, 2})) * 50000, DType::I64); }
  SECTION("angles") { y = b.map(Sin, {b.matmul(x, weights({3, 2})) * 50000}); }
  SECTION("factors") {
    y = linear(x, 4) * 1e6;
    tolerance = 2e-3;
  }
  const Graph graph = finish({y});
  CHECK(difference(graph, optimized(graph, Precision::Fp16)) <= tolerance);
}

TEST_CASE_METHOD(Layers, "a weight that float16 cannot hold keeps its product wide") {
  const Graph graph = finish({b.matmul(b.input("x", dtype, {8}), weights({8, 8}, 1e5, 2e5))});
  CHECK(difference(graph, optimized(graph, Precision::Fp16)) == 0);
  CHECK(difference(graph, optimized(graph, Precision::Bf16)) < 2e-2);
}

TEST_CASE_METHOD(Layers, "large divisors and idle bounds leave the next product narrow") {
  Value x = b.input("x", dtype, {8});
  SECTION("audio") { x = x / 32768; }
  SECTION("a mean") {
    x = b.reduce(Add, linear(b.input("map", dtype, {70000, 8}), 8), {0}, false) / 70000;
  }
  SECTION("a clip") { x = b.map(Min, {linear(x, 8), b.like(x, FLT_MAX)}); }
  SECTION("a layer's scale") { x = linear(x, 8) * 1e-6 + linear(x, 8); }
  SECTION("an epsilon") { x = linear(x, 8) / (b.map(Abs, {linear(x, 8)}) + 1e-12); }
  for (const Node& node : optimized(finish({linear(x, 8)}), Precision::Fp16).nodes) {
    if (node.op == Op::Contract) CHECK(node.dtype == DType::F16);
  }
}

TEST_CASE_METHOD(Layers, "two masks that hide a whole row give what float32 gives") {
  const Value scores = linear(b.input("x", dtype, {2, 8}), 2) * 40;
  const Value mask = b.constant(Tensor::of_doubles(dtype, {2, 2}, {0, -1e30, -1e30, -1e30}));
  const Value again = b.map(Min, {mask, b.input("other", dtype, {2, 2})});
  const Graph graph = finish({linear(b.softmax(scores + mask + again, {-1}), 4)});
  CHECK(difference(graph, optimized(graph, Precision::Fp16)) < 2e-3);
}

TEST_CASE_METHOD(Layers, "a bias that float16 cannot hold does not saturate") {
  const Value y = linear(b.input("x", dtype, {8}), 8);
  const Graph graph = finish({y + weights({8}, 1e5, 2e5) + y});
  CHECK(difference(graph, optimized(graph, Precision::Fp16)) < 1e-6);
}

TEST_CASE_METHOD(Layers, "integers that are joined to scores stay exact") {
  const Value x = b.input("x", dtype, {8});
  const Value positions = b.cast(b.input("n", DType::I64, {2}) + 8401, dtype);
  const Graph graph = finish({b.concat({linear(x, 4), positions}, 0)});
  CHECK(difference(graph, optimized(graph, Precision::Fp16)) < 1e-6);
}

TEST_CASE_METHOD(Layers, "patterns name nodes exactly, by wildcards, or by a part of the name") {
  Value x = b.input("x", dtype, {8});
  for (const char* name : {"fc", "fc.1", "a[0]/fc", "it's"}) {
    b.set_origin(name);
    x = linear(x, 8);
  }
  const Graph graph = finish({x});
  const auto named = [&](const char* pattern) {
    return nodes_to_keep(graph, {pattern}, DType::F16);
  };
  CHECK(named("fc") == NodeNames{"fc"});
  CHECK(named("*fc") == NodeNames{"fc", "a[0]/fc"});
  CHECK(named("f?.*") == NodeNames{"fc.1"});
  CHECK(named("[0]") == NodeNames{"a[0]/fc"});
  CHECK_THROWS_WITH(named("conv*"), Catch::Matchers::ContainsSubstring("matches no node"));
  CHECK_THROWS(named(""));
  CHECK_THROWS(nodes_to_keep(graph, {"fc"}, DType::F32));
  CHECK(keep_flag("it's") == R"(--keep-fp32 'it'\''s')");
}

}  // namespace
}  // namespace ingot::testing
