// Finds the weights at the end of the running executable.
#pragma once

#include <cstddef>

namespace ingot::rt {

/// Read-only, and mapped until the process ends.
const char* map_weights(size_t weight_bytes);
/// The same, from the start of another file.
const char* map_weights(size_t weight_bytes, const char* path);

}  // namespace ingot::rt
