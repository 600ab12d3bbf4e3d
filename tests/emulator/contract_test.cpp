#include <limits>

#include "runtime/cuda/contract_gemv.cuh"
#include "runtime/cuda/contract_mma.cuh"
#include "runtime/cuda/contract_simt.cuh"
#include "tests/emulator/product_case.h"

namespace ingot::rt::testing {
namespace {

template <class T, ProductShape Shape, GemvConfig Config>
void check_gemv() {
  using F = Product<T, Shape, Runner::Plain>;
  ProductCase<F>().check(launch_contract_gemv<F, Config>);
}

template <class T, ProductShape Shape, MmaConfig Config>
void check_mma() {
  using F = Product<T, Shape, Runner::TensorCore>;
  ProductCase<F>().check(launch_contract_mma<F, Config>);
}

template <class T, ProductShape Shape, SimtConfig Config>
void check_simt() {
  using F = Product<T, Shape, Runner::Plain>;
  ProductCase<F>().check(launch_contract_simt<F, Config>);
}

TEST_CASE("Matrix-vector blocks take turns at the columns") {
  check_gemv<Half, {.m = 1, .n = 64, .k = 2048}, {.columns_per_warp = 1, .blocks = 3}>();
  check_gemv<Half, {.m = 1, .n = 37, .k = 2312, .parts = 2},
             {.threads = 64, .columns_per_warp = 1, .blocks = 4}>();
  check_gemv<BFloat16, {.m = 8, .n = 3, .k = 8}, {.threads = 32, .columns_per_warp = 4}>();
}

TEST_CASE("Matrix-vector warps share K") {
  check_gemv<Half, {.m = 3, .n = 29, .k = 1032, .parts = 2, .holes = true},
             {.threads = 128, .warps_per_column = 2, .blocks = 2}>();
  check_gemv<float, {.m = 2, .n = 23, .k = 4100, .constant_b = false, .holes = true},
             {.columns_per_warp = 3, .warps_per_column = 8, .blocks = 3}>();
}

TEST_CASE("Matrix-vector weights can wait in shared memory") {
  check_gemv<Half, {.m = 1, .n = 77, .k = 1288, .parts = 2, .holes = true},
             {.threads = 128, .columns_per_warp = 1, .blocks = 3, .stages = 5}>();
  check_gemv<float, {.m = 2, .n = 9, .k = 64}, {.warps_per_column = 2, .stages = 4}>();
}

constexpr MmaConfig kSmall{.tile_m = 32, .tile_n = 32, .stages = 2};
constexpr MmaConfig kSplit{.tile_m = 32, .tile_n = 32, .split_tf32 = true};

TEST_CASE("Tensor-core products cover ragged tiles") {
  check_mma<Half, {.m = 1, .n = 1, .k = 8}, kSmall>();
  check_mma<Half, {.batch = 2, .m = 330, .n = 35, .k = 24, .constant_b = false}, kSmall>();
  check_mma<BFloat16, {.m = 40, .n = 38, .k = 328, .lanes = 2, .holes = true}, kSmall>();
  check_mma<Half, {.m = 50, .n = 70, .k = 456, .constant_b = false},
            {.tile_m = 48, .tile_n = 64, .warps_m = 1, .warps_n = 4, .stages = 4}>();
  check_mma<Half, {.m = 20, .n = 70, .k = 128},
            {.tile_m = 16, .tile_n = 128, .warps_m = 1, .warps_n = 8}>();
}

TEST_CASE("Tensor-core products read shuffled columns") {
  check_mma<Half, {.m = 17, .n = 21, .k = 72, .parts = 2}, kSmall>();
  check_mma<Half, {.m = 17, .n = 44, .k = 16, .lanes = 4}, kSmall>();
  check_mma<Half, {.m = 70, .n = 72, .k = 200, .parts = 2, .lanes = 8}, MmaConfig{}>();
}

TEST_CASE("Tensor-core products take short slices, or share long ones among warps") {
  check_mma<Half, {.m = 64, .n = 64, .k = 232, .lanes = 8}, {32, 64, 1, 2, 3, false, 64}>();
  check_mma<Half, {.m = 50, .n = 40, .k = 840, .lanes = 4, .holes = true},
            {48, 32, 1, 1, 3, false, 256, 4}>();
}

TEST_CASE("A persistent block takes tile after tile, whether or not its laps come out even") {
  check_mma<Half, {.m = 512, .n = 320, .k = 192, .lanes = 8},
            {32, 64, 1, 2, 3, false, 64, 1, true}>();
  check_mma<BFloat16, {.batch = 9, .m = 70, .n = 77, .k = 224, .parts = 2, .constant_b = false},
            {64, 32, 2, 1, 4, false, 64, 1, true}>();
  check_mma<Half, {.m = 384, .n = 256, .k = 320, .lanes = 8},
            {32, 64, 1, 2, 2, false, 128, 1, true}>();
}

TEST_CASE("tf32 rounds its operands to nearest") {
  using F = Product<float, {.m = 3, .n = 5, .k = 100}, Runner::TensorCore>;
  ProductCase<F> product;
  product.check(launch_contract_mma<F, kSmall>, 1e-2);
  product.a.assign(product.a.size(), 1.0F - 0x1p-20F);
  product.b.assign(product.b.size(), 1.0F);
  product.check(launch_contract_mma<F, kSmall>, 2e-4);
}

TEST_CASE("Split tf32 has fp32 accuracy on a long sum of positive terms") {
  using F = Product<float, {.m = 9, .n = 10, .k = 2052, .lanes = 2}, Runner::TensorCore>;
  ProductCase<F> product;
  for (float& value : product.a) value = std::abs(value);
  for (float& value : product.b) value = std::abs(value);
  product.check(launch_contract_mma<F, kSplit>, 1e-6 * F::K / 4);
}

TEST_CASE("Split tf32 keeps infinities, NaN and the largest floats") {
  using F = Product<float, {.m = 4, .n = 6, .k = 36}, Runner::TensorCore>;
  ProductCase<F> product;
  product.a[0] = std::numeric_limits<float>::infinity();
  product.a[F::K] = bit_cast<float>(0x7FFFFFFFU);
  product.a[2 * F::K + 1] = std::numeric_limits<float>::lowest();
  product.b[0] = 1.0F;
  for (int n = 0; n < F::N; ++n) product.b[n * F::K + 1] = 0.0F;
  product.check(launch_contract_mma<F, kSplit>);
}

TEST_CASE("SIMT products, for each shape of a thread's tile") {
  check_simt<float, {.batch = 2, .m = 33, .n = 35, .k = 4}, {32, 32}>();
  check_simt<float, {.m = 70, .n = 66, .k = 204, .lanes = 2, .holes = true}, {64, 64}>();
  check_simt<float, {.m = 130, .n = 132, .k = 100, .lanes = 4, .constant_b = false}, {128, 128}>();
  check_simt<float, {.m = 35, .n = 20, .k = 40, .parts = 2, .lanes = 4}, {32, 32}>();
  check_simt<Half, {.m = 9, .n = 37, .k = 72, .parts = 2}, {128, 32}>();
}

}  // namespace
}  // namespace ingot::rt::testing
