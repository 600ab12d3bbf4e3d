#include <catch2/catch_test_macros.hpp>
#include <climits>

#include "runtime/functor.h"

namespace ingot::rt {
namespace {

TEST_CASE("a divisor that is given at the launch divides as a constant does") {
  int wrong = 0;
  for (const int number : {1, 2, 3, 7, 10, 64, 641, 8400, 65537, (1 << 30) + 1, INT_MAX}) {
    const Divisor divisor(number);
    const int last = INT_MAX / number * number;
    for (const int a : {0, 1, number - 1, number, last - 1, last, INT_MAX}) {
      if (quotient(a, divisor) != a / number || modulo(a, divisor) != a % number) ++wrong;
      const int64_t below = -int64_t{a} / 2;
      if (floor_quotient(static_cast<int>(below), divisor) !=
          floor_quotient<int64_t>(below, number))
        ++wrong;
    }
  }
  CHECK(wrong == 0);
  CHECK(floor_modulo(-7, Divisor(5)) == 3);
}

}  // namespace
}  // namespace ingot::rt
