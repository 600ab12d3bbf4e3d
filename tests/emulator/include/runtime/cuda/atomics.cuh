// Stands in for runtime/cuda/atomics.cuh. The emulator's threads take turns.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

template <class T>
void atomic_add(T* to, T value) {
  *to += value;
}

}  // namespace ingot::rt
