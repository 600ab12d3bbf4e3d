#include "runtime/host/executor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "runtime/cpu/thread_pool.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

constexpr size_t HugePage = size_t{2} << 20;

/// This file is built for any processor; INGOT_MARCH says what the kernels were built for.
void check_processor() {
#if defined(__x86_64__) && defined(INGOT_MARCH)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if ((strcmp(INGOT_MARCH, "x86-64-v3") == 0 && !avx2) ||
      (strcmp(INGOT_MARCH, "x86-64-v4") == 0 && !avx512)) {
    fail(MachineLacks,
         "this program needs an %s processor; for this one, compile again with INGOT_MARCH=x86-64 "
         "in the environment",
         INGOT_MARCH);
  }
#endif
}

char* allocate_arena(size_t bytes) {
  void* arena = nullptr;
  if (posix_memalign(&arena, bytes >= HugePage ? HugePage : 256, bytes > 0 ? bytes : 1) != 0) {
    fail(MachineLacks, "out of memory: the model needs %s",
         size_text(static_cast<double>(bytes)).c_str());
  }
  if (bytes >= HugePage) madvise(arena, bytes, MADV_HUGEPAGE);
  // A value that no kernel wrote then shows as NaN or -1.
  return static_cast<char*>(memset(arena, 0xFF, bytes));
}

void copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) memcpy(to, from, bytes);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Model& model, const char* weights, int threads)
      : model_(model),
        pool_(threads > 0 ? threads : default_thread_count()),
        name_(text("CPU, %d thread%s", pool_.size(), pool_.size() == 1 ? "" : "s")),
        context_{allocate_arena(model.arena_bytes), weights, &fault_, &pool_} {}
  ~CpuExecutor() override { free(context_.arena); }

  const char* device_name() const override { return name_.c_str(); }
  size_t launch_count() const override { return model_.steps.size(); }
  bool overlaps_steps() const override { return false; }

  char* input(size_t index) override { return context_.arena + model_.inputs[index].offset; }
  const char* output(size_t index) const override {
    return context_.arena + model_.outputs[index].offset;
  }

  int run() override {
    fault_ = 0;
    for (const StepInfo& step : model_.steps) step.launch(context_);
    return fault_;
  }

  void enqueue(const void* const* inputs, void* const* outputs, void* /*stream*/) override {
    for (const TensorInfo& info : model_.inputs) {
      if (info.frozen == nullptr) copy(context_.arena + info.offset, *inputs++, info.bytes);
    }
    if (const int fault = run(); fault != 0) queued_fault_ = fault;
    for (const TensorInfo& info : model_.outputs) {
      if (void* to = *outputs++) copy(to, context_.arena + info.offset, info.bytes);
    }
  }

  int wait() override { return std::exchange(queued_fault_, 0); }
  void* thread_stream() const override { return nullptr; }

  double time_replays(size_t steps, int replays) override {
    const double start = now_us();
    for (int replay = 0; replay < replays; ++replay) {
      for (size_t i = 0; i < steps; ++i) model_.steps[i].launch(context_);
    }
    return (now_us() - start) / replays;
  }

  void time_steps(double* microseconds) override {
    for (size_t i = 0; i < model_.steps.size(); ++i) {
      const double start = now_us();
      model_.steps[i].launch(context_);
      microseconds[i] = now_us() - start;
    }
  }

 private:
  const Model& model_;
  ThreadPool pool_;
  std::string name_;
  int queued_fault_ = 0;
  alignas(256) int fault_ = 0;
  Context context_;
};

}  // namespace

Executor* open_executor(const Model& model, const char* weights, Placement placement) {
  check_processor();
  return new CpuExecutor(model, weights, placement.threads);
}

}  // namespace ingot::rt
