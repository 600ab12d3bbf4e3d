// Small unsigned integers, several to a word along the last axis, the first in the lowest bits.
#pragma once

#include "ir/graph/builder.h"

namespace ingot {

/// The first `count` elements of each row of `words`, in the words' own type.
Value unpack_rows(Value words, int bits, int64_t count);

/// What pack_rows() adds to elements of an integer type of 8 bits or fewer to make them unsigned.
inline int packing_offset(DType dtype) {
  return is_unsigned(dtype) ? 0 : 1 << (bits_of(dtype) - 1);
}

/// Packs such a tensor into uint32 words. Each row starts a new word.
Tensor pack_rows(const Tensor& levels);

}  // namespace ingot
