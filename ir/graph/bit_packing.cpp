#include "ir/graph/bit_packing.h"

#include <algorithm>

#include "ir/graph/elements.h"
#include "ir/multiples.h"

namespace ingot {

Value unpack_rows(Value words, int bits, int64_t count) {
  Builder& builder = *words.builder;
  const int per_word = bits_of(words.dtype()) / bits;
  Shape shape = words.shape();
  shape.back() = count;
  Coords coords = variables(shape);
  const Value shifts = builder.iota(words.dtype(), shape, coords.back() % per_word * bits);
  coords.back() = coords.back() / per_word;
  const Value shifted =
      builder.map(ScalarOp::ShiftRight, {builder.view(words, shape, {coords, {}}), shifts});
  return builder.map(ScalarOp::And, {shifted, builder.like(words, (1 << bits) - 1)});
}

Tensor pack_rows(const Tensor& levels) {
  const int bits = bits_of(levels.dtype), per_word = 32 / bits;
  const uint32_t offset = packing_offset(levels.dtype), mask = (1U << bits) - 1;
  const int64_t length = levels.shape.back();
  Shape shape = levels.shape;
  shape.back() = ceil_div(length, per_word);
  Tensor words = Tensor::zeros(DType::U32, shape);
  const std::byte* from = levels.data();
  for (int64_t next = 0, total = words.count(); next < total;) {
    for (int64_t left = length; left > 0; left -= per_word) {
      uint32_t word = 0;
      for (int64_t i = 0; i < std::min<int64_t>(left, per_word); ++i) {
        word |= ((std::to_integer<uint32_t>(*from++) + offset) & mask) << (i * bits);
      }
      store_element(words.mutable_data(), next++, word);
    }
  }
  return words;
}

}  // namespace ingot
