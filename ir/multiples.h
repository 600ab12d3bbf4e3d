// Whole numbers of tiles, packets and pieces.
#pragma once

#include <cstdint>

namespace ingot {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

}  // namespace ingot
