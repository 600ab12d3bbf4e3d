#include "ir/graph/prover.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "ir/graph/builder.h"
#include "ir/index/inequalities.h"

namespace ingot {
namespace {

TEST_CASE("no system that has a solution is refuted") {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const Coords at = variables({4, 5, 6});
  int refuted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Index> system(between(1, 4));
    for (Index& index : system) {
      index = (at[0] + at[2]) / 3 * between(-1, 1) + between(-6, 6);
      for (const Index& variable : at) index = index + variable * between(-2, 2);
    }
    bool solvable = false;
    for (int64_t i = 0; i < 120; ++i) {
      const std::array point{i / 30, i / 6 % 5, i % 6};
      solvable |=
          std::ranges::all_of(system, [&](const Index& x) { return x.evaluate(point) >= 0; });
    }
    const bool possible = may_all_hold(system);
    REQUIRE((possible || !solvable));
    refuted += possible ? 0 : 1;
  }
  CHECK(refuted > 200);
}

TEST_CASE("a clamped input is a variable, and comparisons with it split into cases") {
  Builder b;
  const auto number = [&](int64_t n) { return b.full({}, Scalar::of_integer(DType::I64, n)); };
  const Value input = b.input("length", DType::I64, {});
  const Value length = b.map(ScalarOp::Min, {b.map(ScalarOp::Max, {input, number(0)}), number(9)});
  Prover prover([&](NodeId id) -> const Node& { return b.node(id); });
  const auto index_of = [&](Value x) { return prover.index_of(x.id, {}); };

  const Index variable = index_of(length).value_or(0);
  CHECK(variable.max() == 9);
  CHECK_FALSE(index_of(input));
  CHECK(index_of(b.map(ScalarOp::Max, {length + 1.0, number(1)})) == variable + 1);
  const Value is_empty = b.map(ScalarOp::Equal, {length, number(0)});
  CHECK(index_of(b.select(is_empty, number(3), length + 3.0)) == variable + 3);
  CHECK_FALSE(index_of(b.select(is_empty, number(4), length + 3.0)));
  CHECK_FALSE(index_of(b.map(ScalarOp::Min, {length, number(5)})));
}

}  // namespace
}  // namespace ingot
