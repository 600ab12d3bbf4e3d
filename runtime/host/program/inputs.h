// Gathers and checks the inputs that the command line names.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/program/options.h"
#include "runtime/model.h"

namespace ingot::rt {

struct Inputs {
  std::vector<Array> arrays;  ///< One for each of Model::inputs.
  bool any_random = false;
};

/// The tensors' names, types and shapes, with no bytes.
std::vector<Array> descriptions(List<TensorInfo> tensors);

Inputs gather_inputs(const Model& model, const Options& options);

}  // namespace ingot::rt
