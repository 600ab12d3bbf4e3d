#include "passes/lowering/packed_weights.h"

#include "passes/templates/templates.h"

namespace ingot {
namespace {

/// A warp loads 16 words of each of 8 rows at once.
constexpr int64_t kStepWords = 16, kHalfRows = 8;

}  // namespace

PackedWeights::PackedWeights(Lowering& lowering, const std::vector<QuantizedMatrix>& parts)
    : lowering_(lowering),
      layout_{parts[0].bits, static_cast<int>(parts[0].block), static_cast<float>(parts[0].zero)},
      rows_(parts[0].rows()),
      depth_(parts[0].depth),
      parts_(std::ssize(parts)),
      halves_(lowering.options.target.is_gpu() ? 2 : parts_),
      half_rows_(lowering.options.target.is_gpu() ? kHalfRows : 1),
      words_in_row_(parts[0].words.shape[1]),
      blocks_in_row_(parts[0].scales.shape[1]) {
  std::vector<Tensor> words, scales, zeros;
  for (const QuantizedMatrix& part : parts) {
    words.push_back(part.words);
    scales.push_back(part.scales);
    if (part.zeros) zeros.push_back(*part.zeros);
  }
  if (blocks_in_row_ == 1) {
    layout_.block =
        static_cast<int>(ceil_div(words_in_row_, kStepWords) * kStepWords) * 32 / layout_.bits;
  }
  words_ = add_buffer(words, kStepWords);
  scales_ = add_buffer(scales, 1);
  if (!zeros.empty()) zeros_ = add_buffer(zeros, 1);
}

// On a GPU a tile has two halves of 8 rows: neighbouring rows, or the same rows of two parts.
// Words are in the order (tile, step, half, row, word), and the rest in (tile, block, row, half).
// On the CPU the parts' rows simply alternate.
BufferId PackedWeights::add_buffer(const std::vector<Tensor>& parts, int64_t run) const {
  const int64_t length = parts[0].shape[1], own_halves = halves_ / parts_;
  Shape shape{ceil_div(rows_, half_rows_ * own_halves), ceil_div(length, run), own_halves,
              half_rows_, run};
  const int half_axis = run > 1 ? 2 : 3;
  if (half_axis == 3) std::swap(shape[2], shape[3]);
  const Coords at = variables(shape);
  const Index row = (at[0] * own_halves + at[half_axis]) * half_rows_ + at[5 - half_axis];
  const Index column = at[1] * run + at[4];
  const IndexMap map = IndexMap{{row, column}, {{row, 0, rows_}, {column, 0, length}}}.at(at);
  std::vector<Packing> packings;
  packings.reserve(parts.size());
  for (const Tensor& part : parts) packings.push_back({part, shape, map});
  const int64_t turn = half_rows_ == 1 ? shape[1] * run : run > 1 ? half_rows_ * run : 1;
  return lowering_.add_weight(std::move(packings), parts_ > 1 ? turn : 0);
}

Place PackedWeights::place(BufferId buffer, int64_t length, int64_t run, const Index& row,
                           const Index& part, const Index& column) const {
  const Index number = row / half_rows_ * parts_ + part;
  const int64_t runs = ceil_div(length, run);
  if (half_rows_ == 1) return {buffer, number * (runs * run) + column};
  const Index half = number % halves_, within = row % half_rows_;
  const Index inner = run > 1 ? half * half_rows_ + within : within * halves_ + half;
  return {buffer,
          ((number / halves_ * runs + column / run) * (halves_ * half_rows_) + inner) * run +
              column % run};
}

ValueId PackedWeights::value(BodyBuilder& builder, const Index& row, const Index& part,
                             const Index& k, ValueId predicate) const {
  using enum ScalarOp;
  const int per_word = 32 / layout_.bits;
  const auto as_float = [&](ValueId x) { return builder.apply(Cast, DType::F32, {x}); };
  const auto of_block = [&](BufferId buffer) {
    return as_float(
        builder.load(place(buffer, blocks_in_row_, 1, row, part, k / layout_.block), predicate));
  };
  const ValueId word =
      builder.load(place(words_, words_in_row_, kStepWords, row, part, k / per_word), predicate);
  const ValueId scale = of_block(scales_);
  const ValueId zero =
      zeros_ >= 0 ? of_block(zeros_) : builder.literal(Scalar::of(DType::F32, layout_.zero));
  const ValueId shifted = builder.apply(
      ShiftRight, DType::U32, {word, builder.position(k % per_word * layout_.bits, DType::U32)});
  // With the exponent of 2^23, a float's lowest bits count ones. That is quicker than a conversion.
  const ValueId level = builder.apply(
      And, DType::U32, {shifted, builder.literal(Scalar::of(DType::U32, (1 << layout_.bits) - 1))});
  const ValueId raised =
      builder.apply(Or, DType::U32, {level, builder.literal(Scalar::of(DType::U32, 0x4B000000))});
  const ValueId real = builder.apply(Sub, DType::F32,
                                     {builder.apply(Bitcast, DType::F32, {raised}),
                                      builder.literal(Scalar::of(DType::F32, 0x1p23))});
  return builder.apply(Mul, DType::F32, {builder.apply(Sub, DType::F32, {real, zero}), scale});
}

Operand PackedWeights::operand() const {
  BodyBuilder builder(lowering_, 1);
  const Index column = Index::variable(kRow, rows_ * parts_), k = Index::variable(kColumn, depth_);
  return {builder.finish(value(builder, column / parts_, column % parts_, k, -1)), true, layout_};
}

BufferId PackedWeights::unpack(DType dtype, const Shape& shape, const IndexMap& map,
                               const std::vector<NodeId>& nodes) const {
  const int64_t count = element_count(shape), run = count / shape[0] / shape[1];
  const BufferId buffer = lowering_.add_buffer({Buffer::Kind::Temporary, dtype, count * parts_});
  BodyBuilder builder(lowering_, static_cast<int>(16 / size_of(dtype)));
  const Index position = builder.element(kRow, count);
  const IndexMap at = map.at(unflatten(position, shape));
  const ValueId inside = builder.all_of(at.guards);
  for (int64_t part = 0; part < parts_; ++part) {
    builder.store({buffer, (position / run * parts_ + part) * run + position % run},
                  value(builder, at.coords[0], part, at.coords[1], inside));
  }
  Body body = builder.finish();
  PointwiseKernel kernel{count / body.lanes, std::move(body)};
  TemplateChoice choice = choose_pointwise(lowering_.options, kernel);
  lowering_.add_step({std::move(kernel), std::move(choice), "unpack"}, nodes);
  return buffer;
}

}  // namespace ingot
