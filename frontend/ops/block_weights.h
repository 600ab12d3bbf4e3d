// Weights stored as small integers, with a scale for each block.
#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

/// Each element along the axis serves a block of positions in `shape`.
Value repeat_blocks(Value x, const Shape& shape, int axis, int64_t block);

/// The first `count` codes of each row of bytes, lowest bits first. A code may span two bytes.
Value unpack_levels(Value bytes, int64_t bits, int64_t count);
/// The same, with a byte for each if they are constant.
Value unpack_zero_points(Value bytes, int64_t bits, int64_t count);

/// (levels - zero point) * scale, in float32.
Value dequantize_blocks(Value levels, int axis, int64_t block, Value scales,
                        std::optional<Value> zero_points, int usual_zero_point);

}  // namespace ingot::frontend
