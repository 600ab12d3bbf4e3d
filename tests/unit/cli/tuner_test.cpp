#include "cli/tuner/tuner.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cli/build/process.h"
#include "cli/driver/arrays.h"
#include "cli/tuner/outputs.h"
#include "cli/tuner/weights.h"

namespace ingot {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A candidate's name is its time. The program's steps are a, one without a choice, a and b.
struct FakeTrials final : Trials {
  std::string broken;
  Final times{"", 2, 1};
  size_t round_count = 0;

  std::vector<Round> profile(const std::vector<Choices>& rounds) override {
    round_count = rounds.size();
    std::vector<Round> results;
    for (const Choices& choices : rounds) {
      const auto step = [&](const char* problem) {
        return StepTime{problem, choices.at(problem), std::stod(choices.at(problem))};
      };
      results.push_back({choices.at("a") == broken ? "wrong" : "",
                         {step("a"), {"", "rows", 3}, step("a"), step("b")}});
    }
    return results;
  }
  Final compare(const Choices& /*winners*/) override { return times; }
};

TEST_CASE("the tuner takes each problem's fastest candidate") {
  const Problems problems{{"a", {"10", "8", "12", "6"}}, {"b", {"5", "7", "4"}}};
  const Choices untuned{{"a", "10"}, {"b", "5"}};
  FakeTrials trials;
  SECTION("from different rounds") {
    const TunerResult result = tune(problems, 16, trials);
    CHECK(result.choices == Choices{{"a", "6"}, {"b", "4"}});
    CHECK(trials.round_count == 4);
    CHECK_THAT(result.log, ContainsSubstring("\na\t8\t1\t2\t8.000\t5.000\t1\n"));
  }
  SECTION("among the first few") {
    CHECK(tune(problems, 2, trials).choices == Choices{{"a", "8"}, {"b", "5"}});
  }
  SECTION("but none from a failed round") {
    trials.broken = "6";
    CHECK(tune(problems, 16, trials).choices == Choices{{"a", "8"}, {"b", "4"}});
  }
  SECTION("unless the winners are slower together") {
    trials.times = {"", 1, 2};
    CHECK(tune(problems, 16, trials).choices == untuned);
  }
  SECTION("unless the winners are wrong together") {
    trials.times.failure = "wrong";
    CHECK(tune(problems, 16, trials).choices == untuned);
  }
  SECTION("unless the gain is within the noise") {
    CHECK(tune({{"a", {"10", "9.99"}}, {"b", {"5"}}}, 16, trials).choices == untuned);
  }
  SECTION("and measures nothing if there is no choice") {
    CHECK(tune({}, 16, trials).choices.empty());
    CHECK(trials.round_count == 0);
  }
}

TEST_CASE("outputs are compared in the L2 norm") {
  const auto array = [](double a, double b) {
    return to_array(Tensor::of_doubles(DType::F32, {2}, {a, b}), "y");
  };
  CHECK(relative_distance(array(3, 4), array(3, 6.5)) == 0.5);
  CHECK(relative_distance(array(NAN, 4), array(NAN, 5)) == 0.25);
  CHECK(std::isinf(relative_distance(array(3, 4), array(NAN, 4))));
  CHECK(std::isinf(relative_distance(array(0, 0), array(0, 1))));
}

TEST_CASE("the pool holds each packing of a weight once") {
  const Shape shape{2, 2};
  const Tensor source = Tensor::of_integers(DType::U8, shape, {1, 2, 3, 4});
  const Coords at = variables(shape);
  const auto packed = [&](const Coords& coords) {
    return Buffer{Buffer::Kind::Weight, DType::U8, 4, 0, {{source, shape, {coords, {}}}}};
  };
  Program first;
  Program second;
  first.buffers = {packed(at)};
  second.buffers = {packed({at[1], at[0]}), packed(at)};
  const ScratchFolder folder;
  WeightPool pool(folder.path() / "weights");
  pool.place(first);
  pool.place(second);
  pool.fill(second);
  pool.fill(first);
  const std::string bytes = rt::read_file(pool.file());
  CHECK(bytes.size() == second.weight_bytes);
  CHECK(first.buffers[0].offset == second.buffers[1].offset);
  CHECK(bytes.substr(second.buffers[0].offset, 4) == "\1\3\2\4");
  CHECK(bytes.substr(second.buffers[1].offset, 4) == "\1\2\3\4");
}

TEST_CASE("a process that hangs is ended") {
  CHECK(run_process({"/bin/sleep", "60"}, {}, 0.1).timed_out);
}

TEST_CASE("a tuning file is sorted, and survives an editor") {
  const std::string text =
      "ingot-tuning 1\ntarget sm_90 multiprocessors=132\n"
      "a m=1 -> t x=1 y=2\nb m=2 -> u\n";
  CHECK(to_text(parse_tuning(text, "f")) == text);
  CHECK(to_text(parse_tuning("\xEF\xBB\xBF# ours\r\ningot-tuning 1\r\n\r\n"
                             "target\tsm_90 multiprocessors=132\r\n  b  m=2 -> u # why\r\n"
                             "a m=1 -> t x=1 y=2",
                             "f")) == text);
}

TEST_CASE("a mistake in a tuning file names its line") {
  const std::string head = "ingot-tuning 1\ntarget sm_90 multiprocessors=132\n";
  const std::pair<std::string, const char*> mistakes[]{
      {"", "f, line 1"},
      {"\ningot-tuning 2\n", "line 2: version 2 is newer"},
      {"ingot-tuning 1\ntarget sm_90 multiprocessors=0\n", "line 2"},
      {head + "a t x=1\n", "line 3"},
      {head + "a ->\n", "line 3"},
      {head + "a -> t x=one\n", "line 3"},
      {head + "a -> t x=1\na -> t x=2\n", "line 4"}};
  for (const auto& [text, message] : mistakes) {
    CHECK_THROWS_WITH(parse_tuning(text, "f"), ContainsSubstring(message));
  }
}

TEST_CASE("a stored choice is found by its text, not its rank") {
  const PipelineOptions options = with_choices({}, {{"a", "t x=2"}, {"b", "gone"}});
  const TemplateChoice one{"t", "", {{"x", 1}}};
  const TemplateChoice two{"t", "", {{"x", 2}}};
  CHECK(options.pick("a", {one, two}) == 1);
  CHECK(options.pick("a", {two, one}) == 0);
  CHECK(options.pick("b", {one, two}) == 0);
  CHECK(options.pick("c", {one, two}) == 0);
}

}  // namespace
}  // namespace ingot
