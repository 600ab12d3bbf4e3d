// Finds the values of a body that are a multiple of the template's sum, plus a constant.
#pragma once

#include <optional>

#include "ir/program/body.h"

namespace ingot {

/// slope * dot + offset.
struct Line {
  double slope, offset;
};

/// What a score is known to be. An offset of minus infinity swallows anything added to it.
std::optional<Line> line_of(const Body& body, ValueId id);

inline std::optional<Line> result_as_line(const Body& body) { return line_of(body, body.result); }

}  // namespace ingot
