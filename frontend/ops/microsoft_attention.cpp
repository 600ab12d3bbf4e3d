// ONNX Runtime's multi-head attention.
#include <cmath>

#include "frontend/ops/attention.h"

namespace ingot::frontend {
namespace {

/// Keys and values, split into heads, with the past before the fresh rows.
struct Memory {
  Value keys, values;
  Value queries, past, fresh;  ///< Their true numbers.
  /// Set if the past is a buffer of a fixed capacity: how many of its rows were in use.
  std::optional<Value> past_length = {};

  int64_t count() const { return keys.dim(2); }
};

/// Input i, a mask or a bias. With a buffer it covers only the keys in use.
Value over_memory(const Call& call, size_t i, const Memory& memory) {
  const Value x = call.input(i);
  return memory.past_length ? pad_axis(x, -1, 0, memory.count() - x.dim(-1), 0) : x;
}

/// Which keys a padding mask keeps: it gives lengths, ends then starts, or a flag for each key.
Value kept_keys(const Call& call, size_t i, Value queries, const Memory& memory) {
  const int64_t batch = queries.dim(0), length = queries.dim(2), keys = memory.count();
  const int rank = call.input(i).rank();
  if (rank == 2) return unsqueeze(unsqueeze(over_memory(call, i, memory) > 0.0, 1), 1);
  if (rank == 3) return unsqueeze(over_memory(call, i, memory) > 0.0, 1);
  const Value mask = call.input(i);
  if (rank == 4 && !memory.past_length && constant_integer(memory.past + memory.fresh) &&
      constant_integer(memory.queries)) {
    return slice(slice(mask, 2, keys - length, length), 3, 0, keys) > 0.0;
  }
  const int64_t count = mask.node().count();
  require(rank == 1 && (count == batch || count == 2 * batch || count == 3 * batch + 2),
          "a mask of the shape ", mask.shape(), " is not supported");
  const Value key = arange(call.builder(), mask.dtype(), keys);
  const Value before_end = key < along(slice(mask, 0, 0, batch), 0, 4);
  if (count != 2 * batch) return before_end;
  return before_end & (along(slice(mask, 0, batch, batch), 0, 4) <= key);
}

Value mask_unidirectional(const Call& call, Value scores, const Memory& memory) {
  Builder& builder = call.builder();
  const int64_t length = scores.dim(2), keys = memory.count();
  if (!memory.past_length && is_proved(equal(memory.fresh, memory.queries)))
    return mask_band(scores, memory.past, memory.past + memory.fresh, kCausal);
  // As in ONNX Runtime, the queries then start at the first fresh key, and the last one sees all.
  const Value query = along(arange(builder, DType::I64, length), 2, 4);
  const Value past = memory.past_length.value_or(memory.past);
  const Value is_last = equal(query, memory.queries - 1.0);
  return select((arange(builder, DType::I64, keys) <= query + past) | is_last, scores,
                kMinusInfinity);
}

struct Attended {
  Value y, scores;
};

/// The queries are split into heads; `mask` and `bias` number optional inputs.
Attended attend(const Call& call, Value queries, const Memory& memory, size_t mask, size_t bias) {
  const double lowered = call.real("mask_filter_value", -10000);
  Value scores = attention_scores(queries, memory.keys, call.real("scale", 0));
  if (call.has_input(bias)) scores = scores + widen(over_memory(call, bias, memory));
  if (call.has_input(mask))
    scores = scores + select(kept_keys(call, mask, queries, memory), like(scores, 0), lowered);
  if (call.flag("unidirectional")) scores = mask_unidirectional(call, scores, memory);
  Value values = memory.values;
  if (memory.past_length) {
    const Value is_used =
        arange(call.builder(), DType::I64, memory.count()) < *memory.past_length + memory.fresh;
    scores = select(is_used, scores, kMinusInfinity);
    values = select(along(is_used, 2, 4), values, 0.0);
  }
  const bool may_hide_rows = call.has_input(bias) || (call.has_input(mask) && std::isinf(lowered));
  const Value weights = softmax_over_keys(scores, may_hide_rows);
  return {merge_heads(weigh_values(weights, values)), scores};
}

Value past_length(const Call& call, size_t i) {
  return reshape(cast(call.input(i), DType::I64), {});
}

/// The buffer with the fresh rows from row `start` on.
Value written_into(Value buffer, Value fresh, Value start) {
  Builder& builder = *buffer.builder;
  require(buffer.rank() == 4, "its past must have 4 dimensions");
  const Value zero = builder.check(start >= 0.0, "has a negative 'past_sequence_length'");
  const Value rows = along(arange(builder, DType::I64, fresh.dim(2)), 2, 4) + (start + zero);
  return builder.scatter(buffer, fresh, variables(fresh.shape()), {2}, {rows}, ScalarOp::Select);
}

/// GPT-NeoX's rotation, whose base is 10,000.
Value rotate_from(Value x, Value first_position, int64_t width) {
  Builder& builder = *x.builder;
  const int64_t pairs = (width > 0 ? width : x.dim(3)) / 2;
  const Value frequencies =
      exp(arange(builder, DType::F32, pairs) * (-std::log(10000) / static_cast<double>(pairs)));
  const Value positions = cast(arange(builder, DType::I64, x.dim(2)) + first_position, DType::F32);
  const Value angles = unsqueeze(positions, 1) * frequencies;
  return rotate_pairs(x, map(ScalarOp::Cos, angles), map(ScalarOp::Sin, angles), false);
}

Outputs attention(const Call& call) {
  Value projected = matmul(call.input(0, 3), call.input(1, 2));
  if (call.has_input(2)) projected = projected + call.input(2);
  std::vector<Value> parts =
      split_axis(projected, 2, call.integers("qkv_hidden_sizes", 3, projected.dim(2) / 3));
  for (Value& x : parts) x = split_heads(x, call.integer("num_heads"));
  const Value length = rows_of(call, 0, 1);
  Memory memory{.queries = length, .past = rows_of(call, 4, 3), .fresh = length};
  if (call.flag("past_present_share_buffer") && call.has_input(4))
    memory.past_length = past_length(call, 6);
  call.ignore_inputs({6});
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  if (call.flag("do_rotary")) {
    const Value first = memory.past_length.value_or(memory.past);
    for (const int i : {0, 1}) parts[i] = rotate_from(parts[i], first, width);
  }
  const auto extended = [&](int64_t which) {
    if (!call.has_input(4)) return parts[1 + which];
    const Value past = pick(call.input(4, 5), 0, which);
    return memory.past_length ? written_into(past, parts[1 + which], *memory.past_length)
                              : call.builder().concat({past, parts[1 + which]}, 2);
  };
  memory.keys = extended(0);
  memory.values = extended(1);
  const Value y = attend(call, parts[0], memory, 3, 5).y;
  if (!call.wants_output(1)) return y;
  return {y, stack({memory.keys, memory.values}, 0)};
}

/// The queries, keys or values of MultiHeadAttention, split into heads and with their bias.
Value fresh_heads(const Call& call, int64_t i, int64_t query_size) {
  const int64_t heads = call.integer("num_heads");
  // Packed inputs are [batch, length, heads, 2 or 3, size].
  const int64_t packed = call.input(0).rank() == 5 ? 0 : call.input(1).rank() == 5 ? 1 : 3;
  Value x = i >= packed ? transpose(pick(call.input(packed), 3, i - packed), {0, 2, 1, 3})
                        : call.input(i);
  const bool is_projected = i < packed && x.rank() == 4;
  if (x.rank() != 4) x = split_heads(x, heads);
  if (!call.has_input(3) || is_projected) return x;
  const Value bias = slice(call.input(3), 0, i * heads * query_size, heads * x.dim(3));
  return x + reshape(bias, {heads, 1, x.dim(3)});
}

/// In a beam search, each past row is that of the beam which input 9 names for it.
Value follow_beams(const Call& call, Value cache, Value past_length) {
  Builder& builder = call.builder();
  const Value table = cast(call.input(9, 3), DType::I64);
  const int64_t beams = table.dim(1), rows = cache.dim(2);
  require(table.dim(0) * beams == cache.dim(0) && table.dim(2) == rows,
          "'cache_indirection' does not fit the past");
  const Value own = along(arange(builder, DType::I64, cache.dim(0)), 0, 4);
  const Value first = own / static_cast<double>(beams) * static_cast<double>(beams);
  const Value is_past = along(arange(builder, DType::I64, rows), 2, 4) < past_length;
  const Value source = select(is_past, first + reshape(table, {cache.dim(0), 1, rows, 1}), own);
  return take_along(cache, builder.broadcast(source, cache.shape()), 0);
}

Outputs multi_head_attention(const Call& call) {
  const Value queries = fresh_heads(call, 0, 0);
  const size_t keys_input = call.input(0).rank() == 5 ? 0 : 1;
  Memory memory{.queries = rows_of(call, 0, 1),
                .past = rows_of(call, 6, 2),
                .fresh = rows_of(call, keys_input, call.input(keys_input).rank() == 4 ? 2 : 1)};
  if (call.has_input(6) && call.has_input(8)) memory.past_length = past_length(call, 8);
  const auto extended = [&](int64_t i) {
    const Value fresh = fresh_heads(call, i, queries.dim(3));
    if (memory.past_length) return written_into(call.input(5 + i), fresh, *memory.past_length);
    return after_past(call, 5 + i, fresh);
  };
  const Value keys = memory.keys = extended(1), values = memory.values = extended(2);
  if (!call.has_input(6)) call.ignore_inputs({8, 9});  // They describe the past.
  if (memory.past_length && call.has_input(9)) {
    memory.keys = follow_beams(call, keys, *memory.past_length);
    memory.values = follow_beams(call, values, *memory.past_length);
  }
  const auto [y, scores] = attend(call, queries, memory, 4, 5);
  if (!call.wants_output(3)) return {y, keys, values};
  require(!memory.past_length, "'qk' is not supported with a shared buffer");
  const Value finite = max(scores, std::numeric_limits<float>::lowest());
  return {y, keys, values, cast(finite, queries.dtype())};
}

/// MultiHeadAttention for one query, with its inputs in another order.
Outputs decoder_attention(const Call& call) {
  require(call.flag("past_present_share_buffer") || !call.has_input(5),
          "a past needs 'past_present_share_buffer'");
  call.ignore({"output_qk"});  // The outputs that the node names say the same.
  call.ignore_inputs({8});     // 'cache_indirection' has the number of beams.
  std::vector<Operand> operands;
  for (const size_t i : {0, 1, 2, 10, 3, 4, 5, 6, 7, 9})
    operands.push_back(call.has_input(i) ? call.operand(i) : Operand());
  return multi_head_attention(call.renumbered(std::move(operands)));
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", attention},
      {"com.microsoft.DecoderMaskedMultiHeadAttention", decoder_attention, "No `qk` with a past."},
      {"com.microsoft.MultiHeadAttention", multi_head_attention, "No `qk` with a shared buffer."},
  };
}

}  // namespace ingot::frontend
