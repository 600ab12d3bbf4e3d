// How a warp-specialised block shares out its threads, registers and tiles.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::hopper {

inline constexpr int WarpgroupThreads = 128;
inline constexpr int MostMultiprocessors = 144;
inline constexpr int MaxSharedBytes = 227 * 1024;

INGOT_FN constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
INGOT_FN constexpr int least(int a, int b) { return a < b ? a : b; }
INGOT_FN constexpr int greatest(int a, int b) { return a < b ? b : a; }

/// Registers for each thread when a multiprocessor holds this many warps in its four quarters.
INGOT_FN constexpr int registers_with(int warps) {
  return least(248, 512 / divide_up(warps, 4) / 8 * 8);
}

/// Consumer warpgroups come first, then the producer. A consumer thread wants `Wanted` registers.
/// A `WideProducer` is a whole warpgroup at work; any other is one thread.
template <int Consumers, bool WideProducer, int Wanted, int SharedBytes, int MostResident = 3>
struct Roles {
  static_assert(Consumers >= 1 && Consumers <= 3);
  static_assert(SharedBytes <= MaxSharedBytes, "too many stages for shared memory");

  static constexpr int ConsumerWarps = 4 * Consumers;
  static constexpr int BusyWarps = ConsumerWarps + (WideProducer ? 4 : 1);

  // The system keeps 1 KiB for each block.
  static constexpr int Fit = least(MostResident, (MaxSharedBytes + 1024) / (SharedBytes + 1024));
  static constexpr int ResidentBlocks = Fit >= 3 && registers_with(3 * BusyWarps) >= Wanted   ? 3
                                        : Fit >= 2 && registers_with(2 * BusyWarps) >= Wanted ? 2
                                                                                              : 1;

  /// Whether the producer hands registers to the consumers, which takes a whole warpgroup.
  /// Such a block claims all registers, and so leaves no room for the next kernel to start.
  static constexpr bool Trades =
      ResidentBlocks == 1 && Consumers > 1 && (MostResident == 1 || Wanted > 120);
  static constexpr int Threads = Trades ? (Consumers + 1) * WarpgroupThreads : BusyWarps * 32;
  static constexpr int EvenRegisters = registers_with(ResidentBlocks * Threads / 32);
  static constexpr int ProducerRegisters =
      Consumers == 2 ? (WideProducer ? 88 : 40) : (WideProducer ? 80 : 32);
  static constexpr int ConsumerRegisters =
      Trades ? EvenRegisters + (EvenRegisters - ProducerRegisters) / Consumers : EvenRegisters;

  static INGOT_DEVICE void become_producer() {
    if constexpr (Trades)
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(ProducerRegisters));
  }

  static INGOT_DEVICE void become_consumer() {
    if constexpr (Trades)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(ConsumerRegisters));
  }
};

/// Makes so many warpgroups issue their products in turn, each as often as the others. Named
/// barrier 1 + g joins warpgroup g and the one before it.
template <int Groups>
struct Relay {
  int group;

  INGOT_DEVICE void begin() const {
    if (group == Groups - 1) pass();
  }
  INGOT_DEVICE void await() const {
    if constexpr (Groups > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  INGOT_DEVICE void pass() const {
    const int next = group == Groups - 1 ? 0 : group + 1;
    if constexpr (Groups > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + next) : "memory");
  }
  INGOT_DEVICE void end() const {
    if (group == 0) await();
  }
};

/// Tells the compiler that all lanes agree, so that descriptors stay in uniform registers.
INGOT_DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }
INGOT_DEVICE int uniform_warp_index() { return uniform(thread_index() / 32); }

INGOT_DEVICE int lane_in_warp() { return static_cast<int>(threadIdx.x % 32); }

/// True in one lane. All 32 lanes call it.
INGOT_DEVICE bool elect_lane() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

}  // namespace ingot::rt::hopper
