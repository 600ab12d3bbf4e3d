// ONNX's element types, and how they map to Ingot's.
#pragma once

#include <optional>
#include <string>

#include "ir/graph/tensor.h"

namespace ingot::frontend {

// clang-format off
/// Numbered as in TensorProto.DataType. A file may hold any other number too.
enum class ElementType : int32_t {
  Undefined, Float, UInt8, Int8, UInt16, Int16, Int32, Int64, String, Bool, Float16, Double,
  UInt32, UInt64, Complex64, Complex128, BFloat16, Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2,
  Float8E5M2FNUZ, UInt4, Int4, Float4E2M1, Float8E8M0, UInt2, Int2, Float6E2M3, Float6E3M2,
};
// clang-format on

std::string type_name(ElementType type);
std::optional<DType> dtype_of(ElementType type);
/// Refuses a type that Ingot lacks.
DType supported_dtype(ElementType type);
ElementType element_type_of(DType dtype);

/// `value` in the narrow type `dtype`, if that holds it exactly.
std::optional<Scalar> narrow_scalar(DType dtype, double value);

}  // namespace ingot::frontend
