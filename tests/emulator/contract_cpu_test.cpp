#include "runtime/cpu/contract.h"
#include "runtime/cpu/thread_pool.h"
#include "tests/emulator/product_case.h"

namespace ingot::rt::testing {
namespace {

template <class T, ProductShape Shape>
void check_cpu(int threads = 1) {
  using F = Product<T, Shape, Runner::Cpu>;
  ThreadPool pool(threads);
  ProductCase<F>().check(launch_contract_cpu<F>, 1e-7 * F::K + 1e-6, {.queue = &pool});
}

TEST_CASE("CPU products cover ragged tiles") {
  check_cpu<float, {.m = 5, .n = 1, .k = 4}>();
  check_cpu<float, {.m = 197, .n = 259, .k = 12}>();
  check_cpu<float, {.batch = 2, .m = 55, .n = 70, .k = 268, .lanes = 2, .holes = true}>(3);
}

TEST_CASE("CPU products take 16-bit types and two parts") {
  check_cpu<Half, {.m = 13, .n = 40, .k = 264, .parts = 2, .lanes = 8, .holes = true}>();
  check_cpu<BFloat16, {.m = 7, .n = 20, .k = 24, .lanes = 4}>();
}

TEST_CASE("CPU products with few rows") {
  check_cpu<float, {.m = 1, .n = 301, .k = 1060}>(2);
  check_cpu<Half, {.batch = 3, .m = 4, .n = 9, .k = 40, .parts = 2, .holes = true}>();
}

}  // namespace
}  // namespace ingot::rt::testing
