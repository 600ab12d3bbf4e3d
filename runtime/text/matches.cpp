#include "runtime/text/matches.h"

#include <utility>

#include "runtime/text/characters.h"

namespace ingot::rt {
namespace {

/// A fork that failed at a place fails there again, whatever led to it. So each is tried once.
class Matcher {
 public:
  Matcher(TextBlock block, Table<RegexInstruction> regex, std::string_view text)
      : block_(block), code_(block[regex]), text_(text), words_each_((code_.size() + 63) / 64) {}

  /// Where the match that starts here ends, or 0.
  size_t match(size_t start) {
    if (code_[0].kind == RegexInstruction::Take && !holds(code_[0], start)) return 0;
    // No later match looks back at these, so the memory is that of the longest attempt.
    if (start >= horizon_) {
      tried_.clear();
      base_ = horizon_ = start;
    }
    pending_.clear();
    size_t end = follow({0, static_cast<uint32_t>(start)});
    while (end == 0 && !pending_.empty()) {
      const Thread thread = pending_.back();
      pending_.pop_back();
      end = follow(thread);
    }
    // The forks on the way to a match did not fail, and the next match starts at its end.
    if (end > 0 && end < horizon_) std::fill_n(tried_at(end), words_each_, 0);
    return end;
  }

 private:
  struct Thread {
    uint32_t instruction, at;
  };

  uint64_t* tried_at(size_t at) { return &tried_[(at - base_) * words_each_]; }

  bool is_first_try(uint32_t instruction, size_t at) {
    for (; horizon_ <= at; ++horizon_) {
      for (size_t i = 0; i < words_each_; ++i) tried_.push_back(0);
    }
    uint64_t& word = tried_at(at)[instruction / 64];
    const uint64_t bit = uint64_t{1} << instruction % 64;
    return (std::exchange(word, word | bit) & bit) == 0;
  }

  bool holds(const RegexInstruction& instruction, size_t at) const {
    if (at >= text_.size()) return false;
    const char32_t code = character_at(text_, at);
    if (code < 0x80) return (instruction.ascii[code / 32] >> code % 32 & 1) != 0;
    return find_range(block_[instruction.characters], code) != nullptr;
  }

  size_t follow(Thread thread) {
    size_t at = thread.at;
    for (uint32_t next = thread.instruction;;) {
      const RegexInstruction& now = code_[next++];
      switch (now.kind) {
        case RegexInstruction::Take:
          if (!holds(now, at)) return 0;
          at = character_end(text_, at);
          break;
        case RegexInstruction::Ahead:
        case RegexInstruction::NotAhead:
          if (holds(now, at) != (now.kind == RegexInstruction::Ahead)) return 0;
          break;
        case RegexInstruction::Behind:
        case RegexInstruction::NotBehind:
          if ((at > 0 && holds(now, character_start(text_, at))) !=
              (now.kind == RegexInstruction::Behind)) {
            return 0;
          }
          break;
        case RegexInstruction::Fork:
          if (!is_first_try(next - 1, at)) return 0;
          pending_.push_back({now.second, static_cast<uint32_t>(at)});
          [[fallthrough]];
        case RegexInstruction::Jump:
          next = now.first;
          break;
        case RegexInstruction::Accept:
          return at;
      }
    }
  }

  TextBlock block_;
  std::span<const RegexInstruction> code_;
  std::string_view text_;
  size_t words_each_;
  std::vector<Thread> pending_;
  /// A bit for each instruction, at the places from base_ up to horizon_.
  std::vector<uint64_t> tried_;
  size_t base_ = 0, horizon_ = 0;
};

}  // namespace

std::vector<TextSpan> find_matches(TextBlock block, Table<RegexInstruction> regex,
                                   std::string_view text) {
  std::vector<TextSpan> matches;
  Matcher matcher(block, regex, text);
  for (size_t at = 0; at < text.size();) {
    const size_t end = matcher.match(at);
    if (end > 0) matches.push_back({at, end});
    at = end > 0 ? end : character_end(text, at);
  }
  return matches;
}

}  // namespace ingot::rt
