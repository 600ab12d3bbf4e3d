// Compiles a tokenizer's regular expressions for runtime/text/matches.h.
#pragma once

#include "frontend/text/block_writer.h"

namespace ingot {

/// `pattern` is in Oniguruma's syntax, as in tokenizer.json. Throws InputError, naming the
/// construct, for what cannot be matched in linear time or means something else to PCRE2.
rt::Table<rt::RegexInstruction> compile_regex(BlockWriter& block, std::string_view pattern);

/// An expression that matches just this text.
std::string literal_pattern(std::string_view text);

}  // namespace ingot
