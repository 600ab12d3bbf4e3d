// Shared-memory barriers, and the ring of buffers that a producer and its consumers share.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::hopper {

/// Where a shared address of this block lies in block `rank` of the cluster.
INGOT_DEVICE uint32_t address_in_block(uint32_t address, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// An mbarrier. A phase ends once all arrivals and all expected bytes are in.
struct Barrier {
  static constexpr int Bytes = 8;
  uint32_t address;

  INGOT_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  INGOT_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  INGOT_DEVICE void arrive_in_block(int rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(address, rank))
        : "memory");
  }

  INGOT_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  INGOT_DEVICE void expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Arrives when this thread's cp.async copies so far have landed.
  INGOT_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  INGOT_DEVICE void wait(int parity) const {
#ifdef INGOT_WATCHDOG
    // After four seconds, a store to address zero aborts the kernel. A trap instruction would make
    // ptxas hold the consumers to the register count at entry.
    asm volatile(
        "{.reg .pred p; .reg .u64 limit, now, null; mov.u64 null, 0;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
        "mov.u64 limit, %%globaltimer; add.u64 limit, limit, 4000000000;\n"
        "AGAIN: mov.u64 now, %%globaltimer; setp.gt.u64 p, now, limit;\n"
        "@p st.volatile.global.u32 [null], %0;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;\n"
        "DONE:}" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    asm volatile(
        "{.reg .pred p;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
#endif
  }
};

/// Orders ordinary accesses to shared memory before those of the copy engine and the tensor cores.
INGOT_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// The thread that initialised barriers calls this before the block or cluster synchronises.
INGOT_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_async_proxy();
}

INGOT_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

/// One party's position in a ring of buffers, each with a "full" and an "empty" barrier.
template <int Stages>
struct Ring {
  static constexpr int BarrierBytes = 2 * Stages * Barrier::Bytes;
  uint32_t barriers;
  int stage = 0;
  int parity = 0;

  INGOT_DEVICE Barrier full() const { return {barriers + stage * Barrier::Bytes}; }
  INGOT_DEVICE Barrier empty() const { return {barriers + (Stages + stage) * Barrier::Bytes}; }
  INGOT_DEVICE void await_full() const { full().wait(parity); }
  INGOT_DEVICE void await_empty() const { empty().wait(parity ^ 1); }

  INGOT_DEVICE void init(int fillers, int readers) const {
    INGOT_UNROLL
    for (int i = 0; i < Stages; ++i) {
      Ring{barriers, i}.full().init(fillers);
      Ring{barriers, i}.empty().init(readers);
    }
  }

  INGOT_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  INGOT_DEVICE void skip(int count) {
    const unsigned position = stage + count;
    stage = position % Stages;
    parity ^= position / Stages % 2;
  }
};

}  // namespace ingot::rt::hopper
