// Finds the values of a body that are a multiple of the template's sum, plus a constant or a mask.
#pragma once

#include <optional>

#include "ir/program/body.h"

namespace ingot {

/// Exporters write "hidden" as the lowest finite value. float16's is the least extreme.
inline constexpr double kLowestHalf = -65504;

/// slope * dot + offset.
struct Line {
  double slope, offset;
};

/// What a score is known to be. An offset of minus infinity swallows anything added to it.
std::optional<Line> line_of(const Body& body, ValueId id);

inline std::optional<Line> result_as_line(const Body& body) { return line_of(body, body.result); }

/// How a value follows the dot product.
struct Slope {
  double factor = 0;             ///< Zero if it does not, and NaN if it is no multiple plus a term.
  bool may_be_replaced = false;  ///< By a finite value that hides its key.
  bool is_selected = false;      ///< A hidden key's dot product is dropped, even if it is NaN.
};

Slope slope_of(const Body& score);

}  // namespace ingot
