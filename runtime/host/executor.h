// Runs a model on its target. A program links runtime/cpu/executor.cpp or
// runtime/cuda/executor.cpp.
#pragma once

#include <cstddef>
#include <ctime>

#include "runtime/host/text.h"
#include "runtime/model.h"

namespace ingot::rt {

class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual const char* device_name() const = 0;
  virtual size_t launch_count() const = 0;

  /// Host memory for an input that is not frozen, and for an output.
  virtual char* input(size_t index) = 0;
  virtual const char* output(size_t index) const = 0;

  /// Runs once, from input() to output(). Returns the fault word.
  virtual int run() = 0;

  /// Queues a run on the caller's tensors, which are in host or device memory. `inputs` leaves out
  /// the frozen ones, and a null output is skipped. `stream` is a cudaStream_t, on a GPU.
  virtual void enqueue(const void* const* inputs, void* const* outputs, void* stream) = 0;
  /// Waits for the queued runs. Returns the fault word of one of them, if any has one.
  virtual int wait() = 0;
  /// A stream of the calling thread's own, which follows work on CUDA's default stream.
  virtual void* thread_stream() const = 0;

  /// Microseconds for each of `replays` back-to-back runs of the first `steps` steps, on the inputs
  /// of the last run() and with no copies.
  virtual double time_replays(size_t steps, int replays) = 0;
  /// Runs once, timing each step on its own.
  virtual void time_steps(double* microseconds) = 0;
  /// Whether a step may start before the last has ended, so that time_steps() overstates.
  virtual bool overlaps_steps() const = 0;
  /// The least time that the step's bytes or operations need at the rated speeds; 0 if unknown.
  virtual double roofline_us(const StepInfo& /*step*/) const { return 0; }
};

struct Placement {
  int device = 0;   ///< On a GPU.
  int threads = 0;  ///< On the CPU. Zero gives the default.
};

/// Throws Failure if the machine cannot run the model. The caller deletes the result. Executors on
/// one device share the weights; open and delete them one at a time.
Executor* open_executor(const Model& model, const char* weights, Placement placement = {});

/// The node that a fault word stands for.
inline const char* faulty_node(const Model& model, size_t fault) {
  return fault <= model.fault_sites.size() ? model.fault_sites[fault - 1] : "?";
}

[[noreturn]] inline void fail_on_fault(const Model& model, int fault) {
  fail(BadInput, "node '%s' met an index that is out of range; check the inputs' values",
       faulty_node(model, fault));
}

/// Microseconds on a steady clock.
inline double now_us() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

}  // namespace ingot::rt
