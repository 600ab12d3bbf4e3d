#include "runtime/speech/audio.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <numbers>

#include "runtime/host/files.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

using namespace std::string_literals;

std::string saved(const std::string& name) {
  return read_file("tests/unit/runtime/wav/" + name + ".wav");
}

Audio tone(double hertz, int64_t rate, int64_t count) {
  return {rate, count, [=](int64_t first, std::span<float> samples) {
            REQUIRE((first >= 0 && first + std::ssize(samples) <= count));
            for (float& sample : samples) {
              const double turns = hertz * static_cast<double>(first++) / static_cast<double>(rate);
              sample = static_cast<float>(std::sin(2 * std::numbers::pi * turns) / 2);
            }
          }};
}

/// Reads it in stretches that fit no block.
std::vector<float> samples_of(const Audio& audio) {
  constexpr int64_t Stretch = 101;
  std::vector<float> samples(audio.count);
  for (int64_t first = 0; first < audio.count; first += Stretch)
    audio.read(first, std::span(samples).subspan(first, std::min(Stretch, audio.count - first)));
  return samples;
}

/// Leaves out `margin` samples at each end of `expected`.
float largest_error(const Audio& found, const Audio& expected, size_t margin) {
  const std::vector<float> ours = samples_of(found), theirs = samples_of(expected);
  float error = 0;
  for (size_t i = margin; i + margin < theirs.size(); ++i)
    error = std::max(error, std::abs(ours.at(i) - theirs[i]));
  return error;
}

std::string refusal(const std::string& bytes) {
  try {
    read_wav(bytes, "it");
    return "";
  } catch (const Failure& failure) {
    return failure.message;
  }
}

TEST_CASE("WAV files from sox and ffmpeg give their tone") {
  const std::map<std::string, float> steps{
      {"sox_u8", 0x1p-7},       {"sox_s16", 0x1p-15},     {"sox_s16_big_endian", 0x1p-15},
      {"sox_s32", 0x1p-23},     {"sox_f64", 0x1p-23},     {"sox_s24_six_channels", 0x1p-23},
      {"sox_alaw", 0x1p-6},     {"sox_mulaw", 0x1p-6},    {"sox_piped", 0x1p-15},
      {"sox_adpcm", 0x1p-6},    {"ffmpeg_f32", 0x1p-23},  {"ffmpeg_rf64", 0x1p-23},
      {"ffmpeg_adpcm", 0x1p-6}, {"ffmpeg_piped", 0x1p-15}};
  for (const auto& [name, step] : steps) {
    CAPTURE(name);
    const std::string bytes = saved(name);
    const Audio audio = read_wav(bytes, "it");
    // ADPCM needs some samples to find its step, and fills its last block.
    const bool is_adpcm = name.ends_with("adpcm");
    CHECK((is_adpcm || audio.count == audio.rate / 25));
    CHECK(largest_error(audio, tone(440, audio.rate, audio.rate / 25), is_adpcm ? 16 : 0) <= step);
  }
}

TEST_CASE("A recording that was stopped, or has more chunks, keeps its samples") {
  const std::string whole = saved("sox_s16");
  const std::vector<float> samples = samples_of(read_wav(whole, "it"));
  const std::string unsized = std::string(whole).replace(4, 4, 4, '\0').replace(40, 4, 4, '\0');
  const std::string odd_chunk = "JUNK\3\0\0\0abc\0"s;
  for (const std::string& bytes :
       {unsized, whole + odd_chunk, std::string(whole).insert(12, odd_chunk)})
    CHECK(samples_of(read_wav(bytes, "it")) == samples);
  CHECK(read_wav(whole.substr(0, whole.size() - 3), "it").count == std::ssize(samples) - 2);
}

TEST_CASE("What is no usable WAV file is refused with the cause") {
  const std::string whole = saved("sox_s16"), floats = saved("ffmpeg_f32");
  const auto changed = [&](size_t at, const std::string& bytes) {
    return std::string(whole).replace(at, bytes.size(), bytes);
  };
  const std::map<std::string, std::string> causes{
      {"", "is empty"},
      {"ID3\4", "is MP3"},
      {"\0\0\0\x20"s + "ftypM4A ", "is MP4"},
      {"hello, this is text", "is not a WAV file"},
      {whole.substr(0, 12), "no 'fmt ' chunk"},
      {whole.substr(0, 30), "cut short"},
      {whole.substr(0, 44), "has no samples"},
      {changed(20, "\x55"), "the coding 0x55"},
      {changed(22, "\0"s), "no channels"},
      {changed(24, "\1\0\0\0"s), "has 1 samples a second"},
      {changed(32, "\3"), "16 bits take 3 bytes"},
      {floats.substr(0, floats.size() - 4) + "\0\0\xC0\x7F"s, "nan at sample 479"}};
  for (const auto& [bytes, cause] : causes)
    CHECK_THAT(refusal(bytes), Catch::Matchers::ContainsSubstring(cause));
}

TEST_CASE("Resampling keeps the tones that both rates hold, and no others") {
  constexpr int64_t Rate = 16000;
  constexpr size_t Margin = 150;
  for (const int64_t rate : {8000, 11025, 15999, 22050, 44100, 48000, 192000}) {
    CAPTURE(rate);
    const auto converted = [&](double hertz) {
      return resampled(tone(hertz, rate, rate / 25), Rate);
    };
    const double highest = 0.45 * static_cast<double>(std::min(rate, Rate));
    const int64_t count = converted(highest).count;
    CHECK(std::abs(count - Rate / 25) <= 1);
    CHECK(largest_error(converted(highest), tone(highest, Rate, count), Margin) < 1e-4);
    if (rate > Rate) CHECK(largest_error(converted(8100), tone(0, Rate, count), Margin) < 1e-4);
  }
}

TEST_CASE("The end of twelve hours is converted without what comes before it") {
  constexpr int64_t Seconds = MostAudioHours * 3600, Rate = 16000;
  std::vector<float> found(Rate), expected(Rate);
  resampled(tone(440, 44100, 44100 * Seconds), Rate).read(Rate * (Seconds - 2), found);
  tone(440, Rate, Rate * Seconds).read(Rate * (Seconds - 2), expected);
  CHECK(
      std::ranges::equal(found, expected, [](float a, float b) { return std::abs(a - b) < 1e-4; }));
}

}  // namespace
}  // namespace ingot::rt
