// Detections whose scores tie may come in either order, since rounding decides it.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/program/target.h"
#include "runtime/host/compare.h"

namespace ingot {

/// A detection is all the values, in all outputs, that one place of a TopK or a
/// NonMaxSuppression picked. The reference interpreter finds them, and their scores.
class Ties {
 public:
  /// Which of a detection's values must agree for two to be the same one.
  enum class Match : uint8_t { AllOutputs, FirstOutputName };

  Ties(const Graph& graph, const std::vector<Tensor>& inputs, rt::Tolerance tolerance,
       Precision precision);

  /// Gives tied detections in `actual` the order that they have in `expected`. Moves only whole
  /// ones, and only where that makes their whole list agree. Returns how many moved.
  size_t align(const std::vector<rt::Array>& expected, std::vector<rt::Array>& actual,
               Match match = Match::AllOutputs) const;

  struct Detection {
    double score = 0;
    std::vector<std::pair<size_t, size_t>> values;  ///< An output, and a position in it.
  };

 private:
  rt::Tolerance tolerance_;
  Precision precision_;
  std::vector<Shape> shapes_;                  ///< Of the outputs.
  std::vector<std::vector<Detection>> lists_;  ///< Each in the order of its scores.
};

/// Compares each output, and sets the order of ties aside if any fails.
std::vector<rt::Comparison> compare_outputs(const Graph& graph, const std::vector<Tensor>& inputs,
                                            const std::vector<rt::Array>& expected,
                                            std::vector<rt::Array> actual, rt::Tolerance tolerance,
                                            Precision precision);

}  // namespace ingot
