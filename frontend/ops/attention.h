// The parts of attention that the standard's operators and ONNX Runtime's share.
#pragma once

#include <limits>

#include "frontend/sizes/sized.h"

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

// Sizes may vary here, and the default size rule then masks the padding. A function needs a true
// size only where it counts from the end of an axis.

/// Input `past`, if the node has it, and then `fresh` along axis 2.
Value after_past(const Call& call, size_t past, Value fresh);
/// The true size of an axis of input i, or 0 without that input.
Value rows_of(const Call& call, size_t i, int64_t axis);

/// How many keys a query sees on either side of its own. Unset means all.
struct Band {
  std::optional<int64_t> before, after;
};
inline constexpr Band kCausal{.after = 0};

/// The own key of query i is i + offset. That and the number of `keys` are int64 scalars.
Value mask_band(Value scores, Value offset, Value keys, const Band& band);
/// With `zero_hidden_rows`, a query whose scores are all minus infinity gets zeros and not NaN.
Value softmax_over_keys(Value scores, bool zero_hidden_rows);
Value weigh_values(Value probabilities, Value values);

/// Rotates pairs among the first elements of the last axis, as many pairs as `cos` has elements on
/// its last axis.
Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved);

/// The same for [batch, heads, length, size], with the rows `positions`, [batch, length], of two
/// tables. A width of 0 means that of the tables.
Value rotate_at(Value x, Value cos, Value sin, Value positions, int64_t width, bool interleaved);

}  // namespace ingot::frontend
