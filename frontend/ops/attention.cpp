// Attention and RotaryEmbedding, in the form that attention fusion recognises.
#include "frontend/ops/attention.h"

#include <cmath>

namespace ingot::frontend {
namespace {

/// Repeats each key or value head for the query heads of its group.
Value share_heads(Value x, int64_t heads) {
  if (x.dim(1) == heads) return x;
  require(x.dim(1) > 0 && heads > 0 && heads % x.dim(1) == 0, heads, " query heads cannot share ",
          x.dim(1), " key and value heads");
  const Shape shape{x.dim(0), heads, x.dim(2), x.dim(3)};
  Coords coords = variables(shape);
  coords[1] = coords[1] / (heads / x.dim(1));
  return x.builder->view(x, shape, {coords, {}});
}

Value heads_of(const Call& call, size_t i, std::string_view count) {
  return call.input(i).rank() == 3 ? split_heads(call.input(i), call.integer(count))
                                   : call.input(i, 4);
}

Value apply_masks(const Call& call, Value scores) {
  const int64_t keys = scores.dim(3);
  if (call.has_input(3)) {
    Value given = call.input(3);
    const bool is_bool = given.dtype() == DType::Bool;
    // From opset 24 a short mask hides the keys beyond it.
    if (call.opset() >= 24 && given.dim(-1) < keys) {
      given = pad_axis(given, -1, 0, keys - given.dim(-1), is_bool ? 0 : kMinusInfinity);
    }
    scores = is_bool ? select(given, scores, kMinusInfinity) : scores + cast(given, scores.dtype());
  }
  if (call.flag("is_causal")) {
    scores = mask_future(scores, call.has_input(4) ? call.input(4).dim(2) : 0, kMinusInfinity);
  }
  if (call.has_input(6)) {
    const Value lengths = along(call.input(6), 0, 4);
    scores =
        select(arange(call.builder(), lengths.dtype(), keys) < lengths, scores, kMinusInfinity);
  }
  return scores;
}

Outputs attention(const Call& call) {
  Builder& builder = call.builder();
  const Value queries = heads_of(call, 0, "q_num_heads");
  Value keys = heads_of(call, 1, "kv_num_heads");
  Value values = heads_of(call, 2, "kv_num_heads");
  if (call.has_input(4)) keys = builder.concat({call.input(4), keys}, 2);
  if (call.has_input(5)) values = builder.concat({call.input(5), values}, 2);

  const Value raw = attention_scores(queries, keys, call.real("scale", 0));
  const Value capped = soft_cap(raw, call.real("softcap", 0));
  const Value masked = apply_masks(call, capped);
  const Value probabilities = builder.softmax(masked, {3});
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

Value attention_scores(Value queries, Value keys, double scale) {
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(queries.dim(3)));
  return widen(matmul(queries, swap_last_axes(share_heads(keys, queries.dim(1))))) * scale;
}

Value soft_cap(Value scores, double cap) { return cap > 0 ? tanh(scores / cap) * cap : scores; }

Value mask_future(Value scores, int64_t offset, double fill) {
  const Shape shape = part(scores.shape(), 2);
  const Coords at = variables(shape);
  const Guard visible{at[1] - at[0], -shape[0], offset + 1};
  return visible.always() ? scores : select(mask(*scores.builder, shape, {visible}), scores, fill);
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

Operators attention_operators() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace ingot::frontend
