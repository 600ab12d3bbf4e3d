// Cuts one word into tokens: by BPE, WordPiece or Unigram.
#pragma once

#include <vector>

#include "runtime/text/tables.h"

namespace ingot::rt {

/// Narrows a sorted table to the entries that start with the bytes that it has been given.
class PrefixSearch {
 public:
  PrefixSearch(TextBlock block, Table<Word> words) : block_(block), left_(block[words]) {}

  /// These return whether any entry is left.
  bool add(char byte);
  bool add(std::string_view bytes);
  /// The id of the entry that has just those bytes, or -1.
  int32_t id() const { return !left_.empty() && left_[0].text.count == depth_ ? left_[0].id : -1; }

  struct Found {
    int32_t id = -1;
    size_t length = 0;
  };
  /// The entry that goes on with as much of `text` as any does.
  Found longest(std::string_view text) const;

 private:
  TextBlock block_;
  std::span<const Word> left_;
  size_t depth_ = 0;
};

void encode_word(TextBlock block, std::string_view word, std::vector<int64_t>& ids);

}  // namespace ingot::rt
