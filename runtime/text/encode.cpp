#include "runtime/host/text.h"
#include "runtime/text/characters.h"
#include "runtime/text/steps.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/word_cache.h"
#include "runtime/text/words.h"

namespace ingot::rt {
namespace {

class TextEncoder {
 public:
  TextEncoder(TextBlock block, size_t bytes, std::vector<int64_t>& ids)
      : block_(block), steps_(block, bytes), ids_(ids) {}

  void encode(std::string_view text) {
    around_added(block_->raw_added, text, true, [&](TextPiece raw) {
      steps_.rewrite(block_->normalizer, raw);
      around_added(block_->normalized_added, raw.text, raw.at_start, [&](TextPiece piece) {
        encode_words(block_[block_->pre_tokenizer], std::move(piece), block_.cache());
      });
    });
  }

 private:
  bool has(Table<CodeRange> characters, std::string_view text, size_t at) const {
    return at < text.size() && find_range(block_[characters], character_at(text, at)) != nullptr;
  }

  bool has_before(Table<CodeRange> characters, std::string_view text, size_t at) const {
    return at > 0 && has(characters, text, character_start(text, at));
  }

  /// Gives out the added tokens in a text, and hands what is between them to `between`.
  template <class Between>
  void around_added(Table<Word> tokens, std::string_view text, bool at_start, Between between) {
    size_t done = 0;
    const auto hand_over = [&](size_t end) {
      if (end > done) between({std::string(text.substr(done, end - done)), at_start && done == 0});
    };
    if (tokens.count == 0) return hand_over(text.size());
    const PrefixSearch search(block_, tokens);
    // Added tokens usually all start with one bracket, which spares most places a search.
    const auto first_byte = [](std::string_view of) { return of.empty() ? 0 : of[0] & 0xff; };
    const int lowest = first_byte(block_[block_[tokens].front().text]);
    const int highest = first_byte(block_[block_[tokens].back().text]);
    size_t spaces_end = 0;  // Remembered, since a token that is a space may follow in the run.
    for (size_t at = 0; at < text.size();) {
      if (const int byte = text[at] & 0xff; byte < lowest || byte > highest) {
        ++at;
        continue;
      }
      const PrefixSearch::Found found = search.longest(text.substr(at));
      size_t start = at;
      at += std::max<size_t>(found.length, 1);
      if (found.id < 0) continue;
      const AddedToken& token = block_[block_->added][found.id];
      if (token.single_word != 0 && (has_before(block_->word_characters, text, start) ||
                                     has(block_->word_characters, text, at))) {
        continue;
      }
      while (token.strips_left != 0 && start > done && has_before(block_->spaces, text, start)) {
        start = character_start(text, start);
      }
      hand_over(start);
      ids_.push_back(token.id);
      done = at;
      if (token.strips_right == 0) continue;
      done = std::max(done, spaces_end);
      while (has(block_->spaces, text, done)) done = character_end(text, done);
      spaces_end = done;
    }
    hand_over(text.size());
  }

  void encode_words(std::span<const TextStep> steps, TextPiece piece, WordCache* cache) {
    for (; !steps.empty() && steps[0].kind != TextStep::Split; steps = steps.subspan(1)) {
      steps_.rewrite(steps[0], piece);
    }
    if (piece.text.empty()) return;
    if (steps.empty()) return encode_word(block_, piece.text, ids_);
    for (const auto [start, end] : steps_.split(steps[0], piece.text)) {
      encode_part(steps.subspan(1), std::string_view(piece.text).substr(start, end - start),
                  piece.at_start && start == 0, cache);
    }
  }

  void encode_part(std::span<const TextStep> steps, std::string_view part, bool at_start,
                   WordCache* cache) {
    if (cache == nullptr || at_start || part.size() > WordCache::LongestWord ||
        steps.size() > UINT8_MAX) {
      return encode_words(steps, {std::string(part), at_start}, cache);
    }
    const auto stage = static_cast<uint8_t>(steps.size());
    if (cache->recall(part, stage, ids_)) return;
    const size_t known = ids_.size();
    encode_words(steps, {std::string(part)}, nullptr);
    cache->remember(part, stage, std::span(ids_).subspan(known));
  }

  TextBlock block_;
  StepRunner steps_;
  std::vector<int64_t>& ids_;
};

}  // namespace

void check_utf8(std::string_view text, const char* source) {
  if (text.size() > MostTextBytes) {
    fail(BadInput, "%s has %zu bytes, and the most is %zu", source, text.size(), MostTextBytes);
  }
  if (const size_t valid = valid_length(text); valid < text.size()) {
    fail(BadInput, "%s is not valid UTF-8: it has 0x%02x at byte %zu; convert it to UTF-8", source,
         static_cast<unsigned char>(text[valid]), valid);
  }
}

std::vector<int64_t> encode_bare_text(TextBlock block, std::string_view text, const char* source) {
  check_utf8(text, source);
  std::vector<int64_t> ids;
  TextEncoder(block, text.size(), ids).encode(text);
  return ids;
}

std::vector<int64_t> encode_text(TextBlock block, std::string_view text, const char* source) {
  std::vector<int64_t> ids = encode_bare_text(block, text, source);
  ids.insert(ids.begin(), block[block->before].begin(), block[block->before].end());
  ids.insert(ids.end(), block[block->after].begin(), block[block->after].end());
  return ids;
}

TypedTokens join_pair(TextBlock block, std::span<const int64_t> first,
                      std::span<const int64_t> second) {
  TypedTokens joined;
  for (const auto [id, type] : block[block->pair]) {
    const std::span<const int64_t> side = id == PairPiece::First ? first : second;
    if (id >= 0) {
      joined.ids.push_back(id);
    } else {
      joined.ids.insert(joined.ids.end(), side.begin(), side.end());
    }
    joined.types.resize(joined.ids.size(), type);
  }
  return joined;
}

}  // namespace ingot::rt
