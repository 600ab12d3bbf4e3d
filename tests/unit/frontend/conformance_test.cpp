// ONNX's own test cases, imported and run by the interpreter.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "frontend/importer/import.h"
#include "frontend/importer/message.h"
#include "frontend/onnx/stored_tensor.h"
#include "ir/interpreter/true_sizes.h"
#include "runtime/host/narrow.h"

namespace ingot::frontend {
namespace {

namespace fs = std::filesystem;

/// PREFIX_0.pb, PREFIX_1.pb, ...
std::vector<Tensor> read_tensors(const fs::path& folder, std::string_view prefix) {
  std::vector<Tensor> tensors;
  ModelFiles no_files({});
  while (std::ifstream file{folder / message(prefix, "_", tensors.size(), ".pb")}) {
    const auto proto = std::make_shared<onnx::TensorProto>();
    REQUIRE(proto->ParseFromIstream(&file));
    const auto type = static_cast<ElementType>(proto->data_type());
    tensors.push_back(decode_tensor({.type = type, .proto = proto}, no_files));
  }
  return tensors;
}

/// NaN has several codes, and zero may have two.
bool same_minifloat(const Scalar& a, const Scalar& b) {
  const double x = rt::minifloat_value(a.dtype, static_cast<int>(a.integer));
  const double y = rt::minifloat_value(b.dtype, static_cast<int>(b.integer));
  return x == y || (std::isnan(x) && std::isnan(y));
}

/// Empty if they agree within the tolerances of ONNX's own runner.
std::string difference(const Tensor& expected, const Tensor& actual, double relative,
                       double absolute) {
  if (expected.dtype != actual.dtype || expected.shape != actual.shape) {
    return message("expected ", expected.dtype, " ", expected.shape, ", got ", actual.dtype, " ",
                   actual.shape);
  }
  if (expected.dtype == DType::BF16) relative = std::max(relative, 0x1p-6);
  for (int64_t i = 0, count = expected.count(); i < count; ++i) {
    const Scalar want = expected.at(i), got = actual.at(i);
    if (want == got || (std::isnan(want.real) && std::isnan(got.real))) continue;
    if (is_minifloat(want.dtype) && same_minifloat(want, got)) continue;
    if (is_float(want.dtype) && std::isfinite(want.real) &&
        std::abs(want.real - got.real) <= absolute + relative * std::abs(want.real)) {
      continue;
    }
    return message("element ", i, ": expected ", std::to_string(want.as_double()), ", got ",
                   std::to_string(got.as_double()));
  }
  return "";
}

std::set<std::string> words_in(const fs::path& path) {
  std::ifstream file(path);
  REQUIRE(file.is_open());
  return {std::istream_iterator<std::string>(file), {}};
}

std::string title_of(const fs::path& folder) {
  return folder.parent_path().filename() / folder.filename();
}

/// Every axis of this size becomes one dimension with a range. Short lists of settings stay fixed.
LoadedModel with_range(const fs::path& folder, int64_t size, ImportOptions& options) {
  LoadedModel loaded(folder / "model.onnx");
  ModelGraph& graph = const_cast<ModelGraph&>(loaded.model().graph);
  size_t position = 0;
  for (ValueInfo& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) continue;
    const Tensor& sample = options.sample.at(position++);
    input.shape.emplace();
    for (const int64_t own : sample.shape) {
      const bool varies = own == size && (sample.shape.size() > 1 || position == 1);
      input.shape->push_back(varies ? Dimension{-1, "n"} : Dimension{own, ""});
    }
  }
  options.ranges["n"] = {1, size + 2};
  return loaded;
}

/// Throws InputError if the case is refused. Axes of the size `varying` get a range.
void check_case(const fs::path& folder, int64_t varying = 0) {
  const fs::path data = folder / "test_data_set_0";
  ImportOptions options;
  const std::vector<ValueInfo> declared = inspect_model(folder / "model.onnx").inputs;
  if (std::ranges::all_of(declared,
                          [](const ValueInfo& input) { return input.dtype.has_value(); })) {
    for (Tensor& tensor : read_tensors(data, "input")) {
      options.sample.emplace(options.sample.size(), std::move(tensor));
    }
  }
  const ImportResult result = varying > 0 ? with_range(folder, varying, options).import(options)
                                          : import_model(folder / "model.onnx", options);
  verify(result.graph);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < result.input_positions.size(); ++i) {
    if (!result.graph.inputs[i].frozen)
      inputs.push_back(options.sample.at(result.input_positions[i]));
  }
  const std::vector<Tensor> actual = interpret_at_true_sizes(result.graph, inputs);
  const std::vector<Tensor> expected = read_tensors(data, "output");
  nlohmann::json limits{{"rtol", 1e-3}, {"atol", 1e-7}};
  if (std::ifstream file{folder / "data.json"}) limits.update(nlohmann::json::parse(file));
  REQUIRE(actual.size() == expected.size());
  static const std::set<std::string> different = words_in("tests/known_differences.txt");
  if (different.contains(folder.filename())) return;
  // These store one random draw, which no seed repeats.
  if (folder.filename().string().starts_with("test_bernoulli")) return;
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string problem = difference(expected[i], actual[i], limits["rtol"], limits["atol"]);
    if (!problem.empty()) FAIL_CHECK(title_of(folder) << ", output " << i << ": " << problem);
  }
}

std::set<fs::path> case_folders() {
  const char* suites = std::getenv("INGOT_ONNX_CASES");
  if (suites == nullptr)
    SKIP("set INGOT_ONNX_CASES to what `python -m tests.support.conformance` prints");
  std::set<fs::path> folders;
  std::istringstream list(suites);
  for (std::string suite; std::getline(list, suite, ':');)
    folders.insert(fs::directory_iterator(suite), {});
  return folders;
}

TEST_CASE("ONNX's test cases pass, or are refused as expected") {
  const std::set<std::string> refusals = words_in("tests/expected_refusals.txt");
  int passed = 0;
  for (const fs::path& folder : case_folders()) {
    const std::string own = folder.filename(), name = title_of(folder);
    // The list has node cases only. Of the others, those on strings and training are refused.
    const bool is_refused = refusals.contains(own) || own.starts_with("test_strnorm") ||
                            own.starts_with("test_gradient");
    try {
      check_case(folder);
      ++passed;
      if (is_refused) FAIL_CHECK(name << " passes: take it off the expected refusals");
    } catch (const InputError& error) {
      if (!is_refused) FAIL_CHECK(name << " is refused: " << error.what());
    } catch (const std::exception& error) {
      FAIL_CHECK(name << " fails: " << error.what());
    }
  }
  CHECK(passed > 0);
}

TEST_CASE("ONNX's test cases pass with a range in place of a size, or are refused") {
  constexpr int64_t kLargestSize = 16;
  const std::set<std::string> refusals = words_in("tests/expected_refusals.txt");
  int passed = 0, refused = 0;
  for (const fs::path& folder : case_folders()) {
    const std::string name = folder.filename();
    if (folder.parent_path().filename() != "node" || refusals.contains(name) ||
        name.starts_with("test_training_dropout") || name.find("_expanded") != std::string::npos)
      continue;
    const std::vector<Tensor> inputs = read_tensors(folder / "test_data_set_0", "input");
    if (inputs.empty()) continue;
    for (const int64_t size : std::set(inputs[0].shape.begin(), inputs[0].shape.end())) {
      if (size < 2 || size > kLargestSize) continue;
      INFO("with a range for " << size);
      try {
        check_case(folder, size);
        ++passed;
      } catch (const InputError&) {
        ++refused;
      } catch (const std::exception& error) {
        FAIL_CHECK(name << " fails: " << error.what());
      }
    }
  }
  CHECK(passed > 4 * refused);
}

}  // namespace
}  // namespace ingot::frontend
