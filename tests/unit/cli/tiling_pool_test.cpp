#include "cli/driver/tiling_pool.h"

#include <catch2/catch_test_macros.hpp>

namespace ingot {
namespace {

TemplateChoice tiling(int rows, double cost) {
  TemplateChoice choice{"contract_wgmma", "WgmmaConfig", {{"tile_m", rows}}};
  choice.cost = cost;
  return choice;
}

TEST_CASE("a product takes a known tiling if that loses little, or if the pool is full") {
  TilingPool pool(3);
  CHECK(pool.pick("product m=900 n=64", {tiling(256, 100), tiling(128, 120)}) == 0);
  CHECK(pool.pick("product m=800 n=64", {tiling(128, 100), tiling(256, 100.2)}) == 1);
  CHECK(pool.pick("product m=800 n=32", {tiling(128, 100), tiling(256, 100.2)}) == 0);
  CHECK(pool.pick("product m=400 n=64", {tiling(128, 100), tiling(256, 150)}) == 0);
  CHECK(pool.pick("product m=100 n=64", {tiling(64, 100), tiling(128, 150), tiling(256, 300)}) ==
        1);
}

}  // namespace
}  // namespace ingot
