// Options, graph structure and the messages for models that are refused.
#include "frontend/importer/import.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>

#include "ir/error.h"
#include "ir/interpreter/interpreter.h"

namespace ingot {
namespace {

using Catch::Matchers::ContainsSubstring;
using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;

ImportResult imported(const std::string& graph, const ImportOptions& options = {}) {
  return import_model_text(R"(<ir_version: 10, opset_import: ["": 21, "local": 1]>)" + graph,
                           options);
}

std::string refusal(const std::string& graph, const ImportOptions& options = {}) {
  try {
    imported(graph, options);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

Tensor floats(const Reals& values) {
  return Tensor::of_doubles(DType::F32, {std::ssize(values)}, values);
}
Tensor integers(const Integers& values) {
  return Tensor::of_integers(DType::I64, {std::ssize(values)}, values);
}

const Shape& output_shape(const ImportResult& result) {
  return result.graph[result.graph.outputs[0].node].shape;
}

const std::string kOpenSum = "g (float[n, 3] a, float[n, m] b) => (float[] y) { y = Add(a, b) }";
const std::string kReshape = "g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }";

TEST_CASE("open dimensions get all their flags at once") {
  CHECK_THAT(refusal(kOpenSum), ContainsSubstring("--dim n=N --dim m=N"));
  CHECK_THAT(refusal("g (float[?, 3] x) => (float[] y) { y = Relu(x) }"),
             ContainsSubstring("--shape x=Nx3"));
}

TEST_CASE("flags and samples fix open dimensions") {
  CHECK(output_shape(imported(kOpenSum, {.dims = {{"n", 2}, {"m", 1}}})) == Shape{2, 3});
  CHECK(output_shape(imported(kOpenSum, {.shapes = {{"b", {5, 3}}}})) == Shape{5, 3});
  const Tensor sample = Tensor::zeros(DType::F32, {4, 1});
  CHECK(output_shape(imported(kOpenSum, {.sample = {{1, sample}}})) == Shape{4, 3});
  CHECK(output_shape(imported(kOpenSum, {.dims = {{"n", 7}}, .sample = {{1, sample}}})) ==
        Shape{7, 3});
}

TEST_CASE("options that do not fit the model are refused") {
  CHECK_THAT(refusal(kOpenSum, {.shapes = {{"c", {1}}}}),
             ContainsSubstring("no input 'c'; its inputs are 'a', 'b'"));
  CHECK_THAT(refusal(kOpenSum, {.dims = {{"k", 1}}}), ContainsSubstring("dimensions are m, n"));
  CHECK_THAT(refusal(kOpenSum, {.shapes = {{"a", {2, 4}}}}), ContainsSubstring("declares n x 3"));
  CHECK_THAT(refusal(kOpenSum, {.shapes = {{"a", {2, 3}}}, .dims = {{"n", 5}}}),
             ContainsSubstring("--dim sets 'n' to 5"));
  CHECK_THAT(refusal(kReshape, {.consts = {{"s", 1.5}}}), ContainsSubstring("does not fit"));
  CHECK_THAT(refusal(kReshape, {.sample = {{1, floats({2, 3})}}}),
             ContainsSubstring("declares int64"));
  CHECK_THAT(refusal(kReshape, {.sample = {{2, floats({})}}}), ContainsSubstring("only 2 inputs"));
}

TEST_CASE("an input that decides a shape needs a value") {
  CHECK_THAT(refusal(kReshape),
             ContainsSubstring("Reshape node 'y'") && ContainsSubstring("--const s=FILE"));

  const ImportResult constant = imported(kReshape, {.consts = {{"s", integers({3, 2})}}});
  CHECK(output_shape(constant) == Shape{3, 2});
  CHECK(constant.graph.inputs.size() == 1);

  const ImportResult frozen =
      imported(kReshape, {.sample = {{0, Tensor::zeros(DType::F32, {6})}, {1, integers({2, 3})}}});
  CHECK(output_shape(frozen) == Shape{2, 3});
  CHECK_FALSE(frozen.graph.inputs[0].frozen);
  CHECK(frozen.graph.inputs[1].frozen);
  CHECK_THAT(frozen.notices.at(0), ContainsSubstring("'s' is frozen at [2, 3]"));
}

TEST_CASE("a number fills a constant input") {
  const ImportResult result =
      imported("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }",
               {.consts = {{"a", int64_t{5}}}});
  CHECK(result.input_positions == std::vector<size_t>{1});
  CHECK(interpret(result.graph, {floats({1, 2})})[0].doubles() == Reals{4, 3});
}

TEST_CASE("a large input is never frozen") {
  CHECK_THAT(refusal(R"(g (int64[5000] x) => (float[?] y) {
                          n = ReduceProd(x)
                          v = Constant<value_floats = [0.0, 1.0]>()
                          y = OneHot(n, n, v) })",
                     {.sample = {{0, Tensor::zeros(DType::I64, {5000})}}}),
             ContainsSubstring("depends on the data in the input 'x'"));
}

TEST_CASE("all unsupported operators are listed, before anything else") {
  CHECK_THAT(refusal(R"(g (float[n] x) => (float[] y) {
                          a = StringNormalizer(x)
                          b = local.Mystery(a)
                          y = StringNormalizer(b) })"),
             ContainsSubstring("StringNormalizer: 2 nodes, such as 'a'") &&
                 ContainsSubstring("local.Mystery: node 'b'"));
}

TEST_CASE("unsorted and dead nodes are accepted") {
  const ImportResult result = imported(R"(g (float[2] x) => (float[2] y) {
                                          y = Neg(t)
                                          unused = local.Mystery(x)
                                          t = Relu(x) })");
  CHECK(interpret(result.graph, {floats({-1, 2})})[0].doubles() == Reals{0, -2});
}

TEST_CASE("a malformed graph is refused by name") {
  const auto body = [](const std::string& nodes) {
    return refusal("g (float[2, 3] x, float[4] w) => (float[] y) {" + nodes + "}");
  };
  CHECK_THAT(body("y = Relu(a) a = Neg(b) b = Neg(a)"),
             ContainsSubstring("cycle through Neg node"));
  CHECK_THAT(body("y = Relu(nothing)"), ContainsSubstring("defines 'nothing'"));
  CHECK_THAT(body("y = Relu(x) y = Neg(x)"), ContainsSubstring("defines 'y' a second time"));
  CHECK_THAT(body("[sum] y = Add(x, w)"),
             ContainsSubstring("Add node 'sum' (float32 2x3, float32 4)"));
  CHECK_THAT(body("y = Add(x)"), ContainsSubstring("input 1 is missing"));
  CHECK_THAT(body("y = Softmax<axis = 1.5>(x)"), ContainsSubstring("'axis' must be an integer"));
  CHECK_THAT(body("y = Shape(x)"), ContainsSubstring("declared as float32"));
  CHECK_THAT(body("y = Cast<to = 8>(x)"), ContainsSubstring("string is not supported"));
}

TEST_CASE("an opset from the future is refused") {
  CHECK_THROWS_WITH(import_model_text(R"(<ir_version: 10, opset_import: ["": 99]>
                                         g (float[2] x) => (float[2] y) { y = Relu(x) })"),
                    ContainsSubstring("opset 99"));
}

TEST_CASE("a function that calls itself is refused") {
  CHECK_THAT(refusal(R"(g (float[2] x) => (float[2] y) { y = local.F(x) }
                        <domain: "local", opset_import: ["local": 1]>
                        F (a) => (b) { b = local.F(a) })"),
             ContainsSubstring("call itself"));
}

TEST_CASE("a branch that is not taken cannot fault") {
  const auto choice = [](const std::string& other) {
    return R"(g (bool c, float[2] x, int64[2] i) => (float[2] y) {
                y = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
                           else_branch = b () => (float[2] q) { q = )" +
           other + "}> }";
  };
  const Tensor no = Tensor::of(Scalar::of(DType::Bool, 0));
  const Graph graph = imported(choice("Relu(x)")).graph;
  CHECK(interpret(graph, {no, floats({-1, 2}), integers({0, 0})})[0].doubles() == Reals{0, 2});
  const Graph lookup = imported(choice("Gather(x, i)")).graph;
  const Tensor yes = Tensor::of(Scalar::of(DType::Bool, 1));
  CHECK(interpret(lookup, {no, floats({-1, 2}), integers({1, 0})})[0].doubles() == Reals{2, -1});
  CHECK(interpret(lookup, {yes, floats({-1, 2}), integers({7, 0})})[0].doubles() == Reals{1, -2});
  CHECK_THROWS(interpret(lookup, {no, floats({-1, 2}), integers({7, 0})}));
  const Graph longer = imported(choice("Concat<axis = 0>(x, x)")).graph;
  CHECK(interpret(longer, {yes, floats({-1, 2}), integers({0, 0})})[0].doubles() == Reals{1, -2});
  CHECK(interpret(longer, {no, floats({-1, 2}), integers({0, 0})})[0].doubles() ==
        Reals{-1, 2, -1, 2});
  CHECK_THAT(refusal(choice("ReduceSum<keepdims = 0>(x)")), ContainsSubstring("--const c=NUMBER"));
}

TEST_CASE("a long loop is not unrolled, and an endless one is refused") {
  const std::string loop = R"(g (int64 n, float[1] x) => (float[1] y) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) {
        w = Add(v, x) }> })";
  const Graph graph = imported(loop, {.consts = {{"n", int64_t{4}}}}).graph;
  CHECK(interpret(graph, {floats({2})})[0].doubles() == Reals{10});
  const Graph long_loop = imported(loop, {.consts = {{"n", int64_t{2000}}}}).graph;
  CHECK(long_loop.size() < 20);
  CHECK(interpret(long_loop, {floats({2})})[0].doubles() == Reals{4002});
  CHECK_THAT(refusal(loop, {.consts = {{"n", INT64_MAX}}}), ContainsSubstring("never ends"));
}

TEST_CASE("8-bit floats can be cast, but have no arithmetic") {
  const std::string start = "g () => (float[4] y) <float8e4m3fn[4] w = {1, 56, 126, 192}> {";
  const Graph graph = imported(start + "y = Cast<to = 1>(w) }").graph;
  CHECK(interpret(graph, {})[0].doubles() == Reals{0x1p-9, 1, 448, -2});
  CHECK_THAT(refusal(start + "y = Add(w, w) }"),
             ContainsSubstring("no arithmetic on float8e4m3fn"));
}

TEST_CASE("docs/operators.md is current") {
  const auto page = std::filesystem::path("docs/operators.md");
  if (std::getenv("INGOT_UPDATE_DOCS") != nullptr) std::ofstream(page) << operator_page();
  std::ifstream file(page);
  INFO("run the tests with INGOT_UPDATE_DOCS=1");
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}) == operator_page());
}

}  // namespace
}  // namespace ingot
