// ONNX Runtime's operators on weights of a few bits, and the standard's Pack and Unpack.
#include "frontend/ops/block_weights.h"

#include <bit>

#include "ir/graph/bit_packing.h"

namespace ingot::frontend {
namespace {

Value as_float(Value x) { return cast(ordinary(x), DType::F32); }

/// The first `count` fields of `width` bits in each row of unsigned words, as uint64.
Value bit_fields(Value words, int64_t width, int64_t count) {
  Builder& builder = *words.builder;
  const int64_t word_bits = bits_of(words.dtype());
  Shape shape = words.shape();
  shape.back() = count;
  const Index start = variables(shape).back() * width;
  const Value skipped = builder.iota(DType::U64, shape, start % word_bits);
  Value field = like(skipped, 0);
  for (int64_t next = 0; next * word_bits < width + word_bits - 1; ++next) {
    Coords coords = variables(shape);
    coords.back() = start / word_bits + next;
    const Value word =
        cast(builder.view(words, shape, {coords, {{coords.back(), 0, words.dim(-1)}}}), DType::U64);
    field = field | (next == 0 ? map(ScalarOp::ShiftRight, word, skipped)
                               : map(ScalarOp::ShiftLeft, word,
                                     static_cast<double>(next * word_bits) - skipped));
  }
  const auto low_bits = static_cast<int64_t>((uint64_t{1} << width) - 1);
  return field & builder.full({}, Scalar::of_integer(DType::U64, low_bits));
}

/// Pack and Unpack make each group of codes one number, whose digits they are.
struct Digits {
  explicit Digits(const Call& call) {
    if (call.has("bits")) {
      const int64_t bits = call.integer("bits");
      require(bits >= 1 && bits <= 8, "'bits' must be from 1 to 8");
      radix = 1 << bits;
    } else {
      radix = call.integer("radix");
      group = call.integer("group_size");
    }
    require(radix >= 2 && radix <= 256 && group > 0,
            "'radix' must be from 2 to 256, and 'group_size' positive");
    int64_t power = 1;
    for (int64_t i = 0; i < group; ++i) {
      powers.push_back(power);
      require(!__builtin_mul_overflow(power, radix, &power), "a group does not fit in 63 bits");
    }
    width = std::bit_width(static_cast<uint64_t>(power - 1));
  }

  Value place_values(Builder& builder) const {
    return cast(integer_constant(builder, powers), DType::U64);
  }

  int64_t radix = 0, group = 1, width = 0;
  Integers powers;
};

Outputs pack(const Call& call) {
  Builder& builder = call.builder();
  const Digits digits(call);
  const DType dtype = call.dtype("output_type", DType::U8);
  require(call.input(0).dtype() == DType::U8 && (dtype == DType::U8 || dtype == DType::U32),
          "it packs uint8 codes into uint8 or uint32");
  const int axis = call.axis(call.input(0).rank(), -1);
  const Value codes = cast(builder.move_axis(call.input(0), axis, -1), DType::U64);
  const Shape outer = part(codes.shape(), 0, codes.rank() - 1);
  // Zeros complete the last row.
  const auto in_rows = [&](Value x, int64_t length) {
    const int64_t rows = divide_up(x.dim(-1), length);
    return reshape(pad_axis(x, -1, 0, rows * length - x.dim(-1), 0), joined(outer, {rows, length}));
  };
  const Value numbers =
      sum(in_rows(codes, digits.group) * digits.place_values(builder), {-1}, true);
  const Value bits = map(ScalarOp::ShiftRight, numbers, arange(builder, DType::U64, digits.width)) &
                     like(numbers, 1);
  const Value stream = reshape(bits, joined(outer, {bits.dim(-2) * digits.width}));
  const Value placed = map(ScalarOp::ShiftLeft, in_rows(stream, bits_of(dtype)),
                           arange(builder, DType::U64, bits_of(dtype)));
  return builder.move_axis(cast(sum(placed, {-1}, false), dtype), -1, axis);
}

Outputs unpack(const Call& call) {
  Builder& builder = call.builder();
  const Digits digits(call);
  const int axis = call.axis(call.input(0).rank(), -1);
  const Value words = builder.move_axis(call.input(0), axis, -1);
  require(words.dtype() == DType::U8 || words.dtype() == DType::U32,
          "packed codes must be uint8 or uint32");
  const int64_t count = call.known_integer(1, "its 'count'"),
                groups = divide_up(count, digits.group);
  require(count >= 0 && count < kMaxExtent * 64 &&
              words.dim(-1) == divide_up(groups * digits.width, bits_of(words.dtype())),
          words.dim(-1), " words do not hold ", count, " codes");
  Shape shape = words.shape();
  shape.back() = groups * digits.group;
  const Value numbers = unsqueeze(bit_fields(words, digits.width, groups), -1);
  const Value codes = map(ScalarOp::Rem, numbers / digits.place_values(builder),
                          like(numbers, static_cast<double>(digits.radix)));
  return builder.move_axis(cast(slice(reshape(codes, shape), -1, 0, count), DType::U8), -1, axis);
}

/// The weights as [n, k], in float32.
Value n_bit_weights(const Call& call, int64_t n, int64_t k) {
  const int64_t bits = call.integer("bits", 4), block = call.integer("block_size");
  require(block > 0, "'block_size' must be positive");
  const int64_t blocks = divide_up(k, block);
  const auto rows = [&](size_t i) {
    return reshape(call.input(i), {n, call.input(i).node().count() / n});
  };
  const Value levels = unpack_levels(rows(1), bits, k);
  Value scales = slice(rows(2), 1, 0, blocks);
  std::optional<Value> zero_points;
  if (call.has_input(3))
    zero_points = is_float(rows(3).dtype()) ? slice(rows(3), 1, 0, blocks)
                                            : unpack_zero_points(rows(3), bits, blocks);
  if (!call.has_input(4))
    return dequantize_blocks(levels, 1, block, scales, zero_points, 1 << (bits - 1));
  const Value block_of = slice(call.input(4, 1), 0, 0, k);
  scales = call.builder().take(scales, block_of, 1);
  if (zero_points) zero_points = call.builder().take(*zero_points, block_of, 1);
  return dequantize_blocks(levels, 1, 1, scales, zero_points, 1 << (bits - 1));
}

Outputs matmul_n_bits(const Call& call) {
  require(!call.flag("weight_prepacked"), "its weights are in the private order of one of ",
          "ONNX Runtime's kernels; export the model with 'weight_prepacked' at 0");
  call.ignore({"accuracy_level"});  // It allows less accuracy, and never asks for it.
  const int64_t k = call.integer("K"), n = call.integer("N");
  require(k > 0 && n > 0, "'K' and 'N' must be positive");
  const Value a = call.input(0);
  Value y;
  if (call.input(1).node().count() == 0) {
    // Empty weights stand for a projection that is left out.
    call.ignore({"bits", "block_size"});
    call.ignore_inputs({2, 3, 4});
    require(a.dim(-1) == k, "its input does not have 'K' columns");
    y = call.builder().full(joined(part(a.shape(), 0, a.rank() - 1), {n}),
                            Scalar::of(a.dtype(), 0));
  } else {
    y = matmul(a, swap_last_axes(cast(n_bit_weights(call, n, k), a.dtype())));
  }
  return call.has_input(5) ? y + call.input(5) : y;
}

/// The four-bit floats of bitsandbytes.
Outputs matmul_bnb4(const Call& call) {
  Builder& builder = call.builder();
  const std::vector<double> fp4{0, 1 / 192.0,  2 / 3.0,  1,  1 / 3.0,  0.5,  1 / 6.0,  0.25,
                                0, -1 / 192.0, -2 / 3.0, -1, -1 / 3.0, -0.5, -1 / 6.0, -0.25};
  const std::vector<double> nf4{-1,
                                -0.6961928010,
                                -0.5250730515,
                                -0.3949174881,
                                -0.2844413817,
                                -0.1847734302,
                                -0.0910500363,
                                0,
                                0.0795802996,
                                0.1609302014,
                                0.2461123019,
                                0.3379152417,
                                0.4407098293,
                                0.5626170039,
                                0.7229568362,
                                1};
  const int64_t kind = call.integer("quant_type");
  require(kind == 0 || kind == 1, "'quant_type' must be 0 or 1");
  call.ignore({"training_mode"});
  const Shape shape{call.integer("N"), call.integer("K")};
  const int64_t count = element_count(shape), bytes = divide_up(count, 2);
  // The first of two codes is in the high bits.
  const Value pairs =
      reshape(unpack_levels(reshape(call.input(1), {bytes}), 4, 2 * bytes), {bytes, 2});
  const Value codes = cast(slice(reshape(flip(pairs, 1), {2 * bytes}), 0, 0, count), DType::I32);
  const Value table = builder.constant(Tensor::of_doubles(DType::F32, {16}, kind == 0 ? fp4 : nf4));
  const Value real =
      builder.gather(table, {count}, {0}, {0}, {codes}) *
      repeat_blocks(as_float(call.input(2, 1)), {count}, 0, call.integer("block_size"));
  const Value weights = reshape(cast(real, call.input(0).dtype()), shape);
  return matmul(call.input(0), call.flag("transB", true) ? swap_last_axes(weights) : weights);
}

Outputs gather_block_quantized(const Call& call) {
  const Value data = call.input(0), indices = cast(call.input(1), DType::I64);
  const bool is_packed = !is_narrow(data.dtype());
  const int64_t bits = call.integer("bits", 4);
  require(!is_packed || bits == 2 || bits == 4 || bits == 8, "'bits' must be 2, 4 or 8");
  const Value levels = is_packed ? unpack_levels(data, bits, data.dim(-1) * (8 / bits)) : data;
  const int axis = normalize_axis(call.integer("quantize_axis", 1), levels.rank());
  int64_t block = call.integer("block_size", 128);
  if (block == 0) block = levels.dim(axis);
  Shape blocks = levels.shape();
  blocks[axis] = divide_up(blocks[axis], std::max<int64_t>(block, 1));
  const Value scales = call.builder().broadcast(call.input(2), blocks);
  std::optional<Value> zero_points;
  if (call.has_input(3))
    zero_points =
        is_packed ? unpack_zero_points(call.input(3), bits, blocks.back()) : call.input(3);
  const Value table = cast(
      dequantize_blocks(levels, axis, block, scales, zero_points, is_packed ? 1 << (bits - 1) : 0),
      scales.dtype());

  // Unlike Gather, it gives zeros for an index that is out of range.
  const int gathered = normalize_axis(call.integer("gather_axis", 0), table.rank());
  const auto size = static_cast<double>(table.dim(gathered));
  const Value is_valid = (indices >= -size) & (indices < size);
  const Value y = call.builder().take(table, select(is_valid, indices, 0.0), gathered);
  return select(reshape(is_valid, joined(indices.shape(), Shape(table.rank() - gathered - 1, 1))),
                y, 0.0);
}

}  // namespace

Value repeat_blocks(Value x, const Shape& shape, int axis, int64_t block) {
  require(block > 0, "'block_size' must be positive");
  Shape blocks = shape;
  blocks[axis] = divide_up(shape[axis], block);
  require(x.shape() == blocks, "the scale and zero point must have the shape ", blocks);
  Coords coords = variables(shape);
  coords[axis] = coords[axis] / block;
  return x.builder->view(x, shape, {coords, {}});
}

Value unpack_levels(Value bytes, int64_t bits, int64_t count) {
  require(bytes.dtype() == DType::U8 && bytes.rank() > 0, "packed values must be a uint8 array");
  require(bits >= 2 && bits <= 8, "'bits' must be from 2 to 8");
  require(count <= bytes.dim(-1) * 8 / bits, "a row of ", bytes.dim(-1), " bytes does not hold ",
          count, " values");
  if (8 % bits != 0) return cast(bit_fields(bytes, bits, count), DType::U8);
  Value words = bytes;
  // The kernels want whole words, and the file's bytes can serve as those without a copy.
  if (bytes.node().op == Op::Constant && bytes.dim(-1) % 4 == 0) {
    Tensor tensor = bytes.node().value;
    tensor.dtype = DType::U32;
    tensor.shape.back() /= 4;
    words = bytes.builder->constant(std::move(tensor));
  }
  return slice(unpack_rows(words, static_cast<int>(bits), bytes.dim(-1) * (8 / bits)), -1, 0,
               count);
}

Value unpack_zero_points(Value bytes, int64_t bits, int64_t count) {
  const Value levels = cast(unpack_levels(bytes, bits, count), DType::U8);
  const std::optional<Tensor> known = bytes.builder->evaluate(levels);
  return known ? bytes.builder->constant(*known) : levels;
}

Value dequantize_blocks(Value levels, int axis, int64_t block, Value scales,
                        std::optional<Value> zero_points, int usual_zero_point) {
  axis = normalize_axis(axis, levels.rank());
  const auto over_blocks = [&](Value x) {
    return repeat_blocks(as_float(x), levels.shape(), axis, block);
  };
  const Value real = as_float(levels);
  return (real - (zero_points ? over_blocks(*zero_points) : like(real, usual_zero_point))) *
         over_blocks(scales);
}

Operators block_weight_operators() {
  return {
      {"Pack", pack},
      {"Unpack", unpack},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulBnb4", matmul_bnb4, "The weights are widened in each run."},
      {"com.microsoft.MatMulNBits", matmul_n_bits,
       "No prepacked weights. With `g_idx` they do not stay packed."},
  };
}

}  // namespace ingot::frontend
