// How many blocks share a multiprocessor of the target.
#pragma once

namespace ingot::rt {

/// Blocks that shared memory leaves no room for need no registers.
constexpr int resident_with(int shared_bytes, int most) {
  constexpr int Reserved = 1024;
  const int room = (INGOT_SHARED_MEMORY + Reserved) / (shared_bytes + Reserved);
  return room < most ? room : most;
}

}  // namespace ingot::rt
