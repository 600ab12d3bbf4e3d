// From the bytes of a WAV file to one channel at a model's rate, a stretch at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace ingot::rt {

constexpr int64_t LowestSampleRate = 4000, HighestSampleRate = 768000, MostAudioHours = 12;

struct Audio {
  int64_t rate = 0, count = 0;
  /// Gives samples from `first` on, which are all below `count`: the mean of the channels, with
  /// full scale at 1.
  std::function<void(int64_t first, std::span<float> samples)> read;
};

/// Fails, naming `source`, unless there is at least one sample and all are finite. The bytes must
/// outlive the result.
Audio read_wav(std::string_view bytes, const char* source);

/// Keeps 91% of the band that both rates hold, and nothing above it.
Audio resampled(Audio audio, int64_t rate);

}  // namespace ingot::rt
