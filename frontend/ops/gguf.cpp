// DequantizePacked, whose formats are those of GGUF files.
#include <array>
#include <cmath>

#include "frontend/ops/block_weights.h"

namespace ingot::frontend {
namespace {

/// Reads the same field of every block. Results are [blocks, values], and float32 unless noted.
class Blocks {
 public:
  explicit Blocks(Value bytes) : bytes_(bytes) {}

  /// Int32. Each run of `run` bytes gives its lowest fields first, then the next higher ones.
  Value codes(int64_t first, int64_t bytes, int bits, int64_t run) const {
    const int64_t planes = 8 / bits;
    const Shape shape{bytes_.dim(0), bytes * planes};
    const Coords at = variables(shape);
    const Index byte = at[1] / (run * planes) * run + at[1] % run + first;
    const Value held = cast(builder().view(bytes_, shape, {{at[0], byte}, {}}), DType::I32);
    const Value shifts = builder().iota(DType::I32, shape, at[1] / run % planes * bits);
    return map(ScalarOp::ShiftRight, held, shifts) & like(held, (1 << bits) - 1);
  }
  Value fields(int64_t first, int64_t bytes, int bits, int64_t run = 1) const {
    return cast(codes(first, bytes, bits, run), DType::F32);
  }
  Value signed_bytes(int64_t first, int64_t count) const {
    return cast(builder().bitcast(slice(bytes_, 1, first, count), DType::I8), DType::F32);
  }
  Value number(int64_t first, DType dtype) const {
    const DType word = size_of(dtype) == 2 ? DType::U16 : DType::U32;
    Value bits = cast(slice(bytes_, 1, first, 1), word);
    for (int64_t i = 1; i < static_cast<int64_t>(size_of(dtype)); ++i)
      bits = bits + cast(slice(bytes_, 1, first + i, 1), word) * static_cast<double>(1 << 8 * i);
    return cast(builder().bitcast(bits, dtype), DType::F32);
  }
  Value half(int64_t first) const { return number(first, DType::F16); }
  Builder& builder() const { return *bytes_.builder; }

 private:
  Value bytes_;
};

/// Each factor serves an equal part of the values.
Value over(Value factors, Value values) {
  return repeat_blocks(factors, values.shape(), 1, values.dim(1) / factors.dim(1));
}
Value scaled(Value factors, Value values) { return over(factors, values) * values; }

Value look_up(const std::vector<double>& table, Value codes) {
  Builder& builder = *codes.builder;
  const Value values = builder.constant(Tensor::of_doubles(DType::F32, {std::ssize(table)}, table));
  return builder.gather(values, codes.shape(), {0}, {0}, {codes});
}

Value uneven_levels(Value codes) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

Value float4_levels(Value codes) {
  return look_up({0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}, codes);
}

/// The five-bit levels whose top bits start at `first`, with the rest after them.
Value five_bits(const Blocks& b, int64_t first) {
  return b.fields(first + 4, 16, 4, 16) + b.fields(first, 4, 1) * 16.0;
}

/// Eight scales and eight minima of six bits lie in the bytes 4 to 15.
Value with_six_bit_scales(const Blocks& b, Value levels) {
  const auto six_bits = [&](int64_t which) {
    const Value whole = b.codes(4 + 4 * which, 4, 8, 1);
    const Value late = slice(b.codes(12, 4, 4, 4), 1, 4 * which, 4) + whole / 64.0 * 16.0;
    return cast(b.builder().concat({whole & like(whole, 63), late}, 1), DType::F32);
  };
  return scaled(b.half(0) * six_bits(0), levels) - over(b.half(2) * six_bits(1), levels);
}

Value q2_k(const Blocks& b) {
  const Value levels = b.fields(16, 64, 2, 32), nibbles = b.fields(0, 16, 4, 16);
  return scaled(b.half(80) * slice(nibbles, 1, 0, 16), levels) -
         over(b.half(82) * slice(nibbles, 1, 16, 16), levels);
}

Value q3_k(const Blocks& b) {
  const Value scales = b.fields(96, 8, 4, 8) + b.fields(104, 4, 2, 4) * 16.0 - 32.0;
  return scaled(b.half(108) * scales, b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4.0 - 4.0);
}

Value q6_k(const Blocks& b) {
  const Value levels = b.fields(0, 128, 4, 64) + b.fields(128, 64, 2, 32) * 16.0 - 32.0;
  return scaled(b.half(208) * b.signed_bytes(192, 16), levels);
}

Value iq4_xs(const Blocks& b) {
  const Value scales = b.fields(4, 4, 4) + b.fields(2, 2, 2) * 16.0 - 32.0;
  return scaled(b.half(0) * scales, uneven_levels(b.codes(8, 128, 4, 16)));
}

/// A byte is a fraction whose ternary digits are the levels.
Value tq1_0(const Blocks& b) {
  std::vector<Value> digits;
  for (const auto [first, bytes, count] : {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}}) {
    Value fraction = b.codes(first, bytes, 8, 1);
    for (int i = 0; i < count; ++i) {
      digits.push_back(fraction * 3.0 / 256.0);
      fraction = (fraction * 3.0) & like(fraction, 255);
    }
  }
  return b.half(52) * (cast(b.builder().concat(digits, 1), DType::F32) - 1.0);
}

Value mxfp4(const Blocks& b) {
  // Halved, so that the largest is finite.
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) scales[code] = std::ldexp(1, code - 128);
  return look_up(scales, b.codes(0, 1, 8, 1)) * (float4_levels(b.codes(1, 16, 4, 16)) * 2.0);
}

Value nvfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = code / 8 % 16, fraction = code % 8;
    scales[code] =
        exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  }
  scales[127] = 0;
  return scaled(look_up(scales, b.codes(0, 4, 8, 1)), float4_levels(b.codes(4, 32, 4, 8)));
}

struct Format {
  int64_t values, bytes;  ///< In a block.
  Value (*decode)(const Blocks&);
};

const std::map<std::string, Format>& formats() {
  using B = const Blocks&;
  // clang-format off
  static const std::map<std::string, Format> all{
      {"gguf:q1_0", {128, 18, [](B b) { return b.half(0) * (b.fields(2, 16, 1) * 2.0 - 1.0); }}},
      {"gguf:q2_0", {64, 18, [](B b) { return b.half(0) * (b.fields(2, 16, 2) - 1.0); }}},
      {"gguf:q4_0", {32, 18, [](B b) { return b.half(0) * (b.fields(2, 16, 4, 16) - 8.0); }}},
      {"gguf:q4_1", {32, 20, [](B b) { return b.half(0) * b.fields(4, 16, 4, 16) + b.half(2); }}},
      {"gguf:q5_0", {32, 22, [](B b) { return b.half(0) * (five_bits(b, 2) - 16.0); }}},
      {"gguf:q5_1", {32, 24, [](B b) { return b.half(0) * five_bits(b, 4) + b.half(2); }}},
      {"gguf:q8_0", {32, 34, [](B b) { return b.half(0) * b.signed_bytes(2, 32); }}},
      {"gguf:q8_1", {32, 36, [](B b) { return b.half(0) * b.signed_bytes(4, 32); }}},
      {"gguf:q2_k", {256, 84, q2_k}},
      {"gguf:q3_k", {256, 110, q3_k}},
      {"gguf:q4_k", {256, 144, [](B b) {
         return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }}},
      {"gguf:q5_k", {256, 176, [](B b) {
         return with_six_bit_scales(b, b.fields(48, 128, 4, 32) + b.fields(16, 32, 1, 32) * 16.0); }}},
      {"gguf:q6_k", {256, 210, q6_k}},
      {"gguf:q8_k", {256, 292, [](B b) { return b.number(0, DType::F32) * b.signed_bytes(4, 256); }}},
      {"gguf:iq4_nl", {32, 18, [](B b) { return b.half(0) * uneven_levels(b.codes(2, 16, 4, 16)); }}},
      {"gguf:iq4_xs", {256, 136, iq4_xs}},
      {"gguf:tq1_0", {256, 54, tq1_0}},
      {"gguf:tq2_0", {256, 66, [](B b) { return b.half(64) * (b.fields(0, 64, 2, 32) - 1.0); }}},
      {"gguf:mxfp4", {32, 17, mxfp4}},
      {"gguf:nvfp4", {64, 36, nvfp4}},
  };
  // clang-format on
  return all;
}

Outputs dequantize_packed(const Call& call) {
  const std::string name = call.text("format", "");
  const auto found = formats().find(name);
  require(found != formats().end(), "the format ", quote(name), " is not supported");
  const Format& format = found->second;
  const Shape shape = call.integers("shape");
  const Value bytes = call.input(0, 1);
  const DType dtype = call.dtype("output_dtype", DType::F32);
  const int64_t blocks = element_count(shape) / format.values;
  require(!shape.empty() && shape.back() % format.values == 0, "its rows must be whole blocks of ",
          format.values, " values");
  require(bytes.dtype() == DType::U8 && bytes.dim(0) / format.bytes == blocks &&
              bytes.dim(0) % format.bytes == 0,
          "its input must be ", blocks, " blocks of ", format.bytes, " uint8 values");
  require(is_float(dtype), "'output_dtype' must be a float type");
  if (blocks == 0) return call.builder().full(shape, Scalar::of(dtype, 0));
  return reshape(cast(format.decode(Blocks(reshape(bytes, {blocks, format.bytes}))), dtype), shape);
}

}  // namespace

Operators gguf_operators() {
  return {{"DequantizePacked", dequantize_packed,
           "Not the `iq1`, `iq2` and `iq3` formats. The weights do not use the packed kernels."}};
}

}  // namespace ingot::frontend
