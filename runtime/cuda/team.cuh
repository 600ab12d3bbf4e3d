// The threads of a block that work on one row together.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

/// `Members` threads, `Stride` apart, in a block of `Threads`. All three are powers of two, and
/// every thread of the block must make the same calls.
template <int Members, int Stride, int Threads>
struct Team {
  static constexpr int Size = Members;
  static constexpr int Span = Members * Stride;
  static constexpr int ScratchBytes = Span > 32 && Members > 1 ? Threads * 32 : 0;

  char* scratch;  ///< ScratchBytes of shared memory.
  int member = thread_index() / Stride % Members;

  /// Comes between the loads of weights and all others.
  static INGOT_DEVICE void await_inputs() { await_previous(); }

  /// Combines each value over the team. Every member gets the same bits.
  template <class T, int N, class Combine>
  INGOT_DEVICE void reduce(T (&values)[N], Combine combine) const {
    INGOT_UNROLL
    for (int mask = Stride; mask < Span && mask < 32; mask *= 2) {
      INGOT_UNROLL
      for (T& value : values) value = combine(value, shuffle_xor(value, mask));
    }
    if constexpr (ScratchBytes > 0) {
      static_assert(sizeof(values) <= 32);
      constexpr int Step = Stride < 32 ? 32 : Stride;
      T* slots = reinterpret_cast<T*>(scratch);
      const int first = thread_index() / Span * Span + thread_index() % Stride;
      sync_block();
      INGOT_UNROLL
      for (int i = 0; i < N; ++i) slots[i * Threads + thread_index()] = values[i];
      sync_block();
      INGOT_UNROLL
      for (int i = 0; i < N; ++i) {
        values[i] = slots[i * Threads + first];
        INGOT_UNROLL
        for (int other = Step; other < Span; other += Step) {
          values[i] = combine(values[i], slots[i * Threads + first + other]);
        }
      }
    }
  }
};

}  // namespace ingot::rt
