// The one way in which the portable kernel templates reach the GPU. The tests put an emulator's
// header of the same name first on the include path.
#pragma once

#include <cuda_runtime.h>

#define INGOT_DEVICE __device__ __forceinline__
#define INGOT_KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks)
#define INGOT_PARAMETER const __grid_constant__
#define INGOT_NO_UNROLL _Pragma("unroll 1")
#define INGOT_PRAGMA(text) _Pragma(#text)
#define INGOT_UNROLL_BY(times) INGOT_PRAGMA(unroll(times))

#include "runtime/cuda/turing.cuh"
// It replaces conversions that these use.
#include "runtime/cuda/launch_failure.h"
#include "runtime/model.h"
#include "runtime/packet.h"

namespace ingot::rt {

constexpr bool Turing = (__CUDA_ARCH_LIST__) < 800;
constexpr bool Blackwell = (__CUDA_ARCH_LIST__) >= 1000;
/// Whether a kernel can start while the one before it still runs.
constexpr bool Overlaps = (__CUDA_ARCH_LIST__) >= 900;

INGOT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
INGOT_DEVICE int block_x() { return static_cast<int>(blockIdx.x); }
INGOT_DEVICE int block_y() { return static_cast<int>(blockIdx.y); }
INGOT_DEVICE int block_z() { return static_cast<int>(blockIdx.z); }
INGOT_DEVICE int blocks_x() { return static_cast<int>(gridDim.x); }
INGOT_DEVICE void sync_block() { __syncthreads(); }
INGOT_DEVICE void sync_warp() { __syncwarp(); }

/// The block's dynamic shared memory.
INGOT_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

INGOT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The same address. nvcc cannot join a constant that is added later to those within it, which
/// could then be too large for a load to add by itself.
INGOT_DEVICE const char* opaque(const char* address) {
  asm("" : "+l"(address));
  return address;
}

/// The value of lane `this lane ^ mask`. All 32 lanes call it.
template <class T>
INGOT_DEVICE T shuffle_xor(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}

/// Lets the next kernel start; it still waits in await_previous() until this one has finished.
INGOT_DEVICE void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INGOT_DEVICE void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Unless `present`, reads nothing and gives zeros.
INGOT_DEVICE Packet<uint32_t, 4> load_if(const void* from, bool present) {
  Packet<uint32_t, 4> words{};
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %5, 0;"
      "  @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "l"(from), "r"(int{present}));
  return words;
}

/// If `wanted`, starts a 16-byte copy to shared memory; on Turing it also ends here. Unless
/// `present`, it reads nothing and gives zeros. Never use a null pointer for that: ptxas 13.0 can
/// test a chosen pointer before it is cleared.
INGOT_DEVICE void copy_async(void* to, const void* from, bool present = true, bool wanted = true) {
  if constexpr (Turing) {
    if (wanted) store_packet(static_cast<uint32_t*>(to), load_if(from, present));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0;"
        "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
        :
        : "r"(shared_address(to)), "l"(from), "r"(present ? 16 : 0), "r"(int{wanted})
        : "memory");
  }
}

INGOT_DEVICE void commit_copies() {
  if constexpr (!Turing) asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `Pending` of this thread's committed groups are in flight.
template <int Pending>
INGOT_DEVICE void await_copies() {
  if constexpr (!Turing) asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// ldmatrix: four 8x8 matrices of 16-bit values; lanes 8i to 8i + 7 give the rows of matrix i.
template <bool Transposed = false>
INGOT_DEVICE void load_matrices(uint32_t (&to)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// How the tensor cores' instructions spell an element type.
template <class Element>
struct TensorType;
// clang-format off
template <> struct TensorType<float> { static constexpr char Name[] = "tf32"; };
template <> struct TensorType<Half> { static constexpr char Name[] = "f16"; };
template <> struct TensorType<BFloat16> { static constexpr char Name[] = "bf16"; };
template <> struct TensorType<int8_t> { static constexpr char Name[] = "s8"; };
template <> struct TensorType<uint8_t> { static constexpr char Name[] = "u8"; };
template <> struct TensorType<Float8E4M3> { static constexpr char Name[] = "e4m3"; };
template <> struct TensorType<Float8E5M2> { static constexpr char Name[] = "e5m2"; };
// clang-format on

template <class A>
INGOT_DEVICE void mma_half(float (&sums)[4], uint32_t upper_rows, uint32_t lower_rows, uint32_t b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper_rows), "r"(lower_rows), "r"(b));
}

template <class A, class B>
INGOT_DEVICE void mma_quarter(int32_t& even, int32_t& odd, uint32_t a, uint32_t b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.%4.%5.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(even), "+r"(odd)
               : "r"(a), "r"(b), "C"(TensorType<A>::Name), "C"(TensorType<B>::Name));
}

/// mma.sync on 32 bytes of k, for 16 rows and 8 columns. Floats count as tf32. Float8 needs sm_89.
template <class A, class B = A>
INGOT_DEVICE void mma(Sum<A> (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define INGOT_MMA(sum, held)                                                      \
  asm volatile("mma.sync.aligned.m16n8k%10.row.col." sum ".%11.%12." sum          \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : held(sums[0]), held(sums[1]), held(sums[2]), held(sums[3])       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1),    \
                 "n"(32 / int(sizeof(A))), "C"(TensorType<A>::Name), "C"(TensorType<B>::Name))
  if constexpr (Turing) {
    mma_in_parts<A, B>(sums, a, b0, b1);
  } else if constexpr (std::is_integral_v<A>) {
    INGOT_MMA("s32", "+r");
  } else {
    INGOT_MMA("f32", "+f");
  }
#undef INGOT_MMA
}

/// A cache policy for what is read once, so that it does not push everything else out of L2.
/// Not for cp.async, where some versions of ptxas turn it into an illegal instruction.
INGOT_DEVICE uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Loads 16 bytes that are read once. Unless `present`, gives zeros. The load is not marked .nc,
/// because ptxas would then move it across await_previous().
INGOT_DEVICE Packet<uint32_t, 4> load_streaming(const void* from, bool present) {
  if constexpr (Turing) return load_if(from, present);
  Packet<uint32_t, 4> words{};
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %6, 0;"
      "  @p ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5; }"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "l"(from), "l"(read_once_policy()), "r"(int{present}));
  return words;
}

INGOT_DEVICE Packet<uint32_t, 4> load_streaming(const void* from) {
  if constexpr (Turing) return load_if(from, true);
  Packet<uint32_t, 4> words;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from), "l"(read_once_policy()));
  return words;
}

/// Loads 16 bytes that another block may be writing. Each element is old or new as a whole.
INGOT_DEVICE Packet<uint32_t, 4> load_fresh(const void* from) {
  Packet<uint32_t, 4> words;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from)
               : "memory");
  return words;
}

INGOT_DEVICE void store_fresh(uint16_t* to, uint16_t bits) {
  asm volatile("st.relaxed.gpu.global.u16 [%0], %1;" ::"l"(to), "h"(bits) : "memory");
}

INGOT_DEVICE void store_fresh(uint32_t* to, uint32_t bits) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(bits) : "memory");
}

INGOT_DEVICE void prefetch_sector(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Starts moving memory into the L2 cache, on sm_90 and later. Both are multiples of 16.
INGOT_DEVICE void prefetch([[maybe_unused]] const void* from, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

/// A barrier for all threads of a cluster, on sm_90 and later. `Ordered` also publishes their
/// writes.
template <bool Ordered = true>
INGOT_DEVICE void sync_cluster_blocks() {
  if constexpr (Ordered) {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait;" ::: "memory");
  } else {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
}

/// The same place in the shared memory of the cluster's block `rank`. sm_90 and later.
template <class T>
INGOT_DEVICE T* in_cluster_block(T* shared, int rank) {
  T* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
  return mapped;
}

struct LaunchShape {
  unsigned blocks_x = 1, blocks_y = 1, blocks_z = 1;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster_x = 1;  ///< sm_90 and later.
  bool cached = false;     ///< Leaves on-chip memory to the L1 cache, not to the next kernel.
  bool together = false;   ///< All blocks run at once, and only after the previous kernel.
  /// Unless zero, the most blocks that share a multiprocessor, if there is one for each.
  int most_in_one_place = 0;
};

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

template <class Kernel>
void allow_shared_memory(Kernel kernel, const LaunchShape& shape) {
#ifdef INGOT_SHARED_MEMORY
  // So that a larger GPU can vouch for the target.
  if (shape.shared_bytes > INGOT_SHARED_MEMORY)
    throw LaunchFailure{"the kernel", "it needs more shared memory than its target has", 0};
#endif
  // All that there is, since another launch of a shared kernel may need more than this one.
  if (shape.shared_bytes > 48 * 1024) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
  }
}

inline int cache_bytes() { return device_attribute(cudaDevAttrL2CacheSize); }
inline int multiprocessor_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

/// How many blocks this GPU can run at once.
template <class Kernel>
int resident_blocks(Kernel kernel, const LaunchShape& shape) {
  int each = 0;
  allow_shared_memory(kernel, shape);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, shape.threads, shape.shared_bytes);
  return each * multiprocessor_count();
}

/// Whether it can run them all at once.
template <class Kernel>
bool fits_together(Kernel kernel, const LaunchShape& shape) {
  return device_attribute(cudaDevAttrCooperativeLaunch) != 0 &&
         int(shape.blocks_x) <= resident_blocks(kernel, shape);
}

/// See "Overlapped launches" in docs/kernels.md.
inline int bytes_that_spread(const LaunchShape& shape) {
  if (shape.most_in_one_place == 0 || int(shape.blocks_x) > multiprocessor_count()) return 0;
  constexpr int Granule = 128;
  const int share =
      device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / (shape.most_in_one_place + 1);
  return share - device_attribute(cudaDevAttrReservedSharedMemoryPerBlock) + Granule;
}

/// Errors surface through cudaGetLastError(), which the executor reads after each step.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), LaunchShape shape, const Context& context,
            const Arguments&... arguments) {
#if __CUDA_ARCH_LIST__ >= 900
  shape.shared_bytes = op_max(shape.shared_bytes, bytes_that_spread(shape));
#endif
  allow_shared_memory(kernel, shape);
  cudaLaunchAttribute attributes[2]{};
  unsigned count = 0;
  if (shape.together) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  }
#if __CUDA_ARCH_LIST__ >= 900
  // Neighbours that split the on-chip memory differently cannot share a multiprocessor.
  if (!shape.cached) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                         cudaSharedmemCarveoutMaxShared);
  }
  if (!shape.together) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster_x > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster_x, 1, 1};
  }
#endif
  const cudaLaunchConfig_t config{dim3(shape.blocks_x, shape.blocks_y, shape.blocks_z),
                                  dim3(shape.threads),
                                  static_cast<size_t>(shape.shared_bytes),
                                  static_cast<cudaStream_t>(context.queue),
                                  attributes,
                                  count};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace ingot::rt
