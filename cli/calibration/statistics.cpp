#include "cli/calibration/statistics.h"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

/// How many times the median column's magnitude makes an outlier.
constexpr float kOutlierRatio = 3;
/// Few samples may leave a column nearly silent. It is not boosted beyond this share of the median.
constexpr float kQuietest = 0.5F;
/// Small weights are a fact, and no accident of the samples.
constexpr float kSmallestWeights = 0.01F;
constexpr size_t kBins = 2048;
constexpr double kByteSteps = 255;
/// Large values are rare but telling, so clipping counts for more than rounding.
constexpr double kClippingWeight = 8;
/// What few samples show once, other inputs have often. The weight is double for this many.
constexpr double kFewSamples = 128;
/// Each end is tried at so many fractions of its extreme.
constexpr int kFractions = 64;

std::vector<float> floored_magnitudes(const Extremes& extremes, float floor, float& median) {
  std::vector<float> magnitudes(extremes.low.size());
  for (size_t i = 0; i < magnitudes.size(); ++i) magnitudes[i] = extremes.magnitude(i);
  std::vector<float> sorted = magnitudes;
  std::ranges::sort(sorted);
  median = sorted[sorted.size() / 2];
  for (float& magnitude : magnitudes) magnitude = std::max(magnitude, median * floor);
  return magnitudes;
}

}  // namespace

bool Extremes::add(std::span<const float> rows, size_t columns) {
  low.resize(columns);
  high.resize(columns);
  row_count += rows.size() / columns;
  bool is_finite = true;
  for (size_t i = 0, column = 0; i < rows.size();
       ++i, column = column + 1 == columns ? 0 : column + 1) {
    is_finite &= std::isfinite(rows[i]);
    low[column] = std::min(low[column], rows[i]);
    high[column] = std::max(high[column], rows[i]);
  }
  return is_finite;
}

std::vector<float> smoothing_for(const Extremes& activations, const Extremes& weights) {
  float usual = 0, usual_weight = 0;
  std::vector<float> factors = floored_magnitudes(activations, kQuietest, usual);
  const std::vector<float> sizes = floored_magnitudes(weights, kSmallestWeights, usual_weight);
  if (usual == 0 || usual_weight == 0 || std::ranges::max(factors) < kOutlierRatio * usual)
    return {};
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] = std::sqrt(factors[i] / usual / (sizes[i] / usual_weight));
  return factors;
}

Histogram::Histogram(const Extremes& activations, LayerCalibration& layer)
    : layer_(layer), counts_(kBins) {
  for (size_t i = 0; i < activations.low.size(); ++i) {
    const float factor = layer.smoothing.empty() ? 1 : layer.smoothing[i];
    layer.low = std::min(layer.low, activations.low[i] / factor);
    layer.high = std::max(layer.high, activations.high[i] / factor);
  }
  start_ = layer.low;
  bin_width_ = (double{layer.high} - layer.low) / kBins;
}

void Histogram::add(std::span<const float> rows) {
  const std::vector<float>& factors = layer_.smoothing;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == 0) continue;  // Every range has it exactly.
    const double value = factors.empty() ? rows[i] : rows[i] / factors[i % factors.size()];
    ++counts_[static_cast<size_t>(std::clamp((value - start_) / bin_width_, 0.0, kBins - 1.0))];
  }
}

double Histogram::error_within(double low, double high, double clipping_weight) const {
  const double step = (high - low) / kByteSteps;
  double error = 0;
  for (size_t bin = 0; bin < kBins; ++bin) {
    const double value = start_ + (static_cast<double>(bin) + 0.5) * bin_width_;
    const double clipped = value - std::clamp(value, low, high);
    error += counts_[bin] * (clipping_weight * clipped * clipped + step * step / 12);
  }
  return error;
}

void Histogram::narrow_range(size_t samples) {
  const double weight = kClippingWeight * (1 + kFewSamples / static_cast<double>(samples));
  for (float* end : {&layer_.high, &layer_.low}) {
    const float extreme = *end;
    float best = extreme;
    double least = error_within(layer_.low, layer_.high, weight);
    for (int i = 1; i < kFractions; ++i) {
      *end = extreme * static_cast<float>(i) / kFractions;
      const double error = error_within(layer_.low, layer_.high, weight);
      if (error >= least) continue;
      least = error;
      best = *end;
    }
    *end = best;
  }
}

}  // namespace ingot
