// Runs a model on its target. A program links runtime/cpu/executor.cpp or
// runtime/cuda/executor.cpp.
#pragma once

#include <cstddef>
#include <ctime>

#include "runtime/host/text.h"
#include "runtime/line_copies.h"
#include "runtime/model.h"

namespace ingot::rt {

/// A queue of copies and runs, which happen in order. On a GPU only wait() and await_*() wait.
/// Pointers may be to the host's memory or the target's. Runner is the easier way to run a model.
class Executor {
 public:
  static constexpr int Marks = 4;

  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual const char* device_name() const = 0;
  virtual const Context& context() const = 0;
  char* arena() const { return context().arena; }
  /// Host memory that copies reach without waiting, and the target's. Both last as long as the
  /// executor.
  virtual char* host_memory(size_t bytes) = 0;
  virtual char* device_memory(size_t bytes) = 0;

  /// Readies the variant ahead of its first launch. Returns its launches for each run.
  virtual size_t prepare(size_t variant) = 0;
  /// Runs a Model::runnable(), or its first `steps` steps, on what the arena holds.
  /// `is_full` is as in Context.
  virtual void launch(size_t variant, size_t steps, bool is_full) = 0;
  /// Lets a function queue kernels of its own.
  virtual void launch_kernels(void (*function)(const void*, const Context&), const void* argument) {
    function(argument, context());
  }
  template <class Job>
  void launch_jobs(void (*function)(List<Job>, const Context&), List<Job> jobs) {
    const auto bound = [&](const Context& context) { function(jobs, context); };
    using Bound = decltype(bound);
    launch_kernels(
        [](const void* call, const Context& context) { (*static_cast<Bound*>(call))(context); },
        &bound);
  }
  virtual void copy_lines(const LineCopy& lines) = 0;
  void copy(void* to, const void* from, size_t bytes) {
    copy_lines({static_cast<char*>(to), bytes, static_cast<const char*>(from), bytes, bytes, 1});
  }
  /// Copies that may happen in any order. The watched words are read with them.
  virtual void copy_all(List<LineCopy> copies, const Watch& watch) {
    for (const LineCopy& lines : copies) copy_lines(lines);
    for (const WatchedWord& word : watch.words) {
      if (__builtin_memcmp(word.place, &word.value, sizeof(word.value)) != 0) *watch.changed = 1;
    }
  }
  virtual void zero(char* in_arena, size_t bytes) = 0;

  /// Marks the queue's present end. `slot` is below Marks.
  virtual void mark(int slot) = 0;
  /// Waits for what came before the mark, while later work goes on.
  virtual void await_mark(int slot) = 0;
  virtual double microseconds_between_marks(int first, int second) = 0;
  /// Waits for everything. Returns the fault word of a run since the last wait, if any has one.
  virtual int wait() = 0;
  /// False if wait() is not needed to learn of a fault in the runs that have ended.
  virtual bool may_have_failed() const { return true; }

  /// Gives later runs on a borrowed stream a checkpoint, after their last step that may fail.
  virtual void add_checkpoints() {}
  /// Like wait(), but may return as soon as the last run has passed its checkpoint.
  virtual int await_checkpoint() { return wait(); }

  /// Work between these two goes to the caller's cudaStream_t, after all earlier work. A caller
  /// that borrows a stream once does so for all later work.
  virtual void borrow_stream(void* /*stream*/) {}
  virtual void return_stream() {}
  /// A stream of the calling thread's own, which follows work on CUDA's default stream.
  virtual void* thread_stream() const { return nullptr; }

  /// Runs once, timing each step on its own.
  virtual void time_steps(size_t variant, double* microseconds) = 0;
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

/// How many GPUs this process can see, or 0 if it cannot tell. The CPU target has no such function.
__attribute__((weak)) int gpu_count();

/// What a fault word stands for.
inline const char* fault_message(const Model& model, size_t fault) {
  return fault <= model.fault_sites.size() ? model.fault_sites[fault - 1] : "the run failed";
}

[[noreturn]] inline void fail_on_fault(const Model& model, int fault) {
  fail(BadInput, "%s", fault_message(model, fault));
}

/// Microseconds on a steady clock.
inline double now_us() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

}  // namespace ingot::rt
