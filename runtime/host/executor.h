// Runs a model on its target. A program links runtime/cpu/executor.cpp or
// runtime/cuda/executor.cpp.
#pragma once

#include <cstddef>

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

  /// Microseconds for each of `replays` back-to-back runs of the first `steps` steps, on the inputs
  /// of the last run() and with no copies.
  virtual double time_replays(size_t steps, int replays) = 0;
  /// Runs once, timing each step on its own.
  virtual void time_steps(double* microseconds) = 0;
  /// Whether a step may start before the last has ended, so that time_steps() overstates.
  virtual bool overlaps_steps() const = 0;
};

/// Throws Failure if the machine cannot run the model. The caller deletes the result.
Executor* open_executor(const Model& model, const char* weights);

/// Microseconds on a steady clock.
double now_us();

}  // namespace ingot::rt
