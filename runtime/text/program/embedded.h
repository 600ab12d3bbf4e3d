// The program's own tokenizer.
#pragma once

#include "runtime/text/tokenizer.h"
#include "runtime/text/word_cache.h"

extern "C" const char ingot_tokenizer[];

namespace ingot::rt {

inline TextBlock own_tokenizer() {
  static constinit WordCache cache;
  return TextBlock(ingot_tokenizer, &cache);
}

}  // namespace ingot::rt
