// Stands in for runtime/cuda/hardware.cuh, so that the portable kernels run on the host. Compile
// with this folder first on the include path, and link tests/emulator/hardware.cpp.
#pragma once

#include <math.h>

#include "runtime/model.h"
#include "runtime/packet.h"

#define INGOT_DEVICE inline
#define INGOT_KERNEL(threads, blocks)
#define INGOT_PARAMETER const
#define INGOT_NO_UNROLL

namespace ingot::rt {

struct LaunchShape {
  unsigned blocks_x = 1, blocks_y = 1, blocks_z = 1;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster_x = 1;
  bool cached = false;
  bool together = false;
};

/// Blocks run one after another here.
template <class Kernel>
bool fits_together(Kernel /*kernel*/, const LaunchShape& /*shape*/) {
  return false;
}

namespace emulator {

/// Runs body(argument) as every thread of the grid. Throws if a GPU would refuse the shape, if
/// the threads deadlock, or if one of them calls fail().
void run_grid(const LaunchShape& shape, void (*body)(const void*), const void* argument);

/// Abandons the launch.
[[noreturn]] void fail(const char* problem);

/// Fails unless this thread has called await_previous().
void require_previous_finished();

void sync_cluster();
uint64_t shuffle_bits(uint64_t bits, int mask);
void await_copy_groups(int pending);
void load_matrix_rows(uint32_t (&to)[4], const void* row, bool transposed);
char* cluster_address(const void* shared, int rank);

/// `a` and `b` are this lane's registers, widened: `per_word` values for each.
void multiply_fragments(float (&sums)[4], const float (&a)[4][2], const float (&b)[2][2],
                        int per_word);

/// Elements `first` and `first + 1` of a word. A float loses the digits that tf32 lacks.
template <class Element>
void unpack(uint32_t word, int first, float (&values)[2]) {
  if constexpr (std::is_same_v<Element, float>) {
    values[0] = bit_cast<float>(word & 0xFFFFE000U);
    values[1] = 0.0F;
  } else {
    const auto elements = bit_cast<Packet<Element, 4 / sizeof(Element)>>(word);
    for (int e = 0; e < 2; ++e) values[e] = convert<float>(elements[first + e]);
  }
}

}  // namespace emulator

int thread_index();
int block_x();
int block_y();
int block_z();
void sync_block();
void sync_warp();
char* shared_memory();
void await_previous();
void copy_async(void* to, const void* from, bool present = true);
void commit_copies();
Packet<uint32_t, 4> load_streaming(const void* from, bool present = true);

inline void prefetch(const void* from, int bytes) {
  if (bytes <= 0) emulator::fail("a prefetch is empty");
  load_streaming(from);
  load_streaming(static_cast<const char*>(from) + bytes - 16);
}

inline Packet<uint32_t, 4> load_fresh(const void* from) { return load_streaming(from); }

template <class Bits>
void store_fresh(Bits* to, Bits bits) {
  *to = bits;
}

inline void release_next() {}

template <bool Ordered = true>
void sync_cluster_blocks() {
  emulator::sync_cluster();
}

template <class T>
T shuffle_xor(T value, int mask) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(value));
  bits = emulator::shuffle_bits(bits, mask);
  memcpy(&value, &bits, sizeof(value));
  return value;
}

template <int Pending>
void await_copies() {
  emulator::await_copy_groups(Pending);
}

template <bool Transposed = false>
void load_matrices(uint32_t (&to)[4], const void* row) {
  emulator::load_matrix_rows(to, row, Transposed);
}

/// Bytes go as two products of half of them each, whose sums a float holds exactly.
template <class A, class B = A>
void mma(Sum<A> (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  for (int first = 0; first < 4 / int{sizeof(A)}; first += 2) {
    float wide_a[4][2], wide_b[2][2], partial[4] = {};
    for (int i = 0; i < 4; ++i) emulator::unpack<A>(a[i], first, wide_a[i]);
    emulator::unpack<B>(b0, first, wide_b[0]);
    emulator::unpack<B>(b1, first, wide_b[1]);
    if constexpr (std::is_integral_v<A>) {
      emulator::multiply_fragments(partial, wide_a, wide_b, 2);
      for (int i = 0; i < 4; ++i) sums[i] = op_add(sums[i], static_cast<int32_t>(partial[i]));
    } else {
      emulator::multiply_fragments(sums, wide_a, wide_b, sizeof(A) < 4 ? 2 : 1);
    }
  }
}

template <class T>
T* in_cluster_block(T* shared, int rank) {
  return reinterpret_cast<T*>(emulator::cluster_address(shared, rank));
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, const Context& /*context*/,
            const Arguments&... arguments) {
  const auto body = [&] { kernel(arguments...); };
  using Body = decltype(body);
  emulator::run_grid(shape, [](const void* erased) { (*static_cast<Body*>(erased))(); }, &body);
}

}  // namespace ingot::rt
