// The parts of attention that the standard's operators and ONNX Runtime's share.
#pragma once

#include <limits>

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// From [batch, length, heads * size] to [batch, heads, length, size], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

/// The scaled products of queries and keys, in the compute type. A scale of 0 means the usual one.
Value attention_scores(Value queries, Value keys, double scale);
/// A cap of 0 changes nothing.
Value soft_cap(Value scores, double cap);
/// Query i keeps the keys up to i + offset.
Value mask_future(Value scores, int64_t offset, double fill);
Value weigh_values(Value probabilities, Value values);

/// Rotates pairs among the first elements of the last axis, as many pairs as `cos` has elements on
/// its last axis.
Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved);

}  // namespace ingot::frontend
