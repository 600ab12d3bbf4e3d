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

TEST_CASE("patches that differ only in their size count as one tiling") {
  TilingPool pool(1);
  const auto patch = [](int lines, int warps, double cost) {
    return TemplateChoice{"contract_patches_mma",
                          "PatchConfig",
                          {{"tile_y", lines}, {"warps", warps}},
                          "",
                          cost,
                          {"tile_y"}};
  };
  const auto pick = [&](const std::string& sizes, const std::vector<TemplateChoice>& candidates) {
    return pool.pick("patches " + sizes + " a=memory", candidates);
  };
  CHECK(pick("image=8x96x96x16 k=72 results=96x96", {patch(8, 4, 100)}) == 0);
  CHECK(pick("image=4x88x88x16 k=72 results=88x88", {patch(8, 8, 100), patch(7, 4, 102)}) == 1);
  CHECK(pick("image=4x88x88x32 k=72 results=88x88", {patch(8, 8, 100), patch(7, 4, 102)}) == 0);
}

}  // namespace
}  // namespace ingot
