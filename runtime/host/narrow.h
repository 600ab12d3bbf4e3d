// The values of the 8-bit float, 4-bit and 2-bit types, on the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/dtype.h"

namespace ingot::rt {

/// A minifloat with a sign, which is all of them but float8e8m0.
struct MinifloatFormat {
  int fraction_bits, bias;
  int largest;   ///< The code of the largest finite value.
  int overflow;  ///< What a larger value becomes unless it saturates, but for its sign.
  int nan;

  /// The code of minus zero stands for NaN.
  constexpr bool has_one_zero() const { return nan == 0x80; }
};

constexpr MinifloatFormat minifloat_format(DType type) {
  if (type == DType::F8E4M3FN) return {3, 7, 0x7E, 0x7F, 0x7F};
  if (type == DType::F8E4M3FNUZ) return {3, 8, 0x7F, 0x80, 0x80};
  if (type == DType::F8E5M2) return {2, 15, 0x7B, 0x7C, 0x7E};
  if (type == DType::F8E5M2FNUZ) return {2, 16, 0x7F, 0x80, 0x80};
  return {1, 1, 7, 7, 8};  // float4e2m1 has no NaN, and gives minus zero for one.
}

inline double minifloat_value(DType type, int code) {
  if (type == DType::F8E8M0)
    return code == 255 ? __builtin_nan("") : __builtin_ldexp(1, code - 127);
  const MinifloatFormat format = minifloat_format(type);
  const int sign = 1 << (bits_of(type) - 1), magnitude = code & (sign - 1);
  const int one = 1 << format.fraction_bits, exponent = magnitude / one;
  double value = __builtin_ldexp(exponent == 0 ? 2 * magnitude : one + magnitude % one,
                                 exponent - format.bias - format.fraction_bits);
  if (magnitude > format.largest || (format.has_one_zero() && code == sign)) {
    value =
        type == DType::F8E5M2 && magnitude == format.overflow ? __builtin_inf() : __builtin_nan("");
  }
  return (code & sign) != 0 ? -value : value;
}

/// The byte that holds the nearest value of a narrow type. Ties go to even; a finite value that is
/// too large saturates.
inline uint8_t nearest_narrow(DType type, double value) {
  const int codes = 1 << bits_of(type);
  if (!is_minifloat(type)) {
    const int lowest = is_unsigned(type) ? 0 : -codes / 2;
    const double clamped = __builtin_fmin(__builtin_fmax(value, lowest), lowest + codes - 1);
    return static_cast<uint8_t>(static_cast<int>(__builtin_rint(clamped)));
  }
  const MinifloatFormat format =
      type == DType::F8E8M0 ? MinifloatFormat{0, 127, 254, 254, 255} : minifloat_format(type);
  if (__builtin_isnan(value) != 0) return format.nan;
  const double size = __builtin_fabs(value);
  int code = 0;
  for (int step = codes / 2; step > 0; step /= 2) {
    if (code + step > format.largest) continue;
    const int next = code + step;
    const double middle = (minifloat_value(type, next - 1) + minifloat_value(type, next)) / 2;
    if (size > middle || (size == middle && next % 2 == 0)) code = next;
  }
  if (type == DType::F8E5M2 && __builtin_isinf(value) != 0) code = format.overflow;
  const bool has_sign = type != DType::F8E8M0 && (code != 0 || !format.has_one_zero());
  return has_sign && __builtin_signbit(value) != 0 ? code + codes / 2 : code;
}

/// Gives each of `count` elements a byte of its own. They come with the first in the lowest bits.
inline void unpack_narrow(DType type, const void* packed, size_t count, void* to) {
  const size_t bits = bits_of(type);
  const int mask = (1 << bits) - 1, sign = is_unsigned(type) ? 0 : 1 << (bits - 1);
  for (size_t i = 0; i < count; ++i) {
    const int code = static_cast<const uint8_t*>(packed)[i * bits / 8] >> (i * bits % 8) & mask;
    static_cast<uint8_t*>(to)[i] = static_cast<uint8_t>((code ^ sign) - sign);
  }
}

}  // namespace ingot::rt
