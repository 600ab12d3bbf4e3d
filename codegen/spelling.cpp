#include "codegen/spelling.h"

#include <bit>
#include <cctype>
#include <cmath>
#include <format>
#include <limits>
#include <string_view>

namespace ingot {

const char* stored_type(DType dtype) {
  constexpr const char* kNames[]{"bool",     "int8_t",   "uint8_t", "int16_t",  "uint16_t",
                                 "int32_t",  "uint32_t", "int64_t", "uint64_t", "Half",
                                 "BFloat16", "float",    "double"};
  if (is_float8(dtype)) return dtype == DType::F8E4M3FN ? "Float8E4M3" : "Float8E5M2";
  return kNames[static_cast<int>(storage_type(dtype))];
}

const char* value_type(DType dtype) { return stored_type(compute_type(dtype)); }

std::string literal(const Scalar& value) {
  if (value.dtype == DType::Bool) return value.integer != 0 ? "true" : "false";
  if (is_float8(value.dtype))
    return std::format("{}{{{}}}", value_type(value.dtype), value.integer);
  if (!is_float(value.dtype)) {
    const bool as_bits = value.integer == std::numeric_limits<int64_t>::min();
    return std::format("{}({})", value_type(value.dtype),
                       as_bits ? "1ULL << 63" : std::to_string(value.integer));
  }
  const bool wide = value.dtype == DType::F64;
  const auto narrow = static_cast<float>(value.real);
  if (!std::isfinite(value.real)) {
    return wide ? std::format("bit_cast<double>({:#x}ULL)", std::bit_cast<uint64_t>(value.real))
                : std::format("bit_cast<float>({:#x}U)", std::bit_cast<uint32_t>(narrow));
  }
  std::string digits = wide ? std::format("{}", value.real) : std::format("{}", narrow);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return wide ? digits : digits + "F";
}

std::string string_literal(const std::string& text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    result += plain ? std::string(1, static_cast<char>(c)) : std::format("\\{:03o}", c);
  }
  return result + '"';
}

std::string comment(const std::string& text) {
  constexpr size_t kWidth = 88;
  std::string result = "// ";
  size_t line_start = 0;
  for (const unsigned char c : text) {
    if (c == ' ' && result.size() - line_start > kWidth) {
      line_start = result.size();
      result += "\n//";
    }
    const bool plain =
        c < 128 && (std::isalnum(c) != 0 ||
                    std::string_view(" _.,:/-()=").find(static_cast<char>(c)) != std::string::npos);
    result += plain ? static_cast<char>(c) : '_';
  }
  return result + '\n';
}

}  // namespace ingot
