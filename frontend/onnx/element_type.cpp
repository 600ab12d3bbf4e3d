#include "frontend/onnx/element_type.h"

#include <algorithm>
#include <array>

#include "frontend/importer/message.h"
#include "runtime/host/narrow.h"

namespace ingot::frontend {
namespace {

using enum DType;

/// In the order of ElementType. Those that Ingot lacks have only a name.
constexpr auto kTypes = std::to_array<std::optional<DType>>(
    {{},         F32,    U8,         I8,  U16, I16,    I32,    I64,  {},
     Bool,       F16,    F64,        U32, U64, {},     {},     BF16, F8E4M3FN,
     F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, U4,  I4,  F4E2M1, F8E8M0, U2,   I2});

}  // namespace

std::optional<DType> dtype_of(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return number < kTypes.size() ? kTypes[number] : std::nullopt;
}

std::string type_name(ElementType type) {
  if (const auto dtype = dtype_of(type)) return name_of(*dtype);
  if (type == ElementType::Complex64) return "complex64";
  if (type == ElementType::Complex128) return "complex128";
  if (type == ElementType::Float6E2M3) return "float6e2m3";
  if (type == ElementType::Float6E3M2) return "float6e3m2";
  return type == ElementType::String ? "string" : "undefined";
}

DType supported_dtype(ElementType type) {
  if (const auto dtype = dtype_of(type)) return *dtype;
  refuse("the type ", type_name(type), " is not supported");
}

ElementType element_type_of(DType dtype) {
  return static_cast<ElementType>(std::ranges::find(kTypes, std::optional(dtype)) - kTypes.begin());
}

std::optional<Scalar> narrow_scalar(DType dtype, double value) {
  const Scalar code = Scalar::of_integer(dtype, rt::nearest_narrow(dtype, value));
  const double held = is_minifloat(dtype)
                          ? rt::minifloat_value(dtype, static_cast<int>(code.integer))
                          : code.as_double();
  return held == value ? std::optional(code) : std::nullopt;
}

}  // namespace ingot::frontend
