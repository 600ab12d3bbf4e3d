// Integer additions that many threads make to one place. The emulator has its own version.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

INGOT_DEVICE void atomic_add(uint32_t* to, uint32_t value) { atomicAdd(to, value); }
INGOT_DEVICE void atomic_add(uint64_t* to, uint64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(to), value);
}

}  // namespace ingot::rt
