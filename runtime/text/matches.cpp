#include "runtime/text/matches.h"

#include "runtime/text/characters.h"

namespace ingot::rt {
namespace {

/// A fork that failed at a place fails there again, whatever led to it. So each is tried once.
class Matcher {
 public:
  Matcher(TextBlock block, Table<RegexInstruction> regex, std::string_view text)
      : block_(block), code_(block[regex]), text_(text) {}

  /// Where the match that starts here ends, or 0.
  size_t match(size_t start) {
    // No later match looks back at these, so the memory is that of the longest attempt.
    if (start >= horizon_) {
      tried_.clear();
      base_ = start;
    }
    pending_.assign(1, {0, static_cast<uint32_t>(start)});
    while (!pending_.empty()) {
      const Thread thread = pending_.back();
      pending_.pop_back();
      const size_t end = follow(thread);
      if (end == 0) continue;
      // The forks on the way to a match did not fail, and the next match starts at its end.
      for (uint32_t i = 0; i < code_.size() && end < horizon_; ++i) tried_[slot(i, end)] = false;
      return end;
    }
    return 0;
  }

 private:
  struct Thread {
    uint32_t instruction, at;
  };

  size_t slot(uint32_t instruction, size_t at) const {
    return (at - base_) * code_.size() + instruction;
  }

  bool is_first_try(uint32_t instruction, size_t at) {
    if (at >= horizon_) {
      horizon_ = at + 1;
      tried_.resize(slot(0, horizon_));
    }
    if (tried_[slot(instruction, at)]) return false;
    tried_[slot(instruction, at)] = true;
    return true;
  }

  bool holds(const RegexInstruction& instruction, size_t at) const {
    return at < text_.size() &&
           find_range(block_[instruction.characters], character_at(text_, at)) != nullptr;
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
  std::vector<Thread> pending_;
  std::vector<bool> tried_;  ///< For the places from base_ up to horizon_.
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
