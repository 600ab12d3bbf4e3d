// What normalisers, pre-tokenisers and decoders do to a text.
#pragma once

#include <string>
#include <vector>

#include "runtime/text/matches.h"

namespace ingot::rt {

struct TextPiece {
  std::string text;
  bool at_start = false;  ///< Whether it begins with the whole text's first character.
};

/// Applies steps to the pieces of one text, and fails if they make it grow beyond reason.
class StepRunner {
 public:
  StepRunner(TextBlock block, size_t text_bytes);

  /// For steps without a Split.
  void rewrite(Table<TextStep> steps, TextPiece& piece);
  void rewrite(const TextStep& step, TextPiece& piece);
  /// The parts that a Split leaves. None is empty.
  std::vector<TextSpan> split(const TextStep& step, std::string_view text) const;

 private:
  void check_room(size_t bytes) const;
  std::string mapped(const TextStep& step, TextPiece& piece) const;
  std::string replaced(const TextStep& step, TextPiece& piece) const;
  std::string precompiled(const TextStep& step, TextPiece& piece) const;

  TextBlock block_;
  size_t room_;  ///< How many more bytes the steps may add.
};

}  // namespace ingot::rt
