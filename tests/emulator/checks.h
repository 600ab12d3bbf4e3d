// Random operands, and a comparison that treats NaN and infinity as values.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>
#include <vector>

#include "runtime/convert.h"

namespace ingot::rt::testing {

/// No result is near this, so an element that is never written shows.
constexpr float kUnwritten = -12345.0F;

template <class T>
std::vector<T> random_values(int count, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> distribution(-1.0F, 1.0F);
  std::vector<T> values(count);
  for (T& value : values) value = convert<T>(distribution(engine));
  return values;
}

inline void check_close(const std::vector<float>& actual, const std::vector<double>& expected,
                        double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool same =
        actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    if (!same && !(std::abs(actual[i] - expected[i]) <= tolerance)) {
      FAIL("element " << i << " is " << actual[i] << ", not " << expected[i]);
    }
  }
}

}  // namespace ingot::rt::testing
