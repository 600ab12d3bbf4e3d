#include "runtime/host/compare.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

namespace ingot::rt {
namespace {

Array vector_of(DType dtype, const std::vector<long double>& values) {
  const auto count = static_cast<int64_t>(values.size());
  Array array{"v", dtype, {count}, std::string(count * size_of(dtype), '\0')};
  for (size_t i = 0; i < values.size(); ++i) array.set(i, values[i]);
  return array;
}

bool passes(DType dtype, long double expected, long double actual, Tolerance tolerance = {}) {
  return compare(vector_of(dtype, {expected}), vector_of(dtype, {actual}), tolerance).passed();
}

TEST_CASE("a comparison finds the largest errors and counts those out of tolerance") {
  const Comparison result = compare(vector_of(DType::F32, {1, 1000, 0, 2}),
                                    vector_of(DType::F32, {1.5, 1004, 0, 2}), {0.01, 0});
  CHECK(result.out_of_tolerance == 1);
  CHECK(result.worst_at == "[0]");
  CHECK(result.max_absolute == 4);
  CHECK(result.max_absolute_at == "[1]");
  CHECK(result.max_relative == 0.5);
  CHECK(result.max_relative_at == "[0]");
}

TEST_CASE("NaN and infinities match only themselves") {
  const Tolerance loose{1e9, 1e9};
  CHECK(passes(DType::F32, NAN, NAN));
  CHECK(passes(DType::F32, INFINITY, INFINITY));
  CHECK_FALSE(passes(DType::F32, 1, NAN, loose));
  CHECK_FALSE(passes(DType::F32, NAN, 1, loose));
  CHECK_FALSE(passes(DType::F32, INFINITY, 1, loose));
  CHECK_FALSE(passes(DType::F32, INFINITY, -INFINITY, loose));
}

TEST_CASE("integers are exact unless an absolute tolerance is given") {
  CHECK_FALSE(passes(DType::I64, 0x1p62L, 0x1p62L + 1, {0.1, -1}));
  CHECK(passes(DType::I64, 5, 6, {-1, 1}));
}

TEST_CASE("the default tolerance follows the type") {
  CHECK_FALSE(passes(DType::F32, 1, 1.005));
  CHECK(passes(DType::F16, 1, 1.005));
}

TEST_CASE("another shape is a difference") {
  Array column = vector_of(DType::F32, {1, 2});
  column.shape = {2, 1};
  CHECK_FALSE(compare(vector_of(DType::F32, {1, 2}), column, {}).passed());
}

TEST_CASE("an integer that does not fit is refused") {
  CHECK(converted(vector_of(DType::I64, {-128}), DType::I8).at(0) == -128);
  CHECK_THROWS_AS(converted(vector_of(DType::I64, {0x1p31L}), DType::I32), Failure);
  CHECK_THROWS_AS(converted(vector_of(DType::I32, {-1}), DType::U64), Failure);
  CHECK_THROWS_AS(converted(vector_of(DType::I32, {2}), DType::Bool), Failure);
}

TEST_CASE("random integers stay inside their table, and a mask is never empty") {
  const ValueRange indices = value_range(random_array(DType::I64, {1000}, 7, 0));
  CHECK(indices.lowest == 0);
  CHECK(indices.highest == 6);
  for (int seed = 0; seed < 20; ++seed) CHECK(random_array(DType::I64, {1}, 0, seed).at(0) == 1);
}

TEST_CASE("names cannot break out of JSON or drive a terminal") {
  JsonWriter json;
  json.string("a\"", "\\\n\xFF\u00e9");
  json.number("b", NAN);
  CHECK(json.finished() == "{\"a\\\"\": \"\\\\\\u000a\\u00ff\u00e9\", \"b\": null}");
  CHECK(printable("\x1B[2J\u00e9") == "\\x1b[2J\u00e9");
}

}  // namespace
}  // namespace ingot::rt
