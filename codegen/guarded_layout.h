// A layout for tests, in which no two buffers share memory and each lies between holes.
#pragma once

#include <string>

#include "ir/program/bundle.h"

namespace ingot {

/// The end of each buffer that touches a hole. Poison lies beyond the other.
enum class GuardedSide : uint8_t { None, Start, End };

struct GuardedLayout {
  /// Its arena and its weights are one range of addresses. The file of weights is the original's.
  Bundle bundle;
  /// Defines rt::guarded_layout(); see runtime/guard/layout.h.
  std::string source;
};

GuardedLayout guarded_layout(const Bundle& bundle, GuardedSide side);

}  // namespace ingot
