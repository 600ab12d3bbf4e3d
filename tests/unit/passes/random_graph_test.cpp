#include <catch2/catch_test_macros.hpp>

#include "tests/unit/passes/graph_checks.h"

namespace ingot::testing {
namespace {

using enum ScalarOp;

/// Grows a graph of matrices from continuous functions, so that rounding errors stay small.
class GraphGrower : Layers {
 public:
  explicit GraphGrower(int seed) {
    random = Random(seed);
    values_ = {b.input("x", dtype, {4, 6}), b.input("square", dtype, {4, 4})};
    rows_ = b.input("rows", DType::I64, {4});
    if (random.one_in(3)) values_.push_back(weights({4, 4}));
  }

  Graph grow() {
    for (int64_t steps = random.between(2, 14); steps > 0; --steps) {
      const Value x = random.one_in(3) ? random.pick(values_) : values_.back();
      const int64_t kind = random.between(0, 2);
      values_.push_back(kind == 0 ? arithmetic(x) : kind == 1 ? movement(x) : layer(x));
    }
    return finish({values_.back(), random.pick(values_)});
  }

 private:
  Shape operand_shape(Value x) {
    return random.pick<Shape>({{}, {x.dim(1)}, {x.dim(0), 1}, x.shape()});
  }

  Value arithmetic(Value x) {
    const auto op = random.pick<ScalarOp>({Add, Sub, Mul, Max});
    const Value other = random.pick(values_);
    switch (random.between(0, 6)) {
      case 0:
        return b.map(op, {x, b.like(x, random.pick<double>({0, 1, 2}))});
      case 1:
        return b.map(op, {weights(operand_shape(x)), x});
      case 2:
        return x / weights(operand_shape(x), 1, 2);
      case 3:
        return b.map(Pow, {b.map(Tanh, {x}), b.like(x, random.pick<double>({1, 2, 3}))});
      case 4:
        return b.cast(b.cast(-x, DType::F64), dtype);
      case 5: {
        const Value diagonal =
            b.iota(DType::I64, x.shape(), variables(x.shape())[1] - variables(x.shape())[0]);
        return b.select(
            b.map(Less, {diagonal, b.like(diagonal, random.pick<double>({-20, 0, 1, 20}))}), x,
            b.like(x, -1));
      }
      default:
        return b.map(op, {x, other.shape() == x.shape() ? other : b.reduce(Max, x, {0}, true)});
    }
  }

  Value movement(Value x) {
    const int64_t axis = random.between(0, 1), size = x.dim(axis),
                  start = random.between(0, size - 1);
    switch (random.between(0, x.node().count() < 200 ? 7 : 2)) {
      case 0:
        return b.transpose(x, {1, 0});
      case 1:
        return b.reshape(x, {x.dim(1), x.dim(0)});
      case 2:
        return b.slice(x, axis, start, random.between(1, size - start));
      case 3:
        return b.broadcast(b.slice(x, axis, start, 1), x.shape());
      case 4:
        return b.pad(x, {axis, 0}, {0, 1}, Scalar::of(dtype, random.pick<double>({0, 1})));
      case 5:
        return b.concat({x, -x}, axis);
      case 6:
        return size > 1 ? b.take(x, rows_, axis) : x;
      default:
        return b.take(x, b.constant(random.tensor(DType::I64, {3}, 0, static_cast<double>(size))),
                      axis);
    }
  }

  Value layer(Value x) {
    const int64_t width = random.between(1, 6);
    switch (random.between(0, 5)) {
      case 0:
        return b.softmax(x, {random.between(0, 1)});
      case 1:
        return b.matmul(weights({width, x.dim(0)}), x);
      case 2: {
        const Value product = convolve(x, weights({width, x.dim(0), random.pick<int64_t>({1, 3})}));
        return product * weights({width, 1});
      }
      case 3: {
        const Value query = linear(x, width);
        return b.matmul(query, b.transpose(linear(x, width), {1, 0}));
      }
      case 4:
        return x - b.reduce(Add, x, {1}, true) / static_cast<double>(x.dim(1));
      default:
        return linear(x, width);
    }
  }

  std::vector<Value> values_;
  Value rows_;
};

TEST_CASE("random graphs give the same results after the graph passes") {
  for (int seed = 0; seed < 2000; ++seed) {
    const Graph graph = GraphGrower(seed).grow();
    INFO("seed " << seed << "\n" << to_text(graph));
    REQUIRE(difference(graph, optimized(graph)) < 1e-5);
    REQUIRE(difference(graph, optimized(graph, Precision::Fp16)) < 2e-2);
    REQUIRE(difference(graph, optimize_graph(graph, {.precision = Precision::Fp16,
                                                     .optimize = false})) < 2e-2);
  }
}

}  // namespace
}  // namespace ingot::testing
