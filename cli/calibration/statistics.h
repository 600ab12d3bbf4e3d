// From a layer's activations to its smoothing and its range.
#pragma once

#include <span>
#include <vector>

#include "passes/quantization/calibration.h"

namespace ingot {

/// Of each column of the rows that it has seen. Zero counts as seen.
struct Extremes {
  std::vector<float> low, high;
  size_t row_count = 0;

  /// Returns false if a value is not finite.
  bool add(std::span<const float> rows, size_t columns);
  float magnitude(size_t column) const { return std::max(-low[column], high[column]); }
};

/// Factors that share the activations' outliers with the weights. Empty if there are none.
std::vector<float> smoothing_for(const Extremes& activations, const Extremes& weights);

/// Counts the smoothed activations, to find the range that leaves bytes the least squared error.
class Histogram {
 public:
  /// Sets the layer's range to hold all the activations.
  Histogram(const Extremes& activations, LayerCalibration& layer);

  void add(std::span<const float> rows);
  void narrow_range(size_t samples);

 private:
  double error_within(double low, double high, double clipping_weight) const;

  LayerCalibration& layer_;
  double start_, bin_width_;
  std::vector<double> counts_;
};

}  // namespace ingot
