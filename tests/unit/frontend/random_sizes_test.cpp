// A graph that is imported for ranges must give, at each size, what the import for that size does,
// although its padding is NaN.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <fstream>
#include <random>

#include "frontend/importer/import.h"
#include "ir/error.h"
#include "ir/interpreter/true_sizes.h"

namespace ingot {
namespace {

using Entries = std::map<std::string, std::string>;

Entries read_steps() {
  std::ifstream file("tests/support/varying_steps.txt");
  REQUIRE(file.is_open());
  Entries entries;
  std::string name;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line[0] == '#') continue;
    if (line[0] != ' ') name = line.substr(0, line.find(':'));
    entries[name] += line[0] == ' ' ? line : line.substr(name.size() + 1);
  }
  return entries;
}

class Chain {
 public:
  Chain(const Entries& entries, const std::vector<std::string>& steps, unsigned seed)
      : random_(seed) {
    text_ = R"(<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>)"
            " g (float[n,4,h,w] s0x," +
            entries.at("inputs") + ") => (y) <" + entries.at("constants") + "> {";
    std::string last = "s0x";
    for (size_t i = 0; i < steps.size(); ++i) {
      const std::string prefix = "s" + std::to_string(i);
      if (i > 0) text_ += " " + prefix + "x = Identity(" + last + ")";
      for (const char letter : entries.at(steps[i]))
        text_ += letter == '$' ? prefix : std::string(1, letter);
      last = prefix + "y";
    }
    text_ += " y = Identity(" + last + ") }";
  }

  /// Returns at how many sizes the chain makes sense.
  int check(const std::map<std::string, SizeRange>& ranges, int sizes) {
    ImportOptions varying;
    varying.ranges = ranges;
    std::optional<Graph> graph;
    int compared = 0;
    for (int i = 0; i < sizes; ++i) {
      ImportOptions fixed;
      for (const auto& [name, range] : ranges) {
        const int64_t steps = (range.high - range.low) / range.step;
        fixed.dims[name] = range.low + range.step * (i == 0   ? 0
                                                     : i == 1 ? steps
                                                              : between(0, steps));
      }
      INFO("n=" << fixed.dims["n"] << " h=" << fixed.dims["h"] << " w=" << fixed.dims["w"]);
      std::optional<Graph> exact;
      try {
        exact = import_model_text(text_, fixed).graph;
      } catch (const InputError&) {
        continue;  // A window is larger than what is left of the image.
      }
      if (!graph) verify(*(graph = import_model_text(text_, varying).graph));
      compare(*graph, *exact);
      ++compared;
    }
    return compared;
  }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

 private:
  void compare(const Graph& graph, const Graph& exact) {
    std::vector<Tensor> inputs;
    for (const GraphInput& input : exact.inputs) {
      std::vector<double> values(exact[input.node].count());
      for (double& value : values) value = static_cast<double>(between(-9999, 9999)) / 9973;
      inputs.push_back(Tensor::of_doubles(DType::F32, exact[input.node].shape, values));
    }
    const Tensor wanted = interpret_at_true_sizes(exact, inputs)[0];
    const Tensor got = interpret_at_true_sizes(graph, inputs)[0];
    CHECK(got.shape == wanted.shape);
    if (got.shape != wanted.shape) return;
    double error = 0, size = 1e-6;
    for (int64_t i = 0; i < got.count(); ++i) {
      error += std::pow(got.at(i).real - wanted.at(i).real, 2);
      size += std::pow(wanted.at(i).real, 2);
    }
    CHECK(std::sqrt(error / size) < 1e-5);
  }

  std::mt19937 random_;
  std::string text_;
};

std::vector<std::string> step_names(const Entries& entries) {
  std::vector<std::string> names;
  for (const auto& [name, text] : entries) {
    if (name != "inputs" && name != "constants") names.push_back(name);
  }
  return names;
}

TEST_CASE("each step is exact at any size in its ranges") {
  const Entries entries = read_steps();
  for (const std::string& name : step_names(entries)) {
    INFO(name);
    CHECK_NOTHROW([&] {
      CHECK(Chain(entries, {name}, 1).check({{"n", {1, 3}}, {"h", {3, 8}}, {"w", {3, 7}}}, 5) == 5);
      CHECK(
          Chain(entries, {name}, 2).check({{"n", {2, 2}}, {"h", {4, 8, 2}}, {"w", {1, 7, 3}}}, 4) >
          0);
    }());
  }
}

TEST_CASE("random chains of steps are exact at any size in their ranges") {
  const Entries entries = read_steps();
  const std::vector<std::string> names = step_names(entries);
  const char* wanted = std::getenv("INGOT_RANDOM_CHAINS");
  const int chains = wanted != nullptr ? std::stoi(wanted) : 60;
  int compared = 0;
  for (int seed = 0; seed < chains; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::string> steps(3);
    for (std::string& step : steps) step = names[random() % names.size()];
    INFO("seed " << seed << ": " << steps[0] << ", " << steps[1] << ", " << steps[2]);
    const int64_t step = 1 + random() % 2;
    CHECK_NOTHROW(
        compared +=
        Chain(entries, steps, seed).check({{"n", {1, 2}}, {"h", {4, 8, step}}, {"w", {5, 7}}}, 3));
  }
  CHECK(compared > 2 * chains);
}

}  // namespace
}  // namespace ingot
