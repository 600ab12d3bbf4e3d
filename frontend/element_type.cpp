#include "frontend/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "frontend/message.h"

namespace ingot::frontend {
namespace {

struct TypeFacts {
  const char* name;
  int bits;
  std::optional<DType> dtype = {};
  std::optional<DType> widened = {};
};

constexpr auto kTypes = std::to_array<TypeFacts>({
    {"undefined", 0},
    {"float32", 32, DType::F32},
    {"uint8", 8, DType::U8},
    {"int8", 8, DType::I8},
    {"uint16", 16, DType::U16},
    {"int16", 16, DType::I16},
    {"int32", 32, DType::I32},
    {"int64", 64, DType::I64},
    {"string", 0},
    {"bool", 8, DType::Bool},
    {"float16", 16, DType::F16},
    {"float64", 64, DType::F64},
    {"uint32", 32, DType::U32},
    {"uint64", 64, DType::U64},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, DType::BF16},
    {"float8e4m3fn", 8, {}, DType::F16},
    {"float8e4m3fnuz", 8, {}, DType::F16},
    {"float8e5m2", 8, {}, DType::F16},
    {"float8e5m2fnuz", 8, {}, DType::F16},
    {"uint4", 4, {}, DType::U8},
    {"int4", 4, {}, DType::I8},
    {"float4e2m1", 4, {}, DType::F16},
    {"float8e8m0", 8, {}, DType::F32},
    {"uint2", 2, {}, DType::U8},
    {"int2", 2, {}, DType::I8},
});

const TypeFacts& facts(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return kTypes[number < kTypes.size() ? number : 0];
}

double finite_float(int code, int exponent_bits, int fraction_bits, int bias) {
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int exponent = (code >> fraction_bits) & ((1 << exponent_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  const double magnitude = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  return (code >> (exponent_bits + fraction_bits)) != 0 ? -magnitude : magnitude;
}

double decode(ElementType type, int code) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  constexpr double infinity = std::numeric_limits<double>::infinity();
  switch (type) {
    case ElementType::Float8E4M3FN:
      return (code & 0x7f) == 0x7f ? nan : finite_float(code, 4, 3, 7);
    case ElementType::Float8E4M3FNUZ:
      return code == 0x80 ? nan : finite_float(code, 4, 3, 8);
    case ElementType::Float8E5M2:
      if ((code & 0x7f) == 0x7c) return code == 0x7c ? infinity : -infinity;
      return (code & 0x7f) > 0x7c ? nan : finite_float(code, 5, 2, 15);
    case ElementType::Float8E5M2FNUZ:
      return code == 0x80 ? nan : finite_float(code, 5, 2, 16);
    case ElementType::Float4E2M1:
      return finite_float(code, 2, 1, 1);
    case ElementType::Float8E8M0:
      return code == 0xff ? nan : std::ldexp(1.0, code - 127);
    case ElementType::Int4:
      return code < 8 ? code : code - 16;
    case ElementType::Int2:
      return code < 2 ? code : code - 4;
    default:
      return code;
  }
}

}  // namespace

std::string type_name(ElementType type) { return facts(type).name; }
std::optional<DType> dtype_of(ElementType type) { return facts(type).dtype; }
int bits_of(ElementType type) { return facts(type).bits; }
std::optional<DType> widened_dtype(ElementType type) { return facts(type).widened; }

DType supported_dtype(ElementType type) {
  if (const auto dtype = dtype_of(type)) return *dtype;
  refuse("the type ", type_name(type), " is not supported");
}

ElementType element_type_of(DType dtype) {
  return static_cast<ElementType>(std::ranges::find(kTypes, dtype, &TypeFacts::dtype) -
                                  kTypes.begin());
}

Tensor widen_elements(ElementType type, const Shape& shape, const std::byte* packed) {
  const int bits = bits_of(type);
  const DType dtype = widened_dtype(type).value_or(DType::F32);
  std::vector<double> values(size_t{1} << bits);
  for (int code = 0; code < 1 << bits; ++code) values[code] = decode(type, code);
  const Tensor table = Tensor::of_doubles(dtype, {std::ssize(values)}, values);

  Tensor result = Tensor::zeros(dtype, shape);
  const size_t size = size_of(dtype);
  for (size_t i = 0, count = result.count(); i < count; ++i) {
    const int code =
        (std::to_integer<int>(packed[i * bits / 8]) >> (i * bits % 8)) & ((1 << bits) - 1);
    std::memcpy(result.mutable_data() + i * size, table.data() + code * size, size);
  }
  return result;
}

}  // namespace ingot::frontend
