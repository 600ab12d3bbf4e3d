// What quantising a float model to 8 bits needs to know of its activations.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ingot {

enum class QuantizedType : uint8_t { Int8, Fp8, Int4 };

inline const char* name_of(QuantizedType type) {
  if (type == QuantizedType::Int8) return "int8";
  return type == QuantizedType::Fp8 ? "fp8" : "int4";
}

struct LayerCalibration {
  float low = 0, high = 0;  ///< Of the activations, after smoothing. Zero lies within.
  bool stays_float = false;
  /// For each term of the sum, what divides the activation and multiplies the weights. Or empty.
  std::vector<float> smoothing = {};
  /// For each column, the mean of what quantising takes from the result. Or empty.
  std::vector<float> bias = {};
};

/// Why a product stays in float, by the name of its ONNX node.
using FloatReasons = std::map<std::string, std::string>;

/// By Layer::name.
using Calibration = std::map<std::string, LayerCalibration>;

}  // namespace ingot
