// The emulator is only worth having if it notices broken kernels.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {
namespace {

using Catch::Matchers::ContainsSubstring;

void run(void (*kernel)()) { launch(kernel, {.threads = 64, .shared_bytes = 1024}, {}); }

TEST_CASE("An asynchronous copy lands only when it is waited for") {
  alignas(16) static const char source[16] = {7};
  static char before, after;
  run([] {
    char* to = shared_memory() + 16 * thread_index();
    copy_async(to, source);
    commit_copies();
    await_copies<1>();
    before = *to;
    await_copies<0>();
    after = *to;
  });
  CHECK(before == '\xFF');
  CHECK(after == 7);
}

TEST_CASE("The emulator reports misuse") {
  CHECK_THROWS_WITH(run([] { thread_index() == 0 ? sync_warp() : sync_block(); }),
                    ContainsSubstring("different barriers"));
  CHECK_THROWS_WITH(run([] { shared_memory()[1024] = 0; }), ContainsSubstring("past the end"));
  CHECK_THROWS_WITH(run([] { copy_async(shared_memory() + 8, nullptr); }),
                    ContainsSubstring("not aligned"));
  CHECK_THROWS_WITH(run(emulator::require_previous_finished), ContainsSubstring("await_previous"));
}

}  // namespace
}  // namespace ingot::rt
