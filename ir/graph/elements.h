// Typed access to a tensor's bytes, which need not be aligned when they lie in a mapped file.
#pragma once

#include <cstddef>
#include <cstring>

#include "runtime/dtype.h"
#include "runtime/scalar.h"

namespace ingot {

/// Calls `visit<T>()` with the C++ type that stores `dtype`.
template <class Visitor>
auto with_type(DType dtype, Visitor&& visit) {
  // clang-format off
  switch (storage_type(dtype)) {
    case DType::Bool: return visit.template operator()<bool>();
    case DType::I8: return visit.template operator()<int8_t>();
    case DType::U8: return visit.template operator()<uint8_t>();
    case DType::I16: return visit.template operator()<int16_t>();
    case DType::U16: return visit.template operator()<uint16_t>();
    case DType::I32: return visit.template operator()<int32_t>();
    case DType::U32: return visit.template operator()<uint32_t>();
    case DType::I64: return visit.template operator()<int64_t>();
    case DType::U64: return visit.template operator()<uint64_t>();
    case DType::F16: return visit.template operator()<rt::Half>();
    case DType::BF16: return visit.template operator()<rt::BFloat16>();
    case DType::F32: return visit.template operator()<float>();
    default: break;
  }
  // clang-format on
  return visit.template operator()<double>();
}

/// Calls `visit<Word>()` with the unsigned type of `dtype`'s size, for code that only moves data.
template <class Visitor>
auto with_word(DType dtype, Visitor&& visit) {
  if (size_of(dtype) == 1) return visit.template operator()<uint8_t>();
  if (size_of(dtype) == 2) return visit.template operator()<uint16_t>();
  if (size_of(dtype) == 4) return visit.template operator()<uint32_t>();
  return visit.template operator()<uint64_t>();
}

template <class T>
INGOT_FN T load_element(const std::byte* data, int64_t position) {
  if constexpr (std::is_same_v<T, bool>) {
    return data[position] != std::byte{0};
  } else {
    T value;
    std::memcpy(&value, data + position * int64_t{sizeof(T)}, sizeof(T));
    return value;
  }
}

template <class T>
INGOT_FN void store_element(std::byte* data, int64_t position, T value) {
  std::memcpy(data + position * int64_t{sizeof(T)}, &value, sizeof(T));
}

}  // namespace ingot
