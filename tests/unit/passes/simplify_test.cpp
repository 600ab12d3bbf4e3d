#include <catch2/catch_test_macros.hpp>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

TEST_CASE("identities vanish and powers become products") {
  CHECK(after(simplify, R"(
%0: float32[] = input "x"
%1: float32[] = constant {1}
%2: float32[] = constant {2}
%3: float32[] = mul %1 %0
%4: float32[] = pow %3 %2
%5: float32[] = sqrt %4
%6: float32[] = div %1 %5
%7: float32[] = div %6 %2
output "y" %7
)") == R"(
%0: float32[] = input "x"
%1: float32[] = mul %0 %0
%2: float32[] = rsqrt %1
%3: float32[] = constant {0.5}
%4: float32[] = mul %2 %3
output "y" %4
)");
}

TEST_CASE("a norm multiplies by one reciprocal, and another quotient stays exact") {
  const auto divisions = [](bool of_sum) {
    Layers net;
    const Value x = net.b.input("x", net.dtype, {3, 8});
    const Value size = of_sum ? net.b.reduce(ScalarOp::Add, x * x, {1}, true) * 0.125
                              : net.b.reduce(ScalarOp::Max, x * x, {1}, true);
    const Graph graph = net.finish({x / net.b.map(ScalarOp::Sqrt, {size + 1e-5})});
    CHECK(difference(graph, simplify(graph)) < 1e-6);
    return count_of(simplify(graph), ScalarOp::Div);
  };
  CHECK(divisions(true) == 0);
  CHECK(divisions(false) == 1);
}

TEST_CASE("a broadcast sinks below the arithmetic on it") {
  CHECK(after(simplify, R"(
%0: int64[2, 8] = input "mask"
%1: int64[2, 8, 8] = view %0[d0, d2]
%2: float32[2, 8, 8] = cast %1
%3: float32[2, 8, 8] = exp %2
output "y" %3
)") == R"(
%0: int64[2, 8] = input "mask"
%1: int64[2, 1, 8] = view %0[d0, d2]
%2: float32[2, 1, 8] = cast %1
%3: float32[2, 1, 8] = exp %2
%4: float32[2, 8, 8] = view %3[d0, 0, d2]
output "y" %4
)");
}

TEST_CASE("a slice of nested concatenations reads its part") {
  CHECK(after(simplify, R"(
%0: float32[4] = input "a"
%1: float32[4] = input "b"
%2: float32[8] = concat 0 %0 %1
%3: float32[12] = concat 0 %2 %0
%4: float32[2] = view %3[d0 + 5]
output "whole" %3
output "part" %4
)") == R"(
%0: float32[4] = input "a"
%1: float32[4] = input "b"
%2: float32[12] = concat 0 %0 %1 %0
%3: float32[2] = view %1[d0 + 1]
output "whole" %2
output "part" %3
)");
}

TEST_CASE("gathers shed affine indices and transposed tables") {
  CHECK(after(simplify, R"(
%0: float32[4, 5] = input "table"
%1: int64[3] = input "rows"
%2: int64[3] = constant {-1, 2, 1}
%3: float32[5, 4] = view %0[d1, d0]
%4: float32[3] = gather %3[%1, %2]
output "y" %4
)") == R"(
%0: float32[4, 5] = input "table"
%1: int64[3] = input "rows"
%2: float32[3] = gather %0[0 - d0 + 3, %1]
output "y" %2
)");
}

TEST_CASE("no chain of casts changes its result") {
  const Tensor values = Tensor::of_doubles(
      DType::F64, {12}, {0, 1, -1, 0.5, -1.5, 200, -129, 2049.5, 70000, -3e9, 16777217, 1e19});
  int64_t casts = 0;
  constexpr int kTypes = static_cast<int>(DType::F64) + 1;
  for (int chain = 0; chain < kTypes * kTypes * kTypes; ++chain) {
    Layers layers;
    const auto from = static_cast<DType>(chain % kTypes),
               through = static_cast<DType>(chain / kTypes % kTypes),
               to = static_cast<DType>(chain / kTypes / kTypes);
    const Graph graph =
        layers.finish({layers.b.cast(layers.b.cast(layers.b.input("x", from, {12}), through), to)});
    const Graph simple = simplify(graph);
    INFO(to_text(graph));
    REQUIRE(interpret(simple, {cast_tensor(values, from)})[0].doubles() ==
            interpret(graph, {cast_tensor(values, from)})[0].doubles());
    casts += count_of(graph, ScalarOp::Cast) - count_of(simple, ScalarOp::Cast);
  }
  CHECK(casts > 0);
}

TEST_CASE("a division stays where its reciprocal would show") {
  const auto divisions = [](DType dtype, double divisor, ScalarOp next) {
    Layers layers;
    return count_of(
        simplify(layers.finish({layers.b.map(next, {layers.b.input("x", dtype, {4}) / divisor})})),
        ScalarOp::Div);
  };
  CHECK(divisions(DType::F16, 3, ScalarOp::Erf) == 0);
  CHECK(divisions(DType::F16, 3, ScalarOp::Floor) == 1);
  CHECK(divisions(DType::F16, 60000, ScalarOp::Erf) == 1);
  CHECK(divisions(DType::F32, 3, ScalarOp::Erf) == 1);
  CHECK(divisions(DType::I32, 2, ScalarOp::Neg) == 1);
}

}  // namespace
}  // namespace ingot::testing
