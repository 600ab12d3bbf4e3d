// Finds the weights at the end of the running executable.
#pragma once

#include "runtime/model.h"

namespace ingot::rt {

/// Read-only, and mapped until the process ends.
const char* map_weights(size_t weight_bytes);
/// The same, from the start of another file.
const char* map_weights(size_t weight_bytes, const char* path);
/// Fails unless the executable's own weights match their hash.
void verify_weights(const Model& model, const char* weights);

}  // namespace ingot::rt
