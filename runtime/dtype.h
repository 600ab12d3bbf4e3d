// Element types, shared by the compiler and the programs that it emits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot {

// clang-format off
enum class DType : uint8_t {
  Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64,
  // The narrow types take a byte for each element, and have no arithmetic. To the IR a minifloat is
  // its code, a uint8; a narrow integer is an int8 or uint8 that happens to be in range.
  F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F4E2M1, I4, U4, I2, U2,
};
// clang-format on

constexpr DType kLastDType = DType::U2;

constexpr bool is_float(DType type) { return type >= DType::F16 && type <= DType::F64; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_narrow(DType type) { return type > DType::F64; }
constexpr bool is_minifloat(DType type) { return is_narrow(type) && type < DType::I4; }
/// The minifloats that GPUs convert and multiply. A Cast reads them, and Quantize makes them.
constexpr bool is_float8(DType type) { return type == DType::F8E4M3FN || type == DType::F8E5M2; }
constexpr bool is_byte(DType type) { return type == DType::I8 || type == DType::U8; }
/// What Quantize gives, and what an 8-bit product takes.
constexpr bool is_level(DType type) { return is_byte(type) || is_float8(type); }
/// Whether users think of the values as real numbers.
constexpr bool has_fractions(DType type) { return is_float(type) || is_minifloat(type); }

/// The ordinary type whose bytes hold `type`.
constexpr DType storage_type(DType type) {
  if (!is_narrow(type)) return type;
  return type == DType::I4 || type == DType::I2 ? DType::I8 : DType::U8;
}

/// An ordinary type that holds every value of `type`.
constexpr DType widened_type(DType type) {
  return is_minifloat(type) ? DType::F32 : storage_type(type);
}

constexpr bool is_unsigned(DType type) {
  type = storage_type(type);
  return type == DType::U8 || type == DType::U16 || type == DType::U32 || type == DType::U64;
}

constexpr size_t size_of(DType type) {
  constexpr size_t sizes[]{1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(storage_type(type))];
}

/// The bits of an element in an ONNX file.
constexpr int bits_of(DType type) {
  if (type >= DType::F4E2M1) return type >= DType::I2 ? 2 : 4;
  return 8 * static_cast<int>(size_of(type));
}

/// The name that numpy gives the type, or else ONNX.
constexpr const char* name_of(DType type) {
  // clang-format off
  constexpr const char* names[]{
      "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
      "float16", "bfloat16", "float32", "float64",
      "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1",
      "int4", "uint4", "int2", "uint2"};
  // clang-format on
  return names[static_cast<int>(type)];
}

/// The type in which arithmetic on `type` is done: 16-bit floats widen to float32.
constexpr DType compute_type(DType type) { return is_half(type) ? DType::F32 : type; }

}  // namespace ingot
