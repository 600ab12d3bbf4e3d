// ONNX Runtime's attention operators.
#include "frontend/growth/growth.h"
#include "frontend/ops/attention.h"

namespace ingot::frontend {
namespace {

void refuse_inputs(const Call& call, std::initializer_list<std::pair<size_t, const char*>> inputs) {
  for (const auto& [i, name] : inputs) require(!call.has_input(i), "'", name, "' is not supported");
}

void refuse_flags(const Call& call, std::initializer_list<const char*> names) {
  for (const char* name : names) require(!call.flag(name), "'", name, "' is not supported");
}

/// Which keys a padding mask keeps: it gives lengths, ends then starts, or a flag for each key.
Value kept_keys(Value mask, int64_t batch, int64_t keys) {
  if (mask.rank() == 2) return unsqueeze(unsqueeze(mask > 0.0, 1), 1);
  if (mask.rank() == 3) return unsqueeze(mask > 0.0, 1);
  require(mask.rank() == 1 && (mask.dim(0) == batch || mask.dim(0) == 2 * batch),
          "a mask of the shape ", mask.shape(), " is not supported");
  const Value key = arange(*mask.builder, mask.dtype(), keys);
  const Value before_end = key < along(slice(mask, 0, 0, batch), 0, 4);
  if (mask.dim(0) == batch) return before_end;
  return before_end & (along(slice(mask, 0, batch, batch), 0, 4) <= key);
}

/// The queries, keys and values are split into heads; `mask` and `bias` number optional inputs.
Value attend(const Call& call, Value queries, const Operand& keys, const Operand& values,
             size_t mask, size_t bias) {
  require(is_growing(keys) == is_growing(values), "only one of its keys and values grows");
  const int64_t count = held(keys).dim(2);
  Value scores = attention_scores(queries, held(keys), call.real("scale", 0));
  if (call.has_input(bias)) scores = scores + widen(over_keys(call, bias, keys));
  call.ignore({"mask_filter_value"});
  if (call.has_input(mask)) {
    const bool gives_lengths = held(call.operand(mask)).rank() == 1;
    const Value kept = kept_keys(gives_lengths ? call.input(mask) : over_keys(call, mask, keys),
                                 queries.dim(0), count);
    scores = scores + select(kept, like(scores, 0), call.real("mask_filter_value", -10000));
  }
  if (call.flag("unidirectional")) scores = mask_future(call, scores, count - queries.dim(2), keys);
  return merge_heads(weigh_values(call, softmax_over_keys(call, scores, keys), values));
}

/// Keys or values from a past that stacks them, and then `fresh`.
Operand after_stacked_past(const Call& call, int64_t which, Value fresh) {
  if (!call.has_input(4)) return fresh;
  const Operand& past = call.operand(4);
  if (past.growing_axes != std::vector{3})
    return call.builder().concat({pick(past.tensor(), 0, which), fresh}, 2);
  return growth_of(call)->join(growing(pick(past.value, 0, which), {2}), fresh, 2);
}

Outputs attention(const Call& call) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  call.ignore({"rotary_embedding_dim"});
  Value projected = matmul(call.input(0, 3), call.input(1, 2));
  if (call.has_input(2)) projected = projected + call.input(2);
  const std::vector<Value> parts =
      split_axis(projected, 2, call.integers("qkv_hidden_sizes", 3, projected.dim(2) / 3));
  const int64_t heads = call.integer("num_heads");
  const Operand keys = after_stacked_past(call, 0, split_heads(parts[1], heads));
  const Operand values = after_stacked_past(call, 1, split_heads(parts[2], heads));
  const Value y = attend(call, split_heads(parts[0], heads), keys, values, 3, 5);
  if (!call.wants_output(1)) return y;
  const Value present = stack({held(keys), held(values)}, 0);
  return {y, is_growing(keys) ? growing(present, {3}) : Operand(present)};
}

Outputs multi_head_attention(const Call& call) {
  refuse_inputs(call, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  const int64_t heads = call.integer("num_heads");
  std::vector<Operand> parts;
  for (int64_t i = 0; i < 3; ++i) {
    if (const std::optional<Operand> all = grown_heads(call, i, heads);
        all && i > 0 && !call.has_input(3) && !call.has_input(5 + i)) {
      parts.push_back(*all);
      continue;
    }
    // Packed inputs are [batch, length, heads, 2 or 3, size].
    const int64_t packed = call.input(0).rank() == 5           ? 0
                           : held(call.operand(1)).rank() == 5 ? 1
                                                               : 3;
    Value x = i >= packed ? transpose(pick(call.input(packed), 3, i - packed), {0, 2, 1, 3})
                          : call.input(i);
    const bool is_projected = i < packed && x.rank() == 4;
    if (x.rank() != 4) x = split_heads(x, heads);
    if (call.has_input(3) && !is_projected) {
      const int64_t start = i == 0 ? 0 : i * heads * parts[0].value.dim(3);
      x = x + reshape(slice(call.input(3), 0, start, heads * x.dim(3)), {heads, 1, x.dim(3)});
    }
    parts.push_back(i > 0 ? after_past(call, 5 + i, x) : Operand(x));
  }
  return {attend(call, parts[0].value, parts[1], parts[2], 4, 5), parts[1], parts[2]};
}

/// `positions` is [batch, length]. A width of 0 means that of the tables.
Value rotate(Value x, Value cos, Value sin, Value positions, int64_t width, bool interleaved) {
  const auto angles = [&](Value table) {
    const Value rows = x.builder->take(table, positions, 0);
    return unsqueeze(width > 0 ? slice(rows, -1, 0, width / 2) : rows, 1);
  };
  return rotate_pairs(x, angles(cos), angles(sin), interleaved);
}

Outputs rotary_embedding(const Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  require(call.real("scale", 1) == 1, "'scale' is not supported");
  const Value cos = call.input(2, 2);
  Value x = call.input(0);
  const int64_t heads = call.integer("num_heads", 0);
  if (x.rank() != 4) {
    x = split_heads(x, heads > 0 ? heads : x.dim(-1) / std::max<int64_t>(2 * cos.dim(1), 1));
  }
  Value positions = call.input(1);
  if (positions.rank() < 2) {
    positions = reshape(positions, {1, 1}) + arange(call.builder(), positions.dtype(), x.dim(2));
  }
  const Value y = rotate(x, cos, call.input(3, 2), positions,
                         call.integer("rotary_embedding_dim", 0), call.flag("interleaved"));
  return call.input(0).rank() == 4 ? y : merge_heads(y);
}

/// Queries, keys and values, split into heads.
std::vector<Value> grouped_heads(const Call& call) {
  const int64_t heads = call.integer("num_heads"), shared = call.integer("kv_num_heads");
  if (!call.has_input(1)) {
    return split_axis(split_heads(call.input(0), heads + 2 * shared), 1, {heads, shared, shared});
  }
  return {split_heads(call.input(0), heads), split_heads(call.input(1), shared),
          split_heads(call.input(2), shared)};
}

/// The cache's first `filled` rows, then the fresh rows, then zeros up to `capacity`.
Value append_to_cache(const Call& call, size_t input, Value fresh, Value filled, int64_t capacity) {
  if (!call.has_input(input) || call.input(input).dim(2) == 0) {
    return pad_axis(fresh, 2, 0, capacity - fresh.dim(2), 0);
  }
  Builder& builder = call.builder();
  const Value past = call.input(input, 4);
  const Value row = along(arange(builder, DType::I32, capacity), 2, 4) - filled;
  const Shape shape{fresh.dim(0), fresh.dim(1), capacity, fresh.dim(3)};
  const auto length = static_cast<double>(fresh.dim(2));
  const Value moved = take_along(fresh, builder.broadcast(clamp(row, 0, length - 1), shape), 2);
  return select(row < 0.0, pad_axis(past, 2, 0, capacity - past.dim(2), 0),
                select(row < length, moved, 0.0));
}

/// How many keys there are, at most if the cache grows.
int64_t total_length(const Call& call, int64_t length) {
  if (!call.has_input(3) || !is_growing(call.operand(3)))
    return call.known_integer(6, "its total sequence length");
  Growth& growth = *growth_of(call);
  const Affine total = growth.size(call.operand(3), 2) + Affine{length, 0};
  require(growth.affine(call.input(6), "its total sequence length") == std::vector{total} &&
              growth.affine(call.input(5), "its 'seqlens_k'") == std::vector{total - Affine{1, 0}},
          "its sequence lengths are not those of its past and its queries together");
  return growth.greatest(total);
}

Outputs group_query_attention(const Call& call) {
  Builder& builder = call.builder();
  refuse_inputs(call, {{11, "head_sink"}, {12, "k_scale"}, {13, "v_scale"}, {14, "q_norm_weight"}});
  require(call.integer("smooth_softmax", 0) != 1, "'smooth_softmax' is not supported");
  std::vector<Value> parts = grouped_heads(call);
  const int64_t length = parts[0].dim(2), total = total_length(call, length);
  require(total >= length, "its total sequence length is less than the length of the queries");
  const bool cache_grows = call.has_input(3) && is_growing(call.operand(3));
  const int64_t capacity = std::max(total, call.has_input(3) ? held(call.operand(3)).dim(2) : 0);

  // Input 5 holds the position of each sequence's last key. A first prompt is padded on the right.
  const Value last = along(call.input(5), 0, 4);
  const Value filled = total == length ? builder.full(last.shape(), Scalar::of(DType::I32, 0))
                                       : last - static_cast<double>(length - 1);
  const Value position = filled + along(arange(builder, DType::I32, length), 2, 4);
  call.ignore({"rotary_interleaved"});
  call.ignore_inputs({7, 8, 9});
  if (call.flag("do_rotary")) {
    const Value ids =
        call.has_input(9) ? call.input(9, 2) : reshape(position, {last.dim(0), length});
    for (const int i : {0, 1}) {
      parts[i] = rotate(parts[i], call.input(7, 2), call.input(8, 2), ids, 0,
                        call.flag("rotary_interleaved"));
    }
  }
  const auto extended = [&](size_t past, Value fresh) -> Operand {
    if (!cache_grows) return append_to_cache(call, past, fresh, filled, capacity);
    Operand all = after_past(call, past, fresh);
    require(is_growing(all), "only one of its keys and values grows");
    return all;
  };
  const auto used = [&](const Operand& all) {
    return cache_grows ? all : Operand(slice(all.value, 2, 0, total));
  };
  const Operand keys = extended(3, parts[1]), values = extended(4, parts[2]);

  Value scores = attention_scores(parts[0], used(keys).value, call.real("scale", 0));
  scores = soft_cap(scores, call.real("softcap", 0));
  if (call.has_input(10)) scores = scores + widen(slice(over_keys(call, 10, keys), -1, 0, total));
  const Value key = arange(builder, DType::I32, total);
  Value visible = (key <= position) & (key <= last);
  if (const int64_t window = call.integer("local_window_size", -1); window > 0) {
    visible = visible & (min(position, last) - key < static_cast<double>(window));
  }
  const Value probabilities =
      softmax_over_keys(call, select(visible, scores, kMinusInfinity), keys);
  return {merge_heads(weigh_values(call, probabilities, used(values))), keys, values};
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", attention, "No `do_rotary`, shared past buffer or 4-D mask."},
      {"com.microsoft.GroupQueryAttention", group_query_attention,
       "The total length must be known when compiling, except with `--max-length`. No `head_sink`, "
       "`smooth_softmax` or "
       "quantised cache."},
      {"com.microsoft.MultiHeadAttention", multi_head_attention,
       "No shared past buffer or `cache_indirection`."},
      {"com.microsoft.RotaryEmbedding", rotary_embedding, "No packed batching."},
  };
}

}  // namespace ingot::frontend
