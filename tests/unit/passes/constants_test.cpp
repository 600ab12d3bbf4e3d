// Constant folding, band masks and diagonals.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "passes/analysis/diagonals.h"
#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

TEST_CASE("constants fold, and uniform ones become broadcasts") {
  CHECK(after(fold_constants, R"(
%0: float32[3] = constant {1, 2, 3}
%1: float32[3] = iota d0
%2: float32[3] = mul %0 %1
%3: float32[3] = sub %0 %1
output "product" %2
output "difference" %3
)") == R"(
%0: float32[3] = constant {0, 2, 6}
%1: float32[] = constant {1}
%2: float32[3] = view %1[]
output "product" %0
output "difference" %2
)");
}

TEST_CASE_METHOD(Layers, "tied weights are not copied") {
  const Value table = weights({64, 32});
  const Value embedded = b.take(table, b.input("tokens", DType::I64, {5}), 0);
  const Graph graph = optimized(finish({b.matmul(embedded, b.transpose(table, {1, 0}))}));
  REQUIRE(count_of(graph, Op::Constant) == 1);
  CHECK(std::ranges::find(graph.nodes, Op::Constant, &Node::op)->value.data() ==
        table.node().value.data());
}

TEST_CASE_METHOD(Layers, "a huge outer product is left to run time") {
  const Value column = weights({4096, 1}), row = weights({4096});
  CHECK(count_of(optimized(finish({column * row})), Mul) == 1);
}

TEST_CASE_METHOD(Layers, "a repeated row is stored once") {
  const Tensor rows =
      apply_view(random.tensor(dtype, {32}), {64, 32}, {{Index::variable(1, 32)}, {}}, {});
  const Graph graph = finish({b.constant(rows)});
  CHECK(optimized(graph)[0].shape == Shape{1, 32});
  CHECK(difference(graph, optimized(graph)) == 0);
}

TEST_CASE_METHOD(Layers, "a causal mask of any size is never stored") {
  const Shape shape{100000, 100000};
  const Value key = b.iota(DType::I64, {1, shape[1]}, Index::variable(1, shape[1]));
  const Value query = b.iota(DType::I64, {shape[0], 1}, Index::variable(0, shape[0]));
  Value visible;
  SECTION("from positions") { visible = b.map(LessEqual, {key, query}); }
  SECTION("from a triangle") {
    const Coords point = variables(shape);
    const Value ones = b.constant(Tensor::of(Scalar::of(dtype, 1)));
    visible =
        b.map(Not, {b.map(Equal, {b.view(ones, shape, {{}, {{point[0] - point[1], 0, shape[0]}}}),
                                  b.like(ones, 0)})});
  }
  const Value zero = b.full({}, Scalar::of(dtype, 0));
  CHECK("\n" + to_text(optimized(finish({b.select(visible, zero, b.like(zero, -INFINITY))}))) == R"(
%0: float32[] = constant {0}
%1: float32[100000, 100000] = view %0[if -99999 <= 0 - d0 + d1 < 1] else -inf
output "y0" %1
)");
}

TEST_CASE("a stored sliding window is a band, and a near miss is not") {
  CHECK(after(find_band_masks, R"(
%0: float16[1, 4, 5] = constant {0, 0, -9, -9, -9, -9, 0, 0, -9, -9, -9, -9, 0, 0, -9, -9, -9, -9, 0, 0}
%1: int8[4, 4] = constant {1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0}
output "band" %0
output "other" %1
)") == R"(
%0: float16[] = constant {0}
%1: float16[1, 4, 5] = view %0[if 0 <= 0 - d1 + d2 < 2] else -9
%2: int8[4, 4] = constant {1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0}
output "band" %1
output "other" %2
)");
}

TEST_CASE("random masks keep their values") {
  for (int seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Layers layers;
    Builder& b = layers.b;
    const int64_t queries = random.between(1, 7), keys = random.between(1, 7);
    const auto condition = [&] {
      std::vector<Value> sides{b.iota(DType::I64, {keys}, Index::variable(0, keys)),
                               b.iota(DType::I64, {queries, 1}, Index::variable(0, queries)) +
                                   static_cast<double>(random.between(-7, 7))};
      if (random.one_in(2)) std::swap(sides[0], sides[1]);
      return b.map(random.pick<ScalarOp>({Less, LessEqual, Equal}), sides);
    };
    const std::vector<Value> conditions{condition(), condition()};
    const Value mask = b.map(random.pick<ScalarOp>({And, Or, Xor}), conditions);
    const Graph graph = layers.finish({mask, (b.cast(mask, DType::F32) - 1) * 100});
    REQUIRE(difference(graph, find_band_masks(graph)) == 0);
    REQUIRE(difference(graph, optimized(graph)) == 0);
  }
}

TEST_CASE_METHOD(Layers,
                 "a relative bias keeps a value for each distance, and a near miss does not") {
  const Shape shape{3, 40, 33, 2};
  Tensor table = apply_view(random.tensor(dtype, {3, 1, 72, 2}), shape,
                            {Diagonals{1, 2}.places(shape), {}}, {});
  const bool misses = GENERATE(false, true);
  if (misses) table.set(table.count() - 1, Scalar::of(dtype, 9));
  const Graph graph = finish({b.input("x", dtype, shape) + b.constant(table)});
  const Graph folded = fold_diagonals(graph);
  CHECK(std::ranges::find(folded.nodes, Op::Constant, &Node::op)->count() ==
        (misses ? table.count() : 3 * 72 * 2));
  CHECK(difference(graph, folded) == 0);
}

TEST_CASE_METHOD(Layers, "a formula of the distance folds, unless it also reads the query") {
  const Shape shape{35, 50};
  const Coords at = variables(shape);
  const bool reads_query = GENERATE(false, true);
  const Value distance = b.map(Abs, {b.iota(DType::I64, shape, at[0] * 2 - at[1] * 2)});
  const Value limit = b.iota(DType::I64, shape, reads_query ? at[0] : at[1] - at[0] + 40);
  const Value bias = b.take(weights({100, 3}), b.map(Min, {distance, limit}), 0);
  const Graph graph = finish({b.input("x", dtype, bias.shape()) + bias});
  CHECK(count_of(fold_diagonals(graph), Op::Gather) == (reads_query ? 1 : 0));
  CHECK(difference(graph, fold_diagonals(graph)) == 0);
}

}  // namespace
}  // namespace ingot::testing
