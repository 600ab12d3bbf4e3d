// Runs a compiled regular expression over a text.
#pragma once

#include <vector>

#include "runtime/text/tables.h"

namespace ingot::rt {

struct TextSpan {
  size_t start, end;
};

/// The successive leftmost matches, as a backtracking engine finds them, in linear time. The
/// expression never matches an empty text.
std::vector<TextSpan> find_matches(TextBlock block, Table<RegexInstruction> regex,
                                   std::string_view text);

}  // namespace ingot::rt
