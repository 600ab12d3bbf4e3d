// Each part of tokenizer.json, compiled into its tables.
#pragma once

#include <unordered_map>

#include "frontend/text/block_writer.h"
#include "frontend/text/fields.h"

namespace ingot {

constexpr int32_t MostTokenId = (1 << 22) - 1;
/// Time is linear in the text, times the longest token at worst.
constexpr size_t LongestToken = 4096;

using Vocabulary = std::unordered_map<std::string, rt::Word>;

rt::Table<rt::TextStep> compile_normalizer(BlockWriter& block, const Field& normalizer);
rt::Table<rt::TextStep> compile_pre_tokenizer(BlockWriter& block, const Field& pre_tokenizer);
void compile_decoder(BlockWriter& block, const Field& decoder, rt::TextTables& tables);

/// Also gives each id's text in `spellings`.
Vocabulary compile_model(BlockWriter& block, Field model, rt::TextTables& tables,
                         std::vector<rt::Table<char>>& spellings);
rt::Table<rt::Word> add_sorted(BlockWriter& block, const Vocabulary& words);

/// The members of a Sequence, at any depth, whose list is `key`; or the part itself; or none.
std::vector<Field> flattened(Field part, const char* key);

}  // namespace ingot
