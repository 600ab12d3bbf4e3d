// --target auto.
#pragma once

#include "ir/target.h"

namespace ingot {

/// This machine's first GPU, or else the CPU. Says which on standard error.
Target detect_target();

}  // namespace ingot
