// A sinc under Kaiser's window, with a row of taps for each place between two input samples.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "runtime/speech/audio.h"

namespace ingot::rt {
namespace {

/// These leave what would alias 85 dB down. The cutoff is a share of the narrower band.
constexpr double ZeroCrossings = 64, Cutoff = 0.955, KaiserShape = 8.6;
constexpr int64_t SumLanes = 16;
/// Only odd rates far above the model's have more, and there a rounded place is as good.
constexpr int64_t MostWeights = 4 << 20;

double bessel_i0(double x) {
  double sum = 1, term = 1;
  for (int k = 1; term > 1e-12 * sum; ++k) sum += term *= x * x / (4.0 * k * k);
  return sum;
}

std::vector<float> filter_rows(int64_t rows, int64_t taps, double band) {
  const double reach = static_cast<double>(taps) / 2, peak = bessel_i0(KaiserShape);
  std::vector<float> weights(rows * taps);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double distance = static_cast<double>(tap + 1) - reach -
                              static_cast<double>(row) / static_cast<double>(rows);
      const double angle = std::numbers::pi * band * distance, edge = distance / reach;
      const double window = bessel_i0(KaiserShape * std::sqrt(1 - edge * edge)) / peak;
      weights[row * taps + tap] =
          static_cast<float>(band * window * (angle == 0 ? 1 : std::sin(angle) / angle));
    }
  }
  return weights;
}

/// Separate sums, so that it vectorises.
float weighted_sum(const float* samples, const float* weights, int64_t taps) {
  float sums[SumLanes]{};
  for (int64_t tap = 0; tap < taps; tap += SumLanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < SumLanes; ++lane)
      sums[lane] += samples[tap + lane] * weights[tap + lane];
  }
  return std::accumulate(sums, sums + SumLanes, 0.0F);
}

class Resampler {
 public:
  Resampler(Audio audio, int64_t rate) : audio_(std::move(audio)) {
    const int64_t common = std::gcd(audio_.rate, rate);
    up_ = rate / common;
    down_ = audio_.rate / common;
    const double ratio = std::min(1.0, static_cast<double>(up_) / static_cast<double>(down_));
    taps_ = std::lround(std::ceil(2 * ZeroCrossings / ratio / SumLanes)) * SumLanes;
    rows_ = std::min(up_, MostWeights / taps_);
    weights_ = filter_rows(rows_, taps_, Cutoff * ratio);
  }

  int64_t count() const { return (audio_.count * up_ + down_ - 1) / down_; }

  void operator()(int64_t first, std::span<float> samples) const {
    constexpr size_t Stretch = 8192;
    for (size_t done = 0; done < samples.size(); done += Stretch) {
      convert(first + static_cast<int64_t>(done),
              samples.subspan(done, std::min(Stretch, samples.size() - done)));
    }
  }

 private:
  void convert(int64_t first, std::span<float> samples) const {
    const auto first_tap = [&](int64_t sample) { return sample * down_ / up_ - taps_ / 2 + 1; };
    const int64_t start = first_tap(first),
                  end = first_tap(first + std::ssize(samples) - 1) + taps_;
    // Silence lies around the recording.
    std::vector<float> input(end - start);
    const int64_t heard = std::max<int64_t>(start, 0);
    audio_.read(heard,
                std::span(input).subspan(heard - start, std::min(end, audio_.count) - heard));
    for (int64_t i = first; float& sample : samples) {
      const int64_t row = i * down_ % up_ * rows_ / up_;
      sample = weighted_sum(&input[first_tap(i++) - start], &weights_[row * taps_], taps_);
    }
  }

  Audio audio_;
  int64_t up_, down_, taps_, rows_;
  std::vector<float> weights_;
};

}  // namespace

Audio resampled(Audio audio, int64_t rate) {
  if (audio.rate == rate) return audio;
  Resampler resampler(std::move(audio), rate);
  return {rate, resampler.count(), std::move(resampler)};
}

}  // namespace ingot::rt
