// Finds the weights at the end of the running executable.
#pragma once

#include <cstddef>

namespace ingot::rt {

/// Read-only, and mapped until the process ends.
const char* map_weights(size_t weight_bytes);

}  // namespace ingot::rt
