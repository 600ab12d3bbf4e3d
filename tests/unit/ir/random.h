// Seeded random shapes and values that are the same with every standard library.
#pragma once

#include <random>
#include <vector>

#include "ir/graph/tensor.h"

namespace ingot::testing {

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  /// Inclusive.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  std::vector<int64_t> permutation(int64_t size) {
    std::vector<int64_t> order;
    for (int64_t i = 0; i < size; ++i) order.insert(order.begin() + between(0, i), i);
    return order;
  }

  /// Some shape with `count` elements.
  Shape factored(int64_t count) {
    Shape shape(between(1, 4), 1);
    for (int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor)
        shape[between(0, std::ssize(shape) - 1)] *= factor;
    }
    return shape;
  }

  Tensor tensor(DType dtype, const Shape& shape, double low = -1, double high = 1) {
    std::vector<double> values(element_count(shape));
    for (double& value : values)
      value = low + (high - low) * static_cast<double>(between(0, 99999)) / 100000;
    return Tensor::of_doubles(dtype, shape, values);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ingot::testing
