#include "cli/commands/arguments.h"

#include <catch2/catch_test_macros.hpp>

#include "ir/error.h"

namespace ingot {
namespace {

using Shapes = std::map<std::string, Shape>;

TEST_CASE("--shape takes each spelling") {
  CHECK(parse_shapes({"x=1x3x224"}) == Shapes{{"x", {1, 3, 224}}});
  CHECK(parse_shapes({"x=1,3,224"}) == Shapes{{"x", {1, 3, 224}}});
  CHECK(parse_shapes({"a:1x2,b:0", "c=scalar"}) == Shapes{{"a", {1, 2}}, {"b", {0}}, {"c", {}}});
}

TEST_CASE("--shape takes names that hold its own separators") {
  CHECK(parse_shapes({"in/x:0=2x2"}) == Shapes{{"in/x:0", {2, 2}}});
  CHECK(parse_shapes({"'x:0':4,a=b=5"}) == Shapes{{"x:0", {4}}, {"a=b", {5}}});
  CHECK(parse_shapes({"a,b=5"}) == Shapes{{"a,b", {5}}});
}

TEST_CASE("a malformed --shape or --dim is refused") {
  for (const char* shape :
       {"", "1x3", "x=", "x=1x", "x=-1x3", "x=1,a", "x=1,x=2", "x=99999999999999999999"}) {
    CHECK_THROWS_AS(parse_shapes({shape}), InputError);
  }
  for (const char* dim : {"n", "n=", "n=-1", "n=1,", "n=2,2", "n=1.5"}) {
    CHECK_THROWS_AS(parse_dims({dim}), InputError);
  }
  const DimSizes dim = parse_dims({"past + 1=8,2"}).at(0);
  CHECK(dim.name == "past + 1");
  CHECK(dim.sizes == Shape{8, 2});
}

}  // namespace
}  // namespace ingot
