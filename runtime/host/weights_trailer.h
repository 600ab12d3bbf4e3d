// An executable is its code, padding to a multiple of WeightAlignment, the weights and this
// trailer. A library holds the weights and the trailer too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ingot::rt {

/// The largest page size in use. runtime/rules.mk pads to the same number.
constexpr uint64_t WeightAlignment = 65536;

struct WeightsTrailer {
  uint64_t hash = 0;
  uint64_t weight_bytes = 0;
  uint64_t version = 2;
  char magic[8]{'I', 'N', 'G', 'O', 'T', 'W', 'T', 'S'};

  /// Whether it is what follows so many bytes of weights, whatever they are.
  bool ends(uint64_t bytes) const {
    const WeightsTrailer expected{hash, bytes};
    return memcmp(this, &expected, sizeof(expected)) == 0;
  }
};

/// Finds accidents, not forgery. Every step can be undone, so a change to one word always shows.
class WeightsHash {
 public:
  static constexpr size_t Stride = 32;

  /// The model's own hash goes in first, so that another model's weights do not pass.
  explicit WeightsHash(const char* model_hash) {
    for (; *model_hash != '\0'; ++model_hash) lanes_[0] = mixed(lanes_[0], *model_hash);
  }

  /// Only the last call may give a count that is not a multiple of Stride.
  void add(const char* bytes, size_t count) {
    auto [a, b, c, d] = lanes_;
    for (; count >= Stride; bytes += Stride, count -= Stride) {
      a = mixed(a, word_at(bytes));
      b = mixed(b, word_at(bytes + 8));
      c = mixed(c, word_at(bytes + 16));
      d = mixed(d, word_at(bytes + 24));
    }
    for (size_t i = 0; i < count; ++i) a = mixed(a, bytes[i]);
    lanes_[0] = a, lanes_[1] = b, lanes_[2] = c, lanes_[3] = d;
  }

  uint64_t value() const {
    uint64_t all = 0;
    for (const uint64_t lane : lanes_) all = mixed(all, lane);
    return all;
  }

 private:
  static uint64_t word_at(const char* bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof(word));
    return word;
  }

  static uint64_t mixed(uint64_t state, uint64_t word) {
    constexpr uint64_t GoldenRatio = 0x9E3779B97F4A7C15;
    state = (state ^ word) * GoldenRatio;
    return (state ^ state >> 32) * GoldenRatio;
  }

  uint64_t lanes_[4]{1, 2, 3, 4};
};

/// `weights` must be followed by their trailer.
inline bool weights_are_intact(const char* weights, size_t bytes, const char* model_hash) {
  WeightsTrailer trailer;
  memcpy(&trailer, weights + bytes, sizeof(trailer));
  WeightsHash hash(model_hash);
  hash.add(weights, bytes);
  return trailer.hash == hash.value();
}

}  // namespace ingot::rt
