#include "runtime/host/array.h"

#include <cstring>

#include "runtime/convert.h"
#include "runtime/host/narrow.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

template <class F>
auto with_element_type(DType dtype, F body) {
  // clang-format off
  switch (storage_type(dtype)) {
    case DType::Bool: case DType::U8: return body(uint8_t{});
    case DType::I8: return body(int8_t{});
    case DType::I16: return body(int16_t{});
    case DType::U16: return body(uint16_t{});
    case DType::I32: return body(int32_t{});
    case DType::U32: return body(uint32_t{});
    case DType::I64: return body(int64_t{});
    case DType::U64: return body(uint64_t{});
    case DType::F16: return body(Half{});
    case DType::BF16: return body(BFloat16{});
    case DType::F32: return body(float{});
    default: return body(double{});
  }
  // clang-format on
}

uint64_t next_random(uint64_t& state) {
  // SplitMix64.
  uint64_t bits = state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

}  // namespace

long double Array::at(size_t position) const {
  if (is_minifloat(dtype)) return minifloat_value(dtype, static_cast<uint8_t>(bytes[position]));
  return with_element_type(dtype, [&](auto element) {
    memcpy(&element, bytes.data() + position * sizeof(element), sizeof(element));
    return convert<long double>(element);
  });
}

void Array::set(size_t position, long double value) {
  if (is_narrow(dtype)) {
    bytes[position] = static_cast<char>(nearest_narrow(dtype, static_cast<double>(value)));
    return;
  }
  if (dtype == DType::Bool) value = value != 0 ? 1 : 0;
  with_element_type(dtype, [&](auto element) {
    element = convert<decltype(element)>(value);
    memcpy(bytes.data() + position * sizeof(element), &element, sizeof(element));
  });
}

size_t byte_count(DType dtype, const std::vector<int64_t>& shape) {
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(BadInput, "the shape %s is impossible", shape_text(shape).c_str());
    }
  }
  return bytes;
}

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string result;
  for (const int64_t size : shape) result += text("x%ld", size);
  return shape.empty() ? "scalar" : result.substr(1);
}

std::string type_text(DType dtype, const std::vector<int64_t>& shape) {
  return text("%s %s", name_of(dtype), shape_text(shape).c_str());
}

std::string position_text(const std::vector<int64_t>& shape, size_t position) {
  std::string result;
  for (size_t axis = shape.size(); axis-- > 0 && shape[axis] > 0; position /= shape[axis]) {
    result.insert(0, text("%s%zu", axis > 0 ? ", " : "", position % shape[axis]));
  }
  return text("[%s]", result.c_str());
}

std::string value_text(DType dtype, long double value) {
  return has_fractions(dtype) ? text("%.6Lg", value) : text("%.0Lf", value);
}

Array converted(const Array& array, DType dtype) {
  Array result{array.name, dtype, array.shape, std::string(array.count() * size_of(dtype), '\0')};
  for (size_t i = 0; i < array.count(); ++i) {
    const long double value = array.at(i);
    result.set(i, value);
    if (!has_fractions(dtype) && result.at(i) != value) {
      fail(BadInput, "'%s' holds %s at %s, which does not fit in %s", array.name.c_str(),
           value_text(array.dtype, value).c_str(), position_text(array.shape, i).c_str(),
           name_of(dtype));
    }
  }
  return result;
}

ValueRange value_range(const Array& array) {
  ValueRange range;
  size_t numbers = 0;
  for (size_t i = 0; i < array.count(); ++i) {
    const long double value = array.at(i);
    if (__builtin_isnan(value) != 0) {
      ++range.nans;
      continue;
    }
    if (__builtin_isinf(value) != 0) ++range.infinities;
    if (numbers == 0 || value < range.lowest) range.lowest = value;
    if (numbers == 0 || value > range.highest) {
      range.highest = value;
      range.highest_at = i;
    }
    range.mean += value;
    ++numbers;
  }
  if (numbers > 0) range.mean /= numbers;
  return range;
}

Array random_array(DType dtype, const std::vector<int64_t>& shape, int64_t index_limit,
                   uint64_t seed) {
  Array array{"", dtype, shape, std::string(byte_count(dtype, shape), '\0')};
  const uint64_t type_limit = uint64_t{1} << (dtype == DType::Bool ? 1 : 8 * size_of(dtype) - 1);
  uint64_t limit = index_limit > 0 ? index_limit : 2;
  if (limit > type_limit) limit = type_limit;
  for (size_t i = 0; i < array.count(); ++i) {
    const uint64_t bits = next_random(seed);
    if (has_fractions(dtype)) {
      array.set(i, static_cast<long double>(bits >> 40) * 0x1p-23L - 1);
    } else {
      array.set(i, i == 0 && index_limit == 0 ? 1 : bits % limit);
    }
  }
  return array;
}

}  // namespace ingot::rt
