#include "cli/commands/size_flags.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cli/driver/rungs.h"

namespace ingot {
namespace {

using Catch::Matchers::ContainsSubstring;
using Shapes = std::map<std::string, Shape>;
using Words = std::vector<std::string>;

ModelOptions options_for(const SizeArguments& arguments) {
  const auto input = [](const char* name, std::vector<Dimension> shape) {
    return ValueInfo{name, "float32", DType::F32, std::move(shape)};
  };
  const ModelInfo model{.inputs = {input("ids", {{-1, "batch"}, {-1, "length"}}),
                                   input("mask", {{-1, "batch"}, {-1, "length"}}),
                                   input("image", {{}, {3}, {}, {-1, "?"}}), input("a,b", {{}})}};
  ModelOptions options;
  add_sizes(arguments, [&]() -> const ModelInfo& { return model; }, options);
  return options;
}

Shapes shapes_for(const Words& words) { return options_for({.shapes = words}).import.shapes; }

/// The named shapes, then the regions.
std::string outline(const SizeArguments& arguments) {
  const ModelOptions options = options_for(arguments);
  std::string text;
  for (const auto& [name, shape] : options.import.named_shapes) {
    text += name + ": " + shape_text({.shape = shape}) + "; ";
  }
  for (const Region& region : regions_of(options.dims)) text += "[" + to_string(region) + "]";
  return text;
}

TEST_CASE("--shape takes each spelling") {
  CHECK(shapes_for({"x=1x3x224"}) == Shapes{{"x", {1, 3, 224}}});
  CHECK(shapes_for({"x=1,3,224"}) == Shapes{{"x", {1, 3, 224}}});
  CHECK(shapes_for({"x=1x3,224,4..4"}) == Shapes{{"x", {1, 3, 224, 4}}});
  CHECK(shapes_for({"a:1x2,b:0", "c=scalar"}) == Shapes{{"a", {1, 2}}, {"b", {0}}, {"c", {}}});
}

TEST_CASE("--shape takes names that hold its own separators") {
  CHECK(shapes_for({"in/x:0=2x2"}) == Shapes{{"in/x:0", {2, 2}}});
  CHECK(shapes_for({"'x:0':4,a=b=5"}) == Shapes{{"x:0", {4}}, {"a=b", {5}}});
  CHECK(shapes_for({"a,b=5"}) == Shapes{{"a,b", {5}}});
  CHECK(shapes_for({"x=1,a,b=5"}) == Shapes{{"x", {1}}, {"a,b", {5}}});
}

TEST_CASE("--shape names dimensions, or gives their ranges") {
  CHECK(outline({.shapes = {"image=N,3,48,W"}}) == "image: N x 3 x 48 x W; []");
  CHECK(outline({.shapes = {"image=Nx3xHxW"}}) == "image: N x 3 x H x W; []");
  CHECK(outline({.shapes = {"x=max_len", "y=box2,n,z=n"}}) == "x: max_len; y: box2 x n; z: n; []");
  for (const char* shape : {"image=1..8,3,48,32..650:32", "image:1..8x3x48x32..640:32"}) {
    CHECK(outline({.shapes = {shape}}) ==
          "image: image.0 x 3 x 48 x image.3; [image.0=1..8 image.3=32..640:32]");
  }
  CHECK(outline({.shapes = {"ids=1..4,8..64:8,mask=1..4,1..9"}}) ==
        "ids: batch x length; mask: batch x mask.1; [batch=1..4 length=8..64:8 mask.1=1..9]");
}

TEST_CASE("--dim takes a range and listed sizes") {
  CHECK(outline({.dims = {"past + 1=8,2"}}) == "[past + 1=8][past + 1=2]");
  CHECK(outline({.dims = {"n=4..4", "m=0..9:4"}}) == "[n=4 m=0..8:4]");
  CHECK(outline({.dims = {"n=1..8,2", "m=1..9"}}) == "[n=2 m=1..9][n=1..8 m=1..9]");
  // A listed size that the range lacks must go with every size of the other dimension.
  CHECK(outline({.dims = {"n=1..8,32", "m=1..9,3"}}) == "[n=32 m=3][n=1..8 m=1..9][n=32 m=1..9]");
}

TEST_CASE("trtexec's flags say the same") {
  CHECK(outline({.min_shapes = {"ids:1x1,mask:1x1"},
                 .opt_shapes = {"ids:8x128", "mask:8x128"},
                 .max_shapes = {"ids:64x512,mask:64x512"}}) ==
        "ids: batch x length; mask: batch x length; [batch=8 length=128][batch=1..64 "
        "length=1..512]");
  CHECK(outline({.min_shapes = {"'image':1x3x8x8"}, .max_shapes = {"image:1x3x8x16"}}) ==
        "image: 1 x 3 x 8 x image.3; [image.3=8..16]");
  CHECK(options_for({.opt_shapes = {"ids:2x3"}}).import.shapes == Shapes{{"ids", {2, 3}}});
}

TEST_CASE("each mistake in a size is named") {
  for (const char* shape : {"", "1x3", "x=", "x=1x", "x=-1x3", "x=1,", "x=1,?", "x=1..",
                            "x=1..4:", "x=99999999999999999999"}) {
    CHECK_THROWS_WITH(shapes_for({shape}), ContainsSubstring("malformed"));
  }
  for (const char* dim : {"n", "n=", "n=-1", "n=1,", "n=1.5", "n=1-8", "n=1:8", "n=..8", "n=1...8",
                          "n=1..8:", "n=1..8:-1", "n=1:2..8"}) {
    CHECK_THROWS_WITH(options_for({.dims = {dim}}), ContainsSubstring("LOW..HIGH"));
  }
  const std::pair<SizeArguments, const char*> mistakes[]{
      {{.shapes = {"x=1,x=2"}}, "twice"},
      {{.shapes = {"image=1,1..3,8,8"}}, "fixes it at 3"},
      {{.shapes = {"ids=1..4,8"}, .dims = {"batch=1..8"}}, "different sizes"},
      {{.dims = {"n=2,2"}}, "twice"},
      {{.dims = {"n=1..2", "n=3"}}, "twice"},
      {{.dims = {"n=8..1"}}, "write 1..8"},
      {{.dims = {"n=1..8:0"}}, "step"},
      {{.dims = {"n=1..4,8..16"}}, "two ranges"},
      {{.dims = {"n=1..9999999999"}}, "at most"},
      {{.min_shapes = {"ids:1x1"}}, "--maxShapes lacks the input 'ids'"},
      {{.min_shapes = {"ids:2x1"}, .max_shapes = {"ids:1x8"}}, "no size may fall"},
      {{.min_shapes = {"ids:1"}, .max_shapes = {"ids:1x8"}}, "one rank"},
      {{.min_shapes = {"ids:1x1"}, .opt_shapes = {"ids:1x9"}, .max_shapes = {"ids:1x8"}}, "fall"},
      {{.opt_shapes = {"id:1x1"}}, "its inputs are 'ids'"},
      {{.opt_shapes = {"ids:Nx1"}}, "only numbers"},
      {{.shapes = {"ids=1x1"}, .opt_shapes = {"ids:1x1"}}, "keep one"}};
  for (const auto& [arguments, message] : mistakes) {
    CHECK_THROWS_WITH(options_for(arguments), ContainsSubstring(message));
  }
}

}  // namespace
}  // namespace ingot
