// Non-maximum suppression: the arithmetic that the interpreter and both targets share.
#pragma once

#include "runtime/functor.h"

namespace ingot::rt {

struct Box {
  static constexpr int Numbers = 5;
  float low[2], high[2], area;
};

/// `number(i)` gives the box's numbers in order.
template <class Number>
INGOT_METHOD Box make_box(Number number) {
  return {{number(0), number(1)}, {number(2), number(3)}, number(4)};
}

/// Whether the boxes' intersection over their union is above `threshold`.
INGOT_METHOD bool overlap_exceeds(const Box& a, const Box& b, float threshold) {
  const auto side = [&](int i) {
    return op_max(op_min(a.high[i], b.high[i]) - op_max(a.low[i], b.low[i]), 0.0F);
  };
  // Taking the maximum rounds the product, so that no fused multiply-add moves a tie.
  const float common = op_max(side(0) * side(1), 0.0F);
  return common > 0 && threshold < common / (a.area + b.area - common);
}

INGOT_METHOD bool is_candidate(float score) { return bit_cast<uint32_t>(score) != 0xFF800000U; }

/// Smallest for the best score, which is NaN, and then for the first position, its low 32 bits.
INGOT_METHOD uint64_t candidate_key(float score, int64_t position) {
  const uint32_t bits = score == 0 ? 0 : bit_cast<uint32_t>(score);
  const uint32_t falling = score != score ? 0 : score < 0 ? bits : 0x7FFFFFFFU - bits;
  return uint64_t{falling} << 32 | static_cast<uint32_t>(position);
}

/// As sorts_before() has it.
template <bool Descending>
INGOT_METHOD uint64_t sorting_key(float value, int64_t position) {
  return candidate_key(value, position) ^ (Descending ? 0 : ~uint64_t{0} << 32);
}

template <class F>
INGOT_METHOD Box box_at(const F& functor, int64_t row, int64_t position) {
  using Offset = typename F::Offset;
  return make_box([&](int i) {
    return functor.box(static_cast<Offset>(row), static_cast<Offset>(position), i);
  });
}

}  // namespace ingot::rt
