// Calls every function of the CUDA executor, on the GPU that $GPU names. Links with fake_cuda.cpp.
#include <cstdio>
#include <memory>

#include "runtime/cuda/device.h"
#include "runtime/cuda/launch_failure.h"
#include "runtime/guard/layout.h"
#include "runtime/host/executor.h"

namespace ingot::rt {

GuardedLayout guarded_layout() {
  static constexpr GuardedBuffer buffers[]{{0, 3 * GuardGranule - 16, 16, -1},
                                           {1, 5 * GuardGranule, 16, 0}};
  return {{buffers, 2}, 7 * GuardGranule};
}

namespace {

void step(const Context& context) {
  if (getenv("REFUSE") != nullptr) throw LaunchFailure{"a library", "it refused", 7};
  if (getenv("OVERRUN") != nullptr) context.arena[guarded_layout().buffers[0].offset - 2] = 0;
}

void use_executor(int device) {
  const StepInfo steps[]{{"the_kernel", "the node", 1, 1, step}};
  const Variant variants[]{{.steps = {steps, 1}}};
  const char weights[16]{};
  const Model model{.target = "sm_80", .variants = {variants, 1}, .weight_bytes = sizeof(weights)};
  const std::unique_ptr<Executor> executor(open_executor(model, weights, {device}));
  double microseconds = 0;
  executor->prepare(0);
  executor->mark(0);
  executor->copy(executor->device_memory(4), executor->host_memory(4), 4);
  executor->launch(0, SIZE_MAX, false);
  executor->mark(1);
  executor->await_mark(1);
  executor->microseconds_between_marks(0, 1);
  executor->time_steps(0, &microseconds);
  executor->roofline_us(steps[0]);
  executor->wait();
  executor->borrow_stream(executor->thread_stream());
  executor->zero(executor->device_memory(4), 4);
  executor->add_checkpoints();
  executor->launch(0, SIZE_MAX, false);
  executor->return_stream();
  executor->await_checkpoint();
  executor->wait();
}

}  // namespace
}  // namespace ingot::rt

int main() {
  CUcontext before = nullptr, after = nullptr;
  if (getenv("CALLER_ON_0") != nullptr) {
    cuDevicePrimaryCtxRetain(&before, 0);
    cuCtxPushCurrent(before);
  }
  try {
    const char* device = getenv("GPU");
    ingot::rt::use_executor(device != nullptr ? *device - '0' : 0);
  } catch (const ingot::rt::Failure& failure) {
    printf("error: %s\n", failure.message.c_str());
  }
  cuCtxGetCurrent(&after);
  if (after != before) puts("the caller's context has changed");
}
