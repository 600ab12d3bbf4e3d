// One function for each scalar operation of the IR.
#pragma once

#include "runtime/convert.h"

namespace ingot::rt {

template <class T>
INGOT_FN T op_min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
INGOT_FN T op_max(T a, T b) {
  return a > b || a != a ? a : b;
}

}  // namespace ingot::rt
