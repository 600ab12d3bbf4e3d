// Runs a tokenizer's chat template.
#pragma once

#include "runtime/text/tables.h"
#include "runtime/text/value.h"

namespace ingot::rt {

inline bool has_chat_template(TextBlock block) { return block->chat.statements.offset != 0; }

/// Whether it has this word as a whole text, a name or an attribute.
bool template_mentions(TextBlock block, std::string_view word);

/// In bytes read or written. A step, or an item of a list, counts as Value::ItemWeight.
constexpr size_t TemplateBudget = size_t{1} << 30;

/// `variables` is a dict, whose members outrank the special tokens. Throws Failure with the
/// template's own message, or with the line that failed.
std::string render_template(TextBlock block, const Value& variables,
                            size_t budget = TemplateBudget);

}  // namespace ingot::rt
