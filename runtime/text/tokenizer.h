// Text to token ids, and back.
#pragma once

#include <string>
#include <vector>

#include "runtime/text/tables.h"

namespace ingot::rt {

constexpr size_t MostTextBytes = 64 << 20;

/// With the post-processor's tokens around them. Fails on invalid UTF-8, naming `source`.
std::vector<int64_t> encode_text(TextBlock block, std::string_view text, const char* source);

/// Decodes tokens as they come. It skips special ones, and ids that have no token.
class TextDecoder {
 public:
  explicit TextDecoder(TextBlock block) : block_(block), to_strip_(block->strip_count) {}

  /// The whole characters that no later token can change.
  std::string add(int64_t id);
  /// What was held back. Bytes that make no character become U+FFFD.
  std::string flush();

 private:
  std::string release(bool all);
  std::string stripped(std::string text);

  TextBlock block_;
  std::string held_;
  uint32_t to_strip_;
  bool at_start_ = true;
};

std::string decode_tokens(TextBlock block, const std::vector<int64_t>& ids);

}  // namespace ingot::rt
