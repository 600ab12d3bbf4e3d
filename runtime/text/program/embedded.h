// The program's own tokenizer.
#pragma once

#include "runtime/text/tokenizer.h"

extern "C" const char ingot_tokenizer[];

namespace ingot::rt {

inline TextBlock own_tokenizer() { return TextBlock(ingot_tokenizer); }

}  // namespace ingot::rt
