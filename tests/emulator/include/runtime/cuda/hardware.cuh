// Stands in for runtime/cuda/hardware.cuh, so that the portable kernels run on the host. Compile
// with this folder first on the include path, and link tests/emulator/hardware.cpp.
#pragma once

#include <math.h>

#define INGOT_DEVICE inline
#define INGOT_KERNEL(threads, blocks)
#define INGOT_PARAMETER const
#define INGOT_NO_UNROLL
#define INGOT_UNROLL_BY(times)

#include "runtime/cuda/turing.cuh"
#include "runtime/model.h"
#include "runtime/packet.h"

// Generated code names its target.
#ifndef INGOT_ARCHITECTURE
#define INGOT_ARCHITECTURE 90
#define INGOT_SHARED_MEMORY (227 * 1024)
#endif

namespace ingot::rt {

constexpr bool Turing = INGOT_ARCHITECTURE < 80;
constexpr bool Blackwell = INGOT_ARCHITECTURE >= 100;
constexpr bool Overlaps = INGOT_ARCHITECTURE >= 90;

struct LaunchShape {
  unsigned blocks_x = 1, blocks_y = 1, blocks_z = 1;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster_x = 1;
  bool cached = false;
  bool together = false;
  int most_in_one_place = 0;
};

/// Few, so that blocks which take turns get more of them than the compiler expects.
template <class Kernel>
int resident_blocks(Kernel /*kernel*/, const LaunchShape& /*shape*/) {
  return 5;
}

/// Blocks run one after another here.
template <class Kernel>
bool fits_together(Kernel /*kernel*/, const LaunchShape& /*shape*/) {
  return false;
}

namespace emulator {

/// Runs body(argument) as every thread of the grid. Throws if a GPU would refuse the shape, if
/// the threads deadlock, or if one of them calls fail().
void run_grid(const LaunchShape& shape, int most_shared_bytes, void (*body)(const void*),
              const void* argument);

/// Abandons the launch.
[[noreturn]] void fail(const char* problem);

/// Fails unless this thread has called await_previous().
void require_previous_finished();

void sync_cluster();
uint64_t shuffle_bits(uint64_t bits, int mask);
void start_copy(void* to, const void* from, bool present);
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
int blocks_x();
void sync_block();
void sync_warp();
char* shared_memory();
void await_previous();
void commit_copies();
Packet<uint32_t, 4> load_streaming(const void* from, bool present = true);

inline Packet<uint32_t, 4> load_if(const void* from, bool present) {
  return load_streaming(from, present);
}

inline void copy_async(void* to, const void* from, bool present = true, bool wanted = true) {
  if (!wanted) return;
  emulator::start_copy(to, from, present);
  if (Turing) emulator::await_copy_groups(-1);
}

inline int cache_bytes() { return 1 << 20; }
inline int multiprocessor_count() { return 8; }

/// Reads, so that guarded buffers show an address that is out of range.
inline void prefetch_sector(const void* address) {
  (void)*static_cast<const volatile char*>(address);
}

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
inline const char* opaque(const char* address) { return address; }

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
template <class A, class B>
void mma_whole(Sum<A> (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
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

template <class A>
void mma_half(float (&sums)[4], uint32_t upper_rows, uint32_t lower_rows, uint32_t b) {
  mma_whole<A, A>(sums, {upper_rows, lower_rows, 0, 0}, b, 0);
}

template <class A, class B>
void mma_quarter(int32_t& even, int32_t& odd, uint32_t a, uint32_t b) {
  int32_t sums[4] = {even, odd};
  mma_whole<A, B>(sums, {a, 0, 0, 0}, b, 0);
  even = sums[0];
  odd = sums[1];
}

template <class A, class B = A>
void mma(Sum<A> (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (Turing) {
    mma_in_parts<A, B>(sums, a, b0, b1);
  } else {
    mma_whole<A, B>(sums, a, b0, b1);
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
  emulator::run_grid(
      shape, INGOT_SHARED_MEMORY, [](const void* erased) { (*static_cast<Body*>(erased))(); },
      &body);
}

}  // namespace ingot::rt
