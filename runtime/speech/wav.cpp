#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <vector>

#include "runtime/host/text.h"
#include "runtime/speech/audio.h"

namespace ingot::rt {
namespace {

constexpr const char* HowToConvert = "convert it, as with `ffmpeg -i FILE out.wav`";

enum class Coding : uint16_t { Integer = 1, Float = 3, ALaw = 6, MuLaw = 7, ImaAdpcm = 0x11 };

struct WavFormat {
  Coding coding;
  size_t channels, block_bytes, bits;
  int64_t rate;
};

const char* other_kind(std::string_view bytes) {
  if (bytes.starts_with("ID3") || bytes.starts_with('\xff')) return "MP3 or AAC";
  if (bytes.starts_with("fLaC")) return "FLAC";
  if (bytes.starts_with("OggS")) return "Ogg";
  if (bytes.starts_with("FORM")) return "AIFF";
  if (bytes.starts_with("\x1a\x45\xdf\xa3")) return "WebM or Matroska";
  return bytes.size() >= 8 && bytes.substr(4, 4) == "ftyp" ? "MP4 or M4A" : nullptr;
}

/// G.711, on a scale of 16 bits.
int companded(Coding coding, unsigned code) {
  code ^= coding == Coding::ALaw ? 0xD5 : 0xFF;
  const int step = static_cast<int>(code & 15), octave = static_cast<int>(code >> 4 & 7);
  const int magnitude = coding == Coding::MuLaw ? ((step * 8 + 132) << octave) - 132
                        : octave == 0           ? step * 16 + 8
                                                : (step * 16 + 264) << (octave - 1);
  return (code & 128) != 0 ? -magnitude : magnitude;
}

/// One channel of IMA ADPCM, which voice recorders write.
struct AdpcmChannel {
  static constexpr int Steps[]{
      7,     8,     9,     10,    11,    12,    13,    14,    16,    17,    19,   21,    23,
      25,    28,    31,    34,    37,    41,    45,    50,    55,    60,    66,   73,    80,
      88,    97,    107,   118,   130,   143,   157,   173,   190,   209,   230,  253,   279,
      307,   337,   371,   408,   449,   494,   544,   598,   658,   724,   796,  876,   963,
      1060,  1166,  1282,  1411,  1552,  1707,  1878,  2066,  2272,  2499,  2749, 3024,  3327,
      3660,  4026,  4428,  4871,  5358,  5894,  6484,  7132,  7845,  8630,  9493, 10442, 11487,
      12635, 13899, 15289, 16818, 18500, 20350, 22385, 24623, 27086, 29794, 32767};
  static constexpr int LastStep = std::size(Steps) - 1;

  int next(int code) {
    const int step = Steps[index];
    int change = step >> 3;
    for (int bit = 0; bit < 3; ++bit) change += (code >> bit & 1) * (step >> (2 - bit));
    index = std::clamp(index + ((code & 4) != 0 ? (code & 3) * 2 + 2 : -1), 0, LastStep);
    return value = std::clamp(value + ((code & 8) != 0 ? -change : change), -32768, 32767);
  }

  int value, index;
};

class WavReader {
 public:
  WavReader(std::string_view bytes, const char* source)
      : bytes_(bytes), source_(source), is_big_endian_(bytes.starts_with("RIFX")) {}

  Audio run() {
    check_signature();
    find_chunks();
    if (!format_) fail(BadInput, "%s has no 'fmt ' chunk; it is damaged or cut short", source_);
    const WavFormat format = *format_;
    const bool is_adpcm = format.coding == Coding::ImaAdpcm;
    const size_t blocks = data_.size() / format.block_bytes;
    const auto count =
        static_cast<int64_t>(is_adpcm ? blocks * adpcm_count(format, format.block_bytes) +
                                            adpcm_count(format, data_.size() % format.block_bytes)
                                      : blocks);
    if (count > MostAudioHours * 3600 * format.rate)
      fail(BadInput, "%s lasts over %ld hours, which is the most", source_, MostAudioHours);
    if (count == 0) fail(BadInput, "%s has no samples", source_);
    if (format.coding == Coding::Float) check_floats(format, blocks);
    return {format.rate, count, [reader = *this, format](size_t first, std::span<float> samples) {
              if (format.coding == Coding::ImaAdpcm)
                return reader.read_adpcm(format, first, samples);
              for (float& sample : samples)
                sample = static_cast<float>(reader.mean_at(format, first++));
            }};
  }

 private:
  uint64_t number(std::string_view in, size_t at, size_t width) const {
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i)
      value =
          value << 8 | static_cast<unsigned char>(in[at + (is_big_endian_ ? i : width - 1 - i)]);
    return value;
  }

  void check_signature() const {
    const std::string_view start = bytes_.substr(0, 4);
    const bool is_riff = start == "RIFF" || start == "RIFX" || start == "RF64" || start == "BW64";
    if (is_riff && bytes_.size() >= 12 && bytes_.substr(8, 4) == "WAVE") return;
    if (bytes_.empty()) fail(BadInput, "%s is empty", source_);
    if (const char* kind = other_kind(bytes_))
      fail(BadInput, "%s is %s, not WAV; %s", source_, kind, HowToConvert);
    fail(BadInput, "%s is not a WAV file; %s", source_, HowToConvert);
  }

  /// A writer that cannot go back, or was stopped, leaves the data's size too large or zero.
  void find_chunks() {
    const bool is_finished = number(bytes_, 4, 4) + 8 == bytes_.size();
    uint64_t long_size = 0;
    for (size_t at = 12; at + 8 <= bytes_.size() && (!format_ || data_.empty());) {
      const std::string_view name = bytes_.substr(at, 4);
      uint64_t size = number(bytes_, at + 4, 4);
      if (name == "data" && size == UINT32_MAX) size = long_size > 0 ? long_size : UINT64_MAX;
      if (name == "data" && size == 0 && !is_finished) size = UINT64_MAX;
      const std::string_view chunk = bytes_.substr(at + 8, size);
      if (name == "ds64" && chunk.size() >= 16) long_size = number(chunk, 8, 8);
      if (name == "fmt ") format_ = read_format(chunk);
      if (name == "data") data_ = chunk;
      at += 8 + chunk.size() + chunk.size() % 2;
    }
  }

  WavFormat read_format(std::string_view chunk) const {
    constexpr uint64_t Extensible = 0xFFFE;
    if (chunk.size() < 16) fail(BadInput, "%s has a 'fmt ' chunk that is cut short", source_);
    uint64_t tag = number(chunk, 0, 2);
    if (tag == Extensible && chunk.size() >= 26) tag = number(chunk, 24, 2);
    const WavFormat format{static_cast<Coding>(tag), number(chunk, 2, 2), number(chunk, 12, 2),
                           number(chunk, 14, 2), static_cast<int64_t>(number(chunk, 4, 4))};
    if (format.rate < LowestSampleRate || format.rate > HighestSampleRate) {
      fail(BadInput, "%s has %ld samples a second; the rate must be from %ld to %ld", source_,
           format.rate, LowestSampleRate, HighestSampleRate);
    }
    if (format.channels == 0) fail(BadInput, "%s has no channels", source_);
    if (!has_layout(format, tag) || format.block_bytes % format.channels != 0) {
      fail(BadInput, "%s says that %zu channels of %zu bits take %zu bytes; %s", source_,
           format.channels, format.bits, format.block_bytes, HowToConvert);
    }
    return format;
  }

  bool has_layout(const WavFormat& format, uint64_t tag) const {
    const size_t width = format.block_bytes / format.channels;
    switch (format.coding) {
      case Coding::Integer:
        return width >= 1 && width <= 8 && width == (format.bits + 7) / 8;
      case Coding::Float:
        return (width == 4 || width == 8) && format.bits == width * 8;
      case Coding::ALaw:
      case Coding::MuLaw:
        return width == 1;
      case Coding::ImaAdpcm:
        return format.bits == 4 && width > 4 && width % 4 == 0;
    }
    fail(BadInput, "%s has the coding 0x%lx, not PCM, float, A-law, mu-law or IMA ADPCM; %s",
         source_, tag, HowToConvert);
  }

  double sample_at(Coding coding, size_t at, size_t width) const {
    const uint64_t bits = number(data_, at, width);
    if (coding == Coding::Float) {
      return width == 8 ? std::bit_cast<double>(bits)
                        : std::bit_cast<float>(static_cast<uint32_t>(bits));
    }
    if (coding != Coding::Integer) return companded(coding, bits) * 0x1p-15;
    if (width == 1) return (static_cast<double>(bits) - 128) / 128;
    return static_cast<double>(static_cast<int64_t>(bits << (64 - 8 * width))) * 0x1p-63;
  }

  double mean_at(const WavFormat& format, size_t frame) const {
    const size_t width = format.block_bytes / format.channels;
    double total = 0;
    for (size_t channel = 0; channel < format.channels; ++channel)
      total += sample_at(format.coding, frame * format.block_bytes + channel * width, width);
    return total / static_cast<double>(format.channels);
  }

  void check_floats(const WavFormat& format, size_t frames) const {
    // Some programs write floats on the scale of integers. Far beyond that, a power overflows.
    constexpr double Loudest = 0x1p32;
    for (size_t frame = 0; frame < frames; ++frame) {
      const double mean = mean_at(format, frame);
      if (std::abs(mean) <= Loudest) continue;
      fail(BadInput, "%s has the value %g at sample %zu, which is no sound", source_, mean, frame);
    }
  }

  /// A block has words of 4 bytes for each channel in turn: a first sample, and then 8 codes each.
  static size_t adpcm_count(const WavFormat& format, size_t block_bytes) {
    const size_t words = block_bytes / (4 * format.channels);
    return words == 0 ? 0 : 1 + (words - 1) * 8;
  }

  std::vector<float> adpcm_block(const WavFormat& format, size_t index) const {
    const std::string_view block = data_.substr(index * format.block_bytes, format.block_bytes);
    const size_t turn = 4 * format.channels;
    const float scale = 0x1p-15F / static_cast<float>(format.channels);
    std::vector<float> samples(adpcm_count(format, block.size()));
    for (size_t start = 0; start < turn; start += 4) {
      AdpcmChannel channel{
          static_cast<int16_t>(number(block, start, 2)),
          std::min(static_cast<int>(number(block, start + 2, 1)), AdpcmChannel::LastStep)};
      samples[0] += static_cast<float>(channel.value) * scale;
      for (size_t i = 0; i + 1 < samples.size(); ++i) {
        const uint64_t byte = number(block, (1 + i / 8) * turn + start + i % 8 / 2, 1);
        const int value = channel.next(static_cast<int>(byte >> i % 2 * 4 & 15));
        samples[i + 1] += static_cast<float>(value) * scale;
      }
    }
    return samples;
  }

  void read_adpcm(const WavFormat& format, size_t first, std::span<float> samples) const {
    const size_t each = adpcm_count(format, format.block_bytes);
    for (size_t done = 0; done < samples.size();) {
      const std::vector<float> block = adpcm_block(format, (first + done) / each);
      for (size_t at = (first + done) % each; at < block.size() && done < samples.size();)
        samples[done++] = block[at++];
    }
  }

  std::string_view bytes_, data_;
  const char* source_;
  bool is_big_endian_;
  std::optional<WavFormat> format_;
};

}  // namespace

Audio read_wav(std::string_view bytes, const char* source) {
  return WavReader(bytes, source).run();
}

}  // namespace ingot::rt
