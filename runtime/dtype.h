// Element types, shared by the compiler and the programs that it emits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot {

enum class DType : uint8_t { Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64 };

constexpr size_t size_of(DType type) {
  constexpr size_t sizes[]{1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(type)];
}

/// The name that numpy gives the type.
constexpr const char* name_of(DType type) {
  constexpr const char* names[]{"bool",     "int8",    "uint8",  "int16",  "uint16",
                                "int32",    "uint32",  "int64",  "uint64", "float16",
                                "bfloat16", "float32", "float64"};
  return names[static_cast<int>(type)];
}

constexpr bool is_float(DType type) { return type >= DType::F16; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_unsigned(DType type) {
  return type == DType::U8 || type == DType::U16 || type == DType::U32 || type == DType::U64;
}

/// The type in which arithmetic on `type` is done: 16-bit floats widen to float32.
constexpr DType compute_type(DType type) { return is_half(type) ? DType::F32 : type; }

}  // namespace ingot
