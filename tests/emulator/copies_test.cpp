#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>
#include <vector>

#include "runtime/cuda/line_copies.cuh"

namespace ingot::rt {
namespace {

TEST_CASE("One kernel copies lines of any alignment, and nothing between them") {
  constexpr size_t Room = 40000;
  std::vector<char> from(Room);
  for (size_t i = 0; i < Room; ++i) from[i] = static_cast<char>(i % 251 + 1);
  const size_t offsets[]{0, 4, 1}, lengths[]{0, 1, 6, 12, 48, 4100, 16400};
  std::vector<std::vector<char>> actual, expected;
  std::vector<LineCopy> copies;
  for (const size_t offset : offsets) {
    for (const size_t bytes : lengths) {
      for (const size_t gap : {0, 2, 8, 16}) {
        const size_t count = gap == 0 ? 1 : 2;
        copies.push_back(
            {actual.emplace_back(Room).data(), bytes + gap, &from[offset], bytes, bytes, count});
        char* const wanted = expected.emplace_back(Room).data();
        for (size_t line = 0; line < count; ++line)
          std::copy_n(&from[offset + line * bytes], bytes, wanted + line * (bytes + gap));
      }
    }
  }
  REQUIRE(copies.size() > copying::Copies::Most);
  launch_line_copies({copies.data(), copies.size()}, {});
  CHECK(actual == expected);
}

TEST_CASE("It notices a change to any watched word") {
  std::vector<uint32_t> memory(600);
  std::iota(memory.begin(), memory.end(), 5);
  std::vector<WatchedWord> words;
  words.reserve(memory.size());
  for (const uint32_t& word : memory) words.push_back({&word, word});
  char from = 1, to = 0;
  const LineCopy copy{&to, 0, &from, 0, 1, 1};
  const auto sees_change = [&](size_t copies) {
    int changed = 0;
    launch_copies_and_watch({&copy, copies}, {{words.data(), words.size()}, &changed}, {});
    return changed == 1;
  };
  CHECK_FALSE(sees_change(1));
  CHECK(to == 1);
  for (const size_t at : {0, 599}) {
    ++memory[at];
    CHECK((sees_change(0) && sees_change(1)));
    --memory[at];
  }
}

}  // namespace
}  // namespace ingot::rt
