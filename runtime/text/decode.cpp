#include <charconv>
#include <utility>

#include "runtime/text/characters.h"
#include "runtime/text/steps.h"
#include "runtime/text/tokenizer.h"

namespace ingot::rt {
namespace {

/// A token that has other characters stands for itself.
std::string byte_level_bytes(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const int byte = byte_level_byte(next_character(token, at));
    if (byte < 0) return token;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// The byte that a token like <0x0A> stands for, or -1.
int fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return -1;
  unsigned char byte = 0;
  return std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5] ? byte : -1;
}

}  // namespace

std::string TextDecoder::add(int64_t id) {
  const std::span<const Table<char>> spellings = block_[block_->spellings];
  if (id < 0 || id >= std::ssize(spellings) || spellings[id].offset == 0) return "";
  TextPiece token{std::string(block_[spellings[id]]), std::exchange(at_start_, false)};
  const bool is_first = token.at_start;
  StepRunner steps(block_, token.text.size());
  for (const TextStep& step : block_[block_->decoder]) {
    token.at_start = is_first;
    steps.rewrite(step, token);
  }
  if (block_->bytes == TextTables::ByteLevel) {
    held_ += byte_level_bytes(token.text);
    return stripped(release(false));
  }
  const int byte = block_->bytes == TextTables::ByteFallback ? fallback_byte(token.text) : -1;
  if (byte < 0) return stripped(release(true) + token.text);
  held_ += static_cast<char>(byte);
  return "";
}

std::string TextDecoder::flush() { return stripped(release(true)); }

std::string TextDecoder::release(bool all) {
  std::string result;
  // One wrong byte spoils a whole run of fallback bytes.
  if (block_->bytes == TextTables::ByteFallback && valid_length(held_) < held_.size()) {
    for (; !held_.empty(); held_.pop_back()) result += ReplacementCharacter;
  }
  std::string_view rest = held_;
  while (!rest.empty()) {
    const auto [state, length] = first_sequence(rest);
    if (state == Utf8Sequence::Unfinished && !all) break;
    result += state == Utf8Sequence::Valid ? rest.substr(0, length) : ReplacementCharacter;
    rest.remove_prefix(length);
  }
  held_.erase(0, held_.size() - rest.size());
  return result;
}

std::string TextDecoder::stripped(std::string text) {
  const std::string_view unwanted = block_[block_->stripped];
  for (; to_strip_ > 0 && text.starts_with(unwanted); --to_strip_) text.erase(0, unwanted.size());
  if (!text.empty()) to_strip_ = 0;
  return text;
}

std::string decode_tokens(TextBlock block, const std::vector<int64_t>& ids) {
  TextDecoder decoder(block);
  std::string result;
  for (const int64_t id : ids) result += decoder.add(id);
  return result + decoder.flush();
}

}  // namespace ingot::rt
