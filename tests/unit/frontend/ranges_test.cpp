#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "frontend/importer/import.h"
#include "ir/interpreter/true_sizes.h"

namespace ingot {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kRowSums = R"(<ir_version: 8, opset_import: ["" : 11]>
  sums (float[batch, ?] x) => (float[batch, ?] twice, float[batch] total) {
    twice = Concat<axis = 1>(x, x)
    total = ReduceSum<axes = [1], keepdims = 0>(x)
  })";

ImportOptions both_ranges() {
  ImportOptions options;
  options.named_shapes["x"] = {{-1, "batch"}, {-1, "length"}};
  options.ranges = {{"batch", {1, 4}}, {"length", {2, 8, 2}}};
  return options;
}

TEST_CASE("a graph with ranges takes and gives dense tensors") {
  const Graph graph = import_model_text(kRowSums, both_ranges()).graph;
  CHECK(graph.inputs.back().name == kTrueSizes);
  CHECK(graph.varying.input_axes == std::vector<std::vector<int>>{{0, 1}});
  REQUIRE(graph.outputs.size() == 2);
  CHECK(to_string(graph.varying.output_shapes[1][0], {"batch", "length"}) == "batch");

  const std::vector<Tensor> results =
      interpret_at_true_sizes(graph, {Tensor::of_doubles(DType::F32, {2, 2}, {1, 2, 3, 4})});
  CHECK(results[0].shape == Shape{2, 4});
  CHECK(results[0].doubles() == std::vector<double>{1, 2, 1, 2, 3, 4, 3, 4});
  CHECK(results[1].doubles() == std::vector<double>{3, 7});
  CHECK_THROWS_WITH(interpret_at_true_sizes(graph, {Tensor::zeros(DType::F32, {2, 3})}),
                    ContainsSubstring("cannot have the shape 2x3"));
}

TEST_CASE("a range needs a dimension that is open and fed") {
  ImportOptions options = both_ranges();
  options.named_shapes["x"].pop_back();
  CHECK_THROWS_WITH(import_model_text(kRowSums, options), ContainsSubstring("the model declares"));
  options = both_ranges();
  options.consts["x"] = 1.0;
  CHECK_THROWS_WITH(import_model_text(kRowSums, options), ContainsSubstring("only constants"));
}

}  // namespace
}  // namespace ingot
