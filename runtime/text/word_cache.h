// The tokens of words that were met before. Most of a text's words are among a few thousand.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ingot::rt {

/// Any number of threads may use one. An entry is written once and never replaced, so readers take
/// no lock. `stage` tells apart equal words that have different steps ahead of them.
class WordCache {
 public:
  static constexpr size_t LongestWord = 28;

  /// Appends the word's tokens, if they are known.
  bool recall(std::string_view word, uint8_t stage, std::vector<int64_t>& ids) const {
    for (size_t probe = 0, first = hash_of(word); probe < Probes; ++probe) {
      const Entry& entry = entries_[(first + probe) % Entries];
      if (entry.state.load(std::memory_order_acquire) != Ready) return false;
      if (entry.stage != stage || word != std::string_view(entry.text, entry.length)) continue;
      for (const int32_t id : std::span(entry.ids, entry.count)) ids.push_back(id);
      return true;
    }
    return false;
  }

  /// Does nothing if there is no room. The word has at most LongestWord bytes.
  void remember(std::string_view word, uint8_t stage, std::span<const int64_t> ids) {
    if (ids.size() > MostTokens) return;
    for (size_t probe = 0, first = hash_of(word); probe < Probes; ++probe) {
      Entry& entry = entries_[(first + probe) % Entries];
      State seen = entry.state.load(std::memory_order_relaxed);
      if (seen != Empty || !entry.state.compare_exchange_strong(seen, Taken)) continue;
      entry.stage = stage;
      entry.length = static_cast<uint8_t>(word.copy(entry.text, LongestWord));
      for (const int64_t id : ids) entry.ids[entry.count++] = static_cast<int32_t>(id);
      return entry.state.store(Ready, std::memory_order_release);
    }
  }

 private:
  static constexpr size_t Entries = 1 << 15, Probes = 4, MostTokens = 8;
  enum State : uint8_t { Empty, Taken, Ready };

  struct alignas(64) Entry {
    std::atomic<State> state{Empty};
    uint8_t stage = 0, length = 0, count = 0;
    char text[LongestWord]{};
    int32_t ids[MostTokens]{};
  };

  static size_t hash_of(std::string_view word) { return std::hash<std::string_view>()(word); }

  Entry entries_[Entries];
};

}  // namespace ingot::rt
