// Cast, with formulas for the narrow types, which have no arithmetic of their own.
#include <cmath>
#include <limits>

#include "frontend/ops/formulas.h"
#include "runtime/host/narrow.h"

namespace ingot::frontend {
namespace {

using enum ScalarOp;

constexpr int kFloatFractionBits = 23, kFloatBias = 127;

Value bits_in(Value x) { return x.builder->bitcast(x, DType::I32); }
Value shift_right(Value x, int count) { return map(ShiftRight, x, like(x, count)); }
Value with_codes(Value codes, DType dtype) {
  return codes.builder->bitcast(cast(codes, DType::U8), dtype);
}

Value decode_minifloat(Value x) {
  // A byte from a raw file may hold anything above a float4's four bits.
  std::vector<double> values(256);
  for (int code = 0; code < 256; ++code) values[code] = rt::minifloat_value(x.dtype(), code);
  Builder& builder = *x.builder;
  return builder.take(builder.constant(Tensor::of_doubles(DType::F32, {256}, values)),
                      cast(builder.bitcast(x, DType::U8), DType::I32), 0);
}

/// To nearest, ties to even. `x` is float32.
Value encode_minifloat(const Call& call, Value x, DType dtype) {
  const rt::MinifloatFormat format = rt::minifloat_format(dtype);
  const int dropped = kFloatFractionBits - format.fraction_bits;
  const Value size = abs(x), bits = bits_in(size);
  const Value last_kept = shift_right(bits, dropped) & like(bits, 1);
  const Value normal = shift_right(bits + last_kept + ((1 << (dropped - 1)) - 1), dropped) -
                       ((kFloatBias - format.bias) << format.fraction_bits);
  const Value subnormal =
      cast(round(size * std::ldexp(1, format.bias + format.fraction_bits - 1)), DType::I32);
  Value code = select(size < std::ldexp(1, 1 - format.bias), subnormal, normal);
  code = select(code <= format.largest, code,
                call.flag("saturate", true) ? format.largest : format.overflow);

  Value negative = bits_in(x) < 0.0, is_nan = map(IsNan, x);
  if (format.has_one_zero()) negative = negative & (code > 0.0);
  if (format.has_one_zero() && call.opset() < 24) {
    is_nan = is_nan | equal(size, std::numeric_limits<double>::infinity());
  }
  code = select(negative, code | like(code, 1 << (bits_of(dtype) - 1)), code);
  return with_codes(select(is_nan, like(code, format.nan), code), dtype);
}

/// float8e8m0 is the exponent of a float32.
Value encode_exponent(const Call& call, Value x) {
  constexpr int kOne = 1 << kFloatFractionBits, kLargest = 254, kNan = 255;
  const std::string mode = call.choice("round_mode", {"up", "down", "nearest"});
  const int carry = mode == "up" ? kOne - 1 : mode == "nearest" ? kOne / 2 : 0;
  const Value size = abs(x);
  const Value code = shift_right(bits_in(size) + carry, kFloatFractionBits);
  // The smallest value is a subnormal float32, whose digits are no fraction to be rounded.
  const double smallest = std::ldexp(1, -kFloatBias);
  const Value is_smallest = mode == "nearest" ? size < 1.5 * smallest : size <= smallest;
  const Value result = select(is_smallest, like(code, 0), min(code, kLargest));
  const Value valid = call.flag("saturate", true)
                          ? ~map(IsNan, x)
                          : (size >= smallest) & (size <= std::ldexp(1, kLargest - kFloatBias));
  return with_codes(select(valid, result, kNan), DType::F8E8M0);
}

/// Keeps the low bits, as a cast to any other integer type does.
Value wrap_integer(Value x, DType dtype) {
  const int codes = 1 << bits_of(dtype), offset = is_unsigned(dtype) ? 0 : codes / 2;
  const Value wide = cast(x, DType::I32) + offset;
  return cast((wide & like(wide, codes - 1)) - offset, dtype);
}

Value cast_input(const Call& call, DType dtype) {
  call.ignore({"saturate", "round_mode"});  // They concern only some types.
  return convert(call, call.input(0), dtype);
}

Outputs cast_to(const Call& call) { return cast_input(call, call.dtype("to")); }

Outputs cast_like(const Call& call) { return cast_input(call, call.input(1).dtype()); }

Outputs bit_cast(const Call& call) {
  const Value x = call.input(0);
  const DType to = call.dtype("to");
  require(bits_of(to) == bits_of(x.dtype()), "cannot reinterpret ", x.dtype(), " as ", to,
          ": their sizes differ");
  if (bits_of(to) >= 8) return call.builder().bitcast(x, to);
  const Value code = call.builder().bitcast(x, DType::U8);
  return is_minifloat(to) ? with_codes(code & like(code, 15), to) : wrap_integer(code, to);
}

}  // namespace

Value ordinary(Value x) {
  if (is_float8(x.dtype())) return cast(x, DType::F32);
  return is_minifloat(x.dtype()) ? decode_minifloat(x) : x;
}

Value convert(const Call& call, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  x = ordinary(x);
  if (dtype == DType::F8E8M0) return encode_exponent(call, cast(x, DType::F32));
  if (is_float8(dtype) && call.flag("saturate", true))
    return call.builder().quantize(cast(x, DType::F32), dtype);
  if (is_minifloat(dtype)) return encode_minifloat(call, cast(x, DType::F32), dtype);
  return is_narrow(dtype) ? wrap_integer(x, dtype) : cast(x, dtype);
}

Operators conversion_operators() {
  return {{"BitCast", bit_cast}, {"Cast", cast_to}, {"CastLike", cast_like}};
}

}  // namespace ingot::frontend
