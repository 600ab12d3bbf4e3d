// For templates that load packets straight into registers, and keep them there.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::portable {

/// A fragment's registers are neighbours, and so are a packet's. ptxas would repeat a plain move
/// from one to the other for each instruction, but it does not know this zero.
INGOT_DEVICE uint32_t moved(uint32_t word) { return word ^ block_z(); }

/// Or all that follows from it would be computed before a loop, and kept in registers.
INGOT_DEVICE int opaque_thread_index(int threads) {
  int thread = thread_index();
  asm volatile("" : "+r"(thread));
  if (thread < 0 || thread >= threads) __builtin_unreachable();
  return thread;
}

/// Keeps loaded values from one turn of a loop to the next. nvcc would give each narrow element a
/// register of its own there, and wait for the load in order to fill those.
template <class T>
class InWords {
 public:
  INGOT_DEVICE void set(const T& value) { memcpy(words_, &value, sizeof(T)); }
  INGOT_DEVICE T get() const {
    T value;
    memcpy(&value, words_, sizeof(T));
    return value;
  }

 private:
  uint32_t words_[(sizeof(T) + 3) / 4];
};

}  // namespace ingot::rt::portable
