#include "cli/check/diagnose.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "cli/driver/arrays.h"
#include "frontend/importer/import.h"

namespace ingot {
namespace {

rt::Array result_of(const std::string& node, const std::vector<double>& values) {
  const Shape shape{static_cast<int64_t>(values.size())};
  return to_array(Tensor::of_doubles(DType::F32, shape, values), node);
}

TEST_CASE("each live ONNX node gives one result, however many primitives it became") {
  const Graph probed = with_node_results(import_model_text(R"(
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[2,3] x) => (float[2,3] y) {
      [soft] s = Softmax(x)
      [dead] d = Neg(s)
      [last] y = Exp(s)
    })")
                                             .graph);
  REQUIRE(probed.outputs.size() == 2);
  CHECK(probed.outputs[0].name == "soft");
  CHECK(probed.outputs[1].name == "last");
}

TEST_CASE("the first wrong node is named, not those after it") {
  const Diagnosis diagnosis =
      first_wrong_node({result_of("a", {1, 2}), result_of("b", {3, 4}), result_of("c", {5, 6})},
                       {result_of("a", {1, 2}), result_of("b", {3, 9}), result_of("c", {0, 0})}, {},
                       Precision::Model);
  CHECK(diagnosis.node == "b");
  CHECK(diagnosis.text.find("3 to 4; they are 3 to 9") != std::string::npos);
}

TEST_CASE("a clamped mask and rounding at a large scale are not faults") {
  CHECK(first_wrong_node({result_of("mask", {0, -3e38}), result_of("sum", {5000, 0})},
                         {result_of("mask", {0, -65504}), result_of("sum", {5000, 2})}, {},
                         Precision::Fp16)
            .node.empty());
}

TEST_CASE("an overflow of float16 is told as one") {
  const Diagnosis diagnosis = first_wrong_node({result_of("big", {1e6})},
                                               {result_of("big", {INFINITY})}, {}, Precision::Fp16);
  CHECK(diagnosis.node == "big");
  CHECK(diagnosis.text.find("reaches 1e+06") != std::string::npos);
}

}  // namespace
}  // namespace ingot
