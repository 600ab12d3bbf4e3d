// Any bytes as a WAV file: it gives finite samples at any rate, or Failure.
#include "runtime/speech/audio.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "runtime/host/text.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot::rt;
  try {
    Audio audio = read_wav({reinterpret_cast<const char*>(data), size}, "the file");
    // An odd rate's filter takes long to make, so only a few files get one.
    const int64_t rate = audio.rate % 1000 == 0 || size % 1024 == 1023 ? 16000 : audio.rate;
    audio = resampled(std::move(audio), rate);
    std::vector<float> samples(audio.count);
    const size_t cut = size % (samples.size() + 1);
    audio.read(0, std::span(samples).first(cut));
    audio.read(static_cast<int64_t>(cut), std::span(samples).subspan(cut));
    if (samples.empty() || !std::ranges::all_of(samples, [](float x) { return std::isfinite(x); }))
      std::abort();
  } catch (const Failure&) {
    return 0;
  }
  return 0;
}
