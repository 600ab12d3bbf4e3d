#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <thread>
#include <vector>

namespace ingot::rt {
namespace {

TEST_CASE("parallel_for visits each index once, in ranges that start on the grain") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    const Context context{.queue = &pool};
    for (int64_t count = 0; count < 300; ++count) {
      const int64_t grain = 1 + count % 7;
      std::vector<std::atomic<int>> visits(count);
      std::atomic<bool> aligned = true;
      parallel_for(context, count, grain, [&](int64_t begin, int64_t end) {
        if (begin % grain != 0) aligned = false;
        for (int64_t i = begin; i < end; ++i) ++visits[i];
      });
      REQUIRE(aligned);
      REQUIRE(std::count(visits.begin(), visits.end(), 1) == count);
    }
  }
}

TEST_CASE("sleeping workers wake for a job") {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  parallel_for({.queue = &pool}, 3, 1, [&](int64_t, int64_t) {
    ++arrived;
    while (arrived < 3 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (arrived == 3) ++met;
  });
  CHECK(met == 3);
}

TEST_CASE("parallel_for may nest") {
  ThreadPool pool(3);
  const Context context{.queue = &pool};
  std::atomic<int64_t> total = 0;
  parallel_for(context, 20, 1, [&](int64_t begin, int64_t end) {
    parallel_for(context, 10 * (end - begin), 1,
                 [&](int64_t from, int64_t to) { total += to - from; });
  });
  CHECK(total == 200);
}

}  // namespace
}  // namespace ingot::rt
