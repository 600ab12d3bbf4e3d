// Stands in for runtime/cuda/loop.cuh. An emulated launch has ended when it returns, so the host
// can read a loop's condition directly.
#pragma once

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt {

using LoopBody = void (*)(const Context&);

inline void launch_times(int64_t count, const Context& context, LoopBody body) {
  for (int64_t step = 0; step < count; ++step) body(context);
}

template <class Counter>
void launch_times(int64_t count, Counter* /*left*/, const Context& context, LoopBody body) {
  launch_times(count, context, body);
}

template <class Flag>
void launch_while(const Flag* condition, const Context& context, LoopBody body) {
  while (*condition && *context.fault == 0) body(context);
}

}  // namespace ingot::rt
