// Quantises a float graph. It writes the formulas that the importer writes for Q/DQ, so the other
// passes treat the result as any quantised model.
#pragma once

#include <functional>
#include <map>

#include "passes/quantization/calibration.h"
#include "passes/quantization/layers.h"
#include "passes/quantization/quantized.h"

namespace ingot {

/// One serves all the graphs of a model, which then share their new weights.
class Quantizer {
 public:
  explicit Quantizer(QuantizedType type) : type_(type) {}

  /// With the given layers quantised. Each must be in `calibration`, unless the type is Int4.
  Graph quantize(const Graph& graph, const std::vector<Layer>& layers,
                 const Calibration& calibration);

  /// What stands for `product`, whose operands are in `builder`.
  Value eight_bit_layer(Builder& builder, Node product, const Layer& layer,
                        const LayerCalibration& calibration);

 private:
  struct Weights {
    Tensor levels, scales;
  };

  Value four_bit_layer(Builder& builder, Node product, const Layer& layer);
  Value on_grid(Value activations, const LayerCalibration& calibration) const;
  Weights rounded(Value weights, const Node& product, const Layer& layer) const;

  QuantizedType type_;
  std::map<std::pair<std::string, Shape>, Weights> weights_;
  std::map<std::string, QuantizedMatrix> matrices_;
};

}  // namespace ingot
