// What Resize does to a tensor, once the sizes of its result are settled.
#pragma once

#include "frontend/ops/formulas.h"

namespace ingot::frontend {

struct ResizedAxis {
  int number = 0;
  int64_t input = 0, output = 0;  ///< The capacities, if the sizes vary.
  /// Float64 scalars: the true sizes, their ratio, and the output's length before rounding.
  Value true_input = {}, true_output = {}, scale = {}, length = {};
  double roi_start = 0, roi_end = 1;
};

/// The axes that the node's sizes or scales are for.
Integers resized_axes(const Call& call, int rank);
/// The scales in an attribute or an input. Nothing if the node has 'sizes' instead.
std::optional<Value> given_scales(const Call& call);
/// Reads the attributes that say how, and the region of interest.
Value resample(const Call& call, Value x, std::vector<ResizedAxis> axes);

}  // namespace ingot::frontend
