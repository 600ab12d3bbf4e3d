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
  TilingPool pool(4);
  CHECK(pool.pick("product m=900 n=64", {tiling(256, 100), tiling(128, 120)}) == 0);
  CHECK(pool.pick("product m=900 n=16", {tiling(256, 100), tiling(128, 120)}) == 0);
  CHECK(pool.pick("product m=800 n=64", {tiling(128, 100), tiling(256, 100.2)}) == 1);
  CHECK(pool.pick("product m=800 n=32", {tiling(128, 100), tiling(256, 100.2)}) == 0);
  CHECK(pool.pick("product m=400 n=64", {tiling(128, 100), tiling(256, 150)}) == 0);
  CHECK(pool.pick("product m=100 n=64", {tiling(64, 100), tiling(128, 150), tiling(256, 300)}) ==
        1);
}

TEST_CASE("with ample room, a product keeps its own tiling even in a tie") {
  TilingPool pool(100);
  CHECK(pool.pick("product m=900 n=64", {tiling(256, 100), tiling(128, 120)}) == 0);
  CHECK(pool.pick("product m=800 n=64", {tiling(128, 100), tiling(256, 100)}) == 0);
}

TEST_CASE("a layer in patches takes the tiling that it has at another size, if that is near") {
  TilingPool pool(100);
  const auto pick = [&](const std::string& sizes, double known_cost) {
    return pool.pick("patches " + sizes + " a=memory", {tiling(22, 100), tiling(24, known_cost)});
  };
  CHECK(pool.pick("patches image=8x96x96x16 k=72 results=96x96 a=memory", {tiling(24, 1)}) == 0);
  CHECK(pick("image=4x88x88x16 k=72 results=88x88", 102) == 1);
  CHECK(pick("image=4x88x88x32 k=72 results=88x88", 102) == 0);
  CHECK(pick("image=4x44x44x16 k=72 results=44x44", 110) == 0);
}

}  // namespace
}  // namespace ingot
