// The dimensions of a model's inputs, before their sizes are settled.
#pragma once

#include "frontend/importer/import.h"
#include "ir/error.h"

namespace ingot {

/// Exporters write "?" and the like for dimensions that have nothing to do with each other.
bool is_named(const Dimension& dim);
/// The first axis that has this dimension, or -1.
int axis_named(const ValueInfo& value, const std::string& name);

/// The model's inputs, with the names that `options.named_shapes` gives their dimensions.
std::vector<ValueInfo> named_inputs(const LoadedModel& model, const ImportOptions& options);

struct OpenInput {
  ValueInfo declared;
  Shape sizes;  ///< -1 where one is open.
};

/// What an import throws if its options leave some sizes open.
struct OpenDimensions : InputError {
  explicit OpenDimensions(const std::vector<OpenInput>& open);

  std::vector<OpenInput> inputs;
  std::string listing;  ///< The message without its advice.
};

}  // namespace ingot
