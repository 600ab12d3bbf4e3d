// Chains of views, against arrays that are rearranged one element at a time without any algebra.
#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "ir/graph/builder.h"
#include "ir/graph/text.h"
#include "ir/interpreter/interpreter.h"
#include "tests/unit/ir/random.h"

namespace ingot {
namespace {

using testing::Random;

Shape point_at(int64_t position, const Shape& shape) {
  Shape point(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    point[axis] = position % shape[axis];
  return point;
}

class Chain {
 public:
  Chain(int seed, DType dtype, int64_t count) : random_(seed), values_(count) {
    value_ = builder_.input("x", dtype, random_.factored(count));
    std::iota(values_.begin(), values_.end(), 1);
    input_ = Tensor::of_integers(dtype, value_.shape(), values_);
  }

  void extend() {
    const int axis = static_cast<int>(random_.between(0, value_.rank() - 1));
    const bool may_grow = value_.node().count() < 2000 && value_.rank() < 6;
    switch (random_.between(0, may_grow ? 7 : 4)) {
      case 0:
      case 1:
        value_ = builder_.reshape(value_, random_.factored(value_.node().count()));
        return;
      case 2:
      case 3:
        return transpose();
      case 4:
        return slice(axis);
      case 5:
        return pad(axis);
      case 6:
        return repeat();
      default:
        return window(axis);
    }
  }

  void check() {
    builder_.output("y", value_);
    const Graph graph = builder_.finish();
    const std::string text = to_text(graph);
    INFO(text);
    const std::vector<int64_t> expected =
        Tensor::of_integers(value_.dtype(), value_.shape(), values_).integers();
    REQUIRE((interpret(graph, {input_})[0].integers() == expected));
    REQUIRE((interpret(parse_graph(text), {input_})[0].integers() == expected));
    for (const Node& node : graph.nodes) {
      if (node.op == Op::View) REQUIRE(keeps_bounds(node));
    }
  }

 private:
  static bool keeps_bounds(const Node& view) {
    for (int64_t position = 0; position < view.count(); ++position) {
      const Shape point = point_at(position, view.shape);
      for (const Index& index : view.maps[0].coords) {
        if (index.evaluate(point) < index.min() || index.evaluate(point) > index.max())
          return false;
      }
    }
    return true;
  }

  /// `source` turns a point of `next` into one of the current value.
  void advance(Value next, const std::function<void(Shape&)>& source, int64_t fill = 0) {
    std::vector<int64_t> values(next.node().count());
    for (int64_t position = 0; position < std::ssize(values); ++position) {
      Shape point = point_at(position, next.shape());
      source(point);
      int64_t offset = 0;
      bool inside = true;
      for (int axis = 0; axis < value_.rank(); ++axis) {
        inside &= point[axis] >= 0 && point[axis] < value_.dim(axis);
        offset = offset * value_.dim(axis) + point[axis];
      }
      values[position] = inside ? values_[offset] : fill;
    }
    value_ = next;
    values_ = std::move(values);
  }

  void transpose() {
    const std::vector<int64_t> order = random_.permutation(value_.rank());
    advance(builder_.transpose(value_, order), [&](Shape& point) {
      const Shape moved = point;
      for (size_t axis = 0; axis < order.size(); ++axis) point[order[axis]] = moved[axis];
    });
  }

  void slice(int axis) {
    const auto step = random_.pick<int64_t>({1, 1, 2, 3, -1, -2});
    const int64_t skipped = random_.between(0, value_.dim(axis) / 3);
    const int64_t start = step > 0 ? skipped : value_.dim(axis) - 1 - skipped;
    const int64_t count = (value_.dim(axis) - 1 - skipped) / std::abs(step) + 1;
    advance(builder_.slice(value_, axis, start, count, step),
            [&](Shape& point) { point[axis] = start + point[axis] * step; });
  }

  void pad(int axis) {
    Shape before(value_.rank()), after(value_.rank());
    before[axis] = random_.between(-1, 2);
    after[axis] = random_.between(1, 2);
    const int64_t fill = random_.between(-1, 0);
    advance(
        builder_.pad(value_, before, after, Scalar::of_integer(value_.dtype(), fill)),
        [&](Shape& point) { point[axis] -= before[axis]; }, fill);
  }

  void repeat() {
    Shape shape = value_.shape();
    shape.insert(shape.begin(), random_.between(2, 3));
    advance(builder_.broadcast(value_, shape), [](Shape& point) { point.erase(point.begin()); });
  }

  void window(int axis) {
    const int64_t size = random_.between(1, std::min<int64_t>(3, value_.dim(axis))),
                  stride = random_.between(1, 2);
    Shape shape = value_.shape();
    shape[axis] = (shape[axis] - size) / stride + 1;
    Coords coords = variables(shape);
    coords[axis] = coords[axis] * stride + Index::variable(value_.rank(), size);
    shape.push_back(size);
    advance(builder_.view(value_, shape, {coords, {}}),
            [&](Shape& point) { point[axis] = point[axis] * stride + point.back(); });
  }

  Random random_;
  Builder builder_;
  Value value_;
  Tensor input_;
  std::vector<int64_t> values_;
};

TEST_CASE("random view chains are right at every coordinate") {
  for (int seed = 0; seed < 3000; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Chain chain(seed, DType::I32, random.pick<int64_t>({1, 7, 24, 36, 60, 64, 90, 210}));
    for (int64_t steps = random.between(1, 7); steps > 0; --steps) chain.extend();
    chain.check();
  }
}

TEST_CASE("view chains larger than a tile are right for every element size") {
  for (int seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Chain chain(seed, random.pick<DType>({DType::I8, DType::I16, DType::I32, DType::I64}),
                random.pick<int64_t>({int64_t{67} * 71, int64_t{37} * 41 * 6, 8192}));
    for (int64_t steps = random.between(1, 3); steps > 0; --steps) chain.extend();
    chain.check();
  }
}

TEST_CASE("a transpose is right in whole tiles and at their edges") {
  for (const DType dtype : {DType::I8, DType::I16, DType::I32, DType::I64}) {
    const Tensor source = Random(1).tensor(dtype, {2, 131, 70}, -128, 128);
    const Coords point = variables({2, 70, 131});
    const Tensor result =
        apply_view(source, {2, 70, 131}, {{point[0], point[2], point[1]}, {}}, {});
    int64_t wrong = 0;
    for (int64_t position = 0; position < result.count(); ++position) {
      const Shape at = point_at(position, result.shape);
      wrong += result.at(position) != source.at((at[0] * 131 + at[2]) * 70 + at[1]) ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("views that undo each other vanish") {
  Builder builder;
  const Value x = builder.input("x", DType::F32, {2, 6, 20});
  const Value heads = builder.transpose(builder.reshape(x, {2, 6, 4, 5}), {0, 2, 1, 3});
  CHECK(builder.reshape(builder.transpose(heads, {0, 2, 1, 3}), x.shape()).id == x.id);
  CHECK(builder.reshape(builder.reshape(x, {240}), x.shape()).id == x.id);
  CHECK(
      builder.slice(builder.pad(x, {0, 1, 0}, {0, 2, 0}, Scalar::of(DType::F32, 1)), 1, 1, 6).id ==
      x.id);
}

}  // namespace
}  // namespace ingot
