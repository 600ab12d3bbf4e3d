// The parts of attention that the standard's operators and ONNX Runtime's share.
#pragma once

#include <limits>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// From [batch, length, heads * size] to [batch, heads, length, size], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);
/// Repeats each key or value head for the query heads of its group.
Value share_heads(Value x, int64_t heads);

/// The scaled products of queries and keys, in the compute type. A scale of 0 means the usual one.
Value attention_scores(Value queries, Value keys, double scale);
/// A cap of 0 changes nothing.
Value soft_cap(Value scores, double cap);

// Keys and values are operands, because with a decoder's cache their axis 2 grows.

/// Input i split into heads, if it already holds a cache: the model has done the Concat.
std::optional<Operand> grown_heads(const Call& call, size_t i, int64_t heads);
/// Input `past`, if the node has it, and then `fresh` along an axis.
Operand after_past(const Call& call, size_t past, Value fresh, int axis = 2);
/// Input i, a mask or a bias whose last axis is over `keys`.
Value over_keys(const Call& call, size_t i, const Operand& keys);
/// Something with the keys on its last axis, which grows if they do.
Operand like_scores(Value x, const Operand& keys);

/// How many keys a query sees on either side of its own. Unset means all.
struct Band {
  std::optional<int64_t> before, after;
};
inline constexpr Band kCausal{.after = 0};

/// The own key of query i is i + offset. The offset is that for the held size of `keys`.
Value mask_band(const Call& call, Value scores, int64_t offset, const Band& band,
                const Operand& keys);
/// With `zero_hidden_rows`, a query whose scores are all minus infinity gets zeros and not NaN.
Value softmax_over_keys(const Call& call, Value scores, const Operand& keys, bool zero_hidden_rows);
Value weigh_values(const Call& call, Value probabilities, const Operand& values);

/// Rotates pairs among the first elements of the last axis, as many pairs as `cos` has elements on
/// its last axis.
Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved);

/// The same for [batch, heads, length, size], with the rows `positions`, [batch, length], of two
/// tables. A width of 0 means that of the tables.
Value rotate_at(Value x, Value cos, Value sin, Value positions, int64_t width, bool interleaved);

}  // namespace ingot::frontend
