// Attention and RotaryEmbedding, in the form that attention fusion recognises.
#include "frontend/ops/attention.h"

#include <cmath>

namespace ingot::frontend {
namespace {

Value heads_of(const Call& call, size_t i, std::string_view count) {
  if (call.input(i).rank() == 3) return split_heads(call.input(i), call.integer(count));
  call.ignore({count});
  return call.input(i, 4);
}

Band band_of(const Call& call) {
  const auto side = [&](std::string_view name) -> std::optional<int64_t> {
    const int64_t size = call.integer(name, -1);
    require(size >= -1, "'", name, "' must be -1 or more");
    return size < 0 ? std::nullopt : std::optional(std::min(size, kMaxExtent));
  };
  Band band{side("left_window_size"), side("right_window_size")};
  if (call.flag("is_causal")) band.after = 0;
  return band;
}

/// For a cache outside the operator: the queries are the last of each sequence's valid keys.
Value mask_by_lengths(Value scores, Value lengths, Value queries, const Band& band) {
  Builder& builder = *scores.builder;
  require(lengths.dim(0) == scores.dim(0), "'nonpad_kv_seqlen' needs a length for each sequence");
  lengths = along(cast(lengths, DType::I64), 0, 4);
  const Value key = arange(builder, DType::I64, scores.dim(3));
  const Value own = along(arange(builder, DType::I64, scores.dim(2)), 2, 4) + (lengths - queries);
  Value visible = key < lengths;
  if (band.after) visible = visible & (key <= own + static_cast<double>(*band.after));
  if (band.before) visible = visible & (own - static_cast<double>(*band.before) <= key);
  return select(visible, scores, kMinusInfinity);
}

Value apply_masks(const Call& call, Value scores, const Band& band) {
  const int64_t keys = scores.dim(3);
  if (call.has_input(3)) {
    Value given = call.input(3);
    const bool is_bool = given.dtype() == DType::Bool;
    // A short mask hides the keys beyond it. Before opset 24, one of a single key is broadcast.
    if (given.rank() > 0 && given.dim(-1) < keys && (call.opset() >= 24 || given.dim(-1) != 1)) {
      given = pad_axis(given, -1, 0, keys - given.dim(-1), is_bool ? 0 : kMinusInfinity);
    }
    scores = is_bool ? select(given, scores, kMinusInfinity) : scores + cast(given, scores.dtype());
  }
  if (call.has_input(6)) {
    require(!call.has_input(4), "it has both 'nonpad_kv_seqlen' and 'past_key'");
    return mask_by_lengths(scores, call.input(6, 1), rows_of(call, 0, -2), band);
  }
  const Value past = rows_of(call, 4, 2);
  return mask_band(scores, past, past + rows_of(call, 1, -2), band);
}

Outputs attention(const Call& call) {
  const Value queries = heads_of(call, 0, "q_num_heads");
  const Value keys = after_past(call, 4, heads_of(call, 1, "kv_num_heads"));
  const Value values = after_past(call, 5, heads_of(call, 2, "kv_num_heads"));

  call.ignore({"softmax_precision"});  // It is never below float32.
  const Value raw = attention_scores(queries, keys, call.real("scale", 0));
  const Value capped = soft_cap(raw, call.real("softcap", 0));
  const Band band = band_of(call);
  const Value masked = apply_masks(call, capped, band);
  const Value probabilities =
      softmax_over_keys(masked, call.has_input(3) || call.has_input(6) || band.before.has_value());
  const Value y = cast(weigh_values(probabilities, values), queries.dtype());

  const std::vector<Value> stages{raw, capped, masked, probabilities};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "'qk_matmul_output_mode' must be 0 to 3");
  return {call.input(0).rank() == 3 ? merge_heads(y) : y, keys, values,
          cast(stages[stage], queries.dtype())};
}

Outputs rotary_embedding(const Call& call) {
  const Value x = heads_of(call, 0, "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const int64_t pairs = (given > 0 ? given : x.dim(3)) / 2;
  const auto angles = [&](size_t i) {
    const Value table = call.has_input(3)
                            ? call.builder().take(call.input(i, 2), call.input(3, 2), 0)
                            : call.input(i, 3);
    return unsqueeze(slice(table, -1, 0, pairs), 1);
  };
  const Value y = rotate_pairs(x, angles(1), angles(2), call.flag("interleaved"));
  return call.input(0).rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "the shape ", x.shape(),
          " does not divide into ", heads, " heads");
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value share_heads(Value x, int64_t heads) {
  if (x.dim(1) == heads) return x;
  require(x.dim(1) > 0 && heads > 0 && heads % x.dim(1) == 0, heads, " query heads cannot share ",
          x.dim(1), " key and value heads");
  const Shape shape{x.dim(0), heads, x.dim(2), x.dim(3)};
  Coords coords = variables(shape);
  coords[1] = coords[1] / (heads / x.dim(1));
  return x.builder->view(x, shape, {coords, {}});
}

Value attention_scores(Value queries, Value keys, double scale) {
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(queries.dim(3)));
  return widen(matmul(queries, swap_last_axes(share_heads(keys, queries.dim(1))))) * scale;
}

Value soft_cap(Value scores, double cap) { return cap > 0 ? tanh(scores / cap) * cap : scores; }

Value after_past(const Call& call, size_t past, Value fresh) {
  return call.has_input(past) ? call.builder().concat({call.input(past), fresh}, 2) : fresh;
}

Value rows_of(const Call& call, size_t i, int64_t axis) {
  return call.has_input(i) ? true_size(call, i, axis) : Extent{0}.size(call.builder());
}

Value mask_band(Value scores, Value offset, Value keys, const Band& band) {
  Builder& builder = *scores.builder;
  const Shape shape = part(scores.shape(), 2);
  const Coords at = variables(shape);
  if (const std::optional<int64_t> fixed = constant_integer(integer_scalar(offset))) {
    const Guard visible{at[1] - at[0], band.before ? *fixed - *band.before : -shape[0],
                        band.after ? *fixed + *band.after + 1 : shape[1]};
    return visible.always() ? scores
                            : select(mask(builder, shape, {visible}), scores, kMinusInfinity);
  }
  const Value distance = builder.iota(DType::I64, shape, at[1] - at[0]);
  if (band.after) {
    const Value last = integer_scalar(offset + static_cast<double>(*band.after));
    if (!is_proved(keys - 1.0 <= last)) scores = select(distance <= last, scores, kMinusInfinity);
  }
  if (band.before) {
    const Value first = integer_scalar(offset - static_cast<double>(*band.before));
    if (!is_proved(first <= static_cast<double>(1 - shape[0])))
      scores = select(first <= distance, scores, kMinusInfinity);
  }
  return scores;
}

Value softmax_over_keys(Value scores, bool zero_hidden_rows) {
  Builder& builder = *scores.builder;
  const Value weights = builder.softmax(scores, {3});
  if (!zero_hidden_rows) return weights;
  // Testing the weights for NaN would also hide one that came from the inputs.
  const Value peak = builder.reduce(ScalarOp::Max, scores, {3}, true);
  return select(equal(peak, kMinusInfinity), like(weights, 0), weights);
}

Value weigh_values(Value probabilities, Value values) {
  return matmul(cast(probabilities, values.dtype()), share_heads(values, probabilities.dim(1)));
}

Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved) {
  Builder& builder = *x.builder;
  const int64_t pairs = cos.dim(-1), rest = x.dim(-1) - 2 * pairs;
  require(rest >= 0, "the rotation is wider than a head");
  // Each element meets its partner through a View, so the whole rotation is one pointwise chain.
  const int pair_axis = interleaved ? -1 : -2;
  const Shape outer = part(x.shape(), 0, x.rank() - 1);
  const Value paired = reshape(slice(x, -1, 0, 2 * pairs),
                               joined(outer, interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Value signs = builder.constant(
      Tensor::of_doubles(x.dtype(), interleaved ? Shape{2} : Shape{2, 1}, {-1, 1}));
  const auto flat = [&](Value part) {
    return reshape(builder.broadcast(part, paired.shape()), joined(outer, {2 * pairs}));
  };
  const auto spread = [&](Value table) {
    return flat(unsqueeze(cast(table, x.dtype()), pair_axis));
  };
  const Value rotated =
      flat(paired) * spread(cos) + flat(flip(paired, pair_axis)) * flat(signs) * spread(sin);
  return rest == 0 ? rotated : builder.concat({rotated, slice(x, -1, 2 * pairs, rest)}, -1);
}

Value rotate_at(Value x, Value cos, Value sin, Value positions, int64_t width, bool interleaved) {
  const auto angles = [&](Value table) {
    const Value rows = x.builder->take(table, positions, 0);
    return unsqueeze(width > 0 ? slice(rows, -1, 0, width / 2) : rows, 1);
  };
  return rotate_pairs(x, angles(cos), angles(sin), interleaved);
}

Operators attention_operators() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace ingot::frontend
