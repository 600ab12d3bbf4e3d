// ONNX Runtime's encodings of a token's position.
#include <algorithm>
#include <cmath>

#include "frontend/ops/attention.h"

namespace ingot::frontend {
namespace {

/// Input 0 of a rotary embedding, split into heads.
Value rotary_heads(const Call& call) {
  require(!call.flag("is_packed_batching"), "'is_packed_batching' is not supported");
  require(call.real("scale", 1) == 1, "'scale' is not supported");
  const Value x = call.input(0);
  const int64_t heads = call.integer("num_heads", 0), pairs = call.input(2, 2).dim(1);
  if (x.rank() == 4) return x;
  return split_heads(x, heads > 0 ? heads : x.dim(-1) / std::max<int64_t>(2 * pairs, 1));
}

Outputs rotary_embedding(const Call& call) {
  const Value x = rotary_heads(call);
  Value positions = call.input(1);
  if (positions.rank() < 2) {
    positions = reshape(positions, {1, 1}) + arange(call.builder(), positions.dtype(), x.dim(2));
  }
  const Value y = rotate_at(x, call.input(2, 2), call.input(3, 2), positions,
                            call.integer("rotary_embedding_dim", 0), call.flag("interleaved"));
  return call.input(0).rank() == 4 ? y : merge_heads(y);
}

/// Each pair turns by a token's time, row or column.
Outputs multimodal_rotary_embedding(const Call& call) {
  Builder& builder = call.builder();
  const Value x = rotary_heads(call), ids = call.input(1, 3);
  const Integers sections = call.integers("mrope_section", 3, 0);
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  const int64_t pairs = (width > 0 ? width : x.dim(3)) / 2;
  require(pairs <= x.dim(3) && std::ranges::min(sections) >= 0 &&
              std::ranges::max(sections) <= pairs &&
              sections[0] + sections[1] + sections[2] == pairs,
          "'mrope_section' must add up to ", pairs);
  const bool alternates = call.flag("mrope_layout");
  Integers streams;
  for (int64_t i = 0; i < pairs; ++i) {
    const int64_t by_section = i < sections[0] ? 0 : i < sections[0] + sections[1] ? 1 : 2;
    streams.push_back(!alternates ? by_section : i / 3 < sections[i % 3] ? i % 3 : 0);
  }
  const Value rows =
      builder.move_axis(builder.take(ids, integer_constant(builder, streams), 0), 0, 2);
  const auto angles = [&](size_t i) {
    return unsqueeze(builder.gather(call.input(i, 2), rows.shape(), {0, variables(rows.shape())[2]},
                                    {0}, {rows}),
                     1);
  };
  const Value y = rotate_pairs(x, angles(2), angles(3), call.flag("interleaved"));
  return call.input(0).rank() == 4 ? y : merge_heads(y);
}

Outputs gemma_rotary_embedding(const Call& call) {
  const auto rotated = [&](size_t i) {
    const auto factor = [&](ScalarOp op) {
      return unsqueeze(cast(map(op, call.input(0, 3)), call.input(i).dtype()), 1);
    };
    return call.input(i) * factor(ScalarOp::Cos) + call.input(i + 1) * factor(ScalarOp::Sin);
  };
  return {rotated(1), rotated(3)};
}

/// T5's buckets: one for each short distance, and then ever wider ones.
Outputs relative_position_bias(const Call& call) {
  Builder& builder = call.builder();
  const Value table = call.input(0, 2);
  const Shape shape{call.known_integer(1, "its query length"),
                    call.known_integer(2, "its key length")};
  const bool is_bidirectional = call.flag("is_bidirectional");
  const int64_t buckets = table.dim(0) / (is_bidirectional ? 2 : 1), exact = buckets / 2;
  const int64_t farthest = call.integer("max_distance");
  require(exact > 0 && farthest > exact && std::ranges::min(shape) > 0 &&
              std::ranges::max(shape) < kMaxExtent,
          "its lengths, buckets and 'max_distance' do not fit together");
  Integers chosen;
  for (int64_t ahead = 1 - shape[0]; ahead < shape[1]; ++ahead) {
    int64_t bucket = is_bidirectional ? std::abs(ahead) : std::max<int64_t>(-ahead, 0);
    if (bucket >= exact) {
      const auto octaves = [&](int64_t n) {
        return std::log(static_cast<float>(n) / static_cast<float>(exact));
      };
      const float wide = octaves(bucket) / octaves(farthest) * static_cast<float>(buckets - exact);
      bucket = std::min(exact + static_cast<int64_t>(wide), buckets - 1);
    }
    chosen.push_back(bucket + (is_bidirectional && ahead > 0 ? buckets : 0));
  }
  // The table is declared [buckets, heads], but stored with its heads first.
  const Value by_distance = builder.take(reshape(table, {table.dim(1), table.dim(0)}),
                                         integer_constant(builder, chosen), 1);
  const Shape result = joined({1, table.dim(1)}, shape);
  const Coords at = variables(result);
  return builder.view(by_distance, result, {{at[1], at[3] - at[2] + (shape[0] - 1)}, {}});
}

Outputs gated_relative_position_bias(const Call& call) {
  const Value queries = split_heads(call.input(0, 3) + call.input(1), call.integer("num_heads"));
  const Value both = widen(matmul(queries, call.input(3, 2)) + call.input(4));
  const int64_t half = both.dim(3) / 2;
  const auto gate = [&](int64_t i) {
    return sigmoid(sum(slice(both, 3, i * half, half), {3}, true));
  };
  const Value factor = gate(0) * (gate(1) * widen(call.input(5)) - 1.0) + 2.0;
  return cast(factor * widen(call.input(2)), queries.dtype());
}

}  // namespace

Operators position_operators() {
  return {
      {"com.microsoft.GatedRelativePositionBias", gated_relative_position_bias,
       "No `token_offset`."},
      {"com.microsoft.GemmaRotaryEmbedding", gemma_rotary_embedding},
      {"com.microsoft.MRotaryEmbedding", multimodal_rotary_embedding,
       "No packed batching or `scale`."},
      {"com.microsoft.RelativePositionBias", relative_position_bias},
      {"com.microsoft.RotaryEmbedding", rotary_embedding, "No packed batching or `scale`."},
  };
}

}  // namespace ingot::frontend
