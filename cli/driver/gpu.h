// --target auto.
#pragma once

#include "ir/program/target.h"

namespace ingot {

/// This machine's first GPU, or else the CPU. Says which on standard error.
Target detect_target();

/// Whether this machine's first GPU can run programs for `target`.
bool has_gpu_for(const Target& target);

}  // namespace ingot
