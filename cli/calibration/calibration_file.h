// The file of --calibration, and TensorRT's calibration cache. docs/quantization.md has the format.
#pragma once

#include <map>
#include <string>

#include "passes/quantization/calibration.h"

namespace ingot {

struct CalibrationFile {
  std::string type, model_hash;
  Calibration layers;
  /// Only from TensorRT, which has nothing else: the step between int8 levels, by tensor.
  std::map<std::string, float> tensor_scales;
};

/// Throws InputError, with the path and the line.
CalibrationFile parse_calibration(const std::string& text, const std::string& path);
std::string to_text(const CalibrationFile& file);

}  // namespace ingot
