#include "runtime/host/executor.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/cpu/kernels.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/host/guards.h"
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
#elif defined(__aarch64__) && defined(INGOT_MARCH)
  if (strstr(INGOT_MARCH, "+dotprod") != nullptr && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) {
    fail(MachineLacks,
         "this program needs an %s processor; for this one, compile again with INGOT_MARCH=armv8-a "
         "in the environment",
         INGOT_MARCH);
  }
#endif
  if (chosen_kernels() != nullptr) return;
  std::string names;
  for (const Kernels* set : usable_kernels())
    names.append(names.empty() ? "" : ", ").append(set->name);
  fail(BadInput, "INGOT_KERNELS is '%s'; unset it, or give one that this processor runs: %s",
       printable(getenv("INGOT_KERNELS")).c_str(), names.c_str());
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

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Model& model, const char* weights, int threads)
      : model_(model),
        pool_(threads > 0 ? threads : default_thread_count()),
        name_(text("CPU, %d thread%s", pool_.size(), pool_.size() == 1 ? "" : "s")),
        guards_(open_guards != nullptr ? open_guards(weights) : nullptr),
        context_{nullptr, weights, &fault_, &pool_} {
    if (guards_ != nullptr) {
      context_.weights = context_.arena = guards_->base();
    } else {
      context_.arena = host_memory(model.arena_bytes);
    }
  }
  ~CpuExecutor() override {
    for (char* block : host_blocks_) free(block);
  }

  const char* device_name() const override { return name_.c_str(); }
  const Context& context() const override { return context_; }
  bool overlaps_steps() const override { return false; }
  char* host_memory(size_t bytes) override {
    return host_blocks_.emplace_back(allocate_arena(bytes));
  }
  char* device_memory(size_t bytes) override { return host_memory(bytes); }

  size_t prepare(size_t variant) override { return model_.runnable(variant).steps.size(); }

  void launch(size_t variant, size_t steps, bool is_full) override {
    context_.is_full = is_full;
    const List<StepInfo> all = model_.runnable(variant).steps;
    for (size_t i = 0; i < steps && i < all.size(); ++i) all[i].run(context_);
  }

  void copy_lines(const LineCopy& lines) override {
    for (size_t i = 0; i < lines.count && lines.bytes > 0; ++i) {
      memcpy(lines.to + i * lines.to_pitch, lines.from + i * lines.from_pitch, lines.bytes);
    }
  }

  void zero(char* in_arena, size_t bytes) override { memset(in_arena, 0, bytes); }

  void mark(int slot) override { marks_[slot] = now_us(); }
  void await_mark(int /*slot*/) override {}
  double microseconds_between_marks(int first, int second) override {
    return marks_[second] - marks_[first];
  }
  int wait() override {
    if (guards_ != nullptr) guards_->check();
    return std::exchange(fault_, 0);
  }

  void time_steps(size_t variant, double* microseconds) override {
    for (const StepInfo& step : model_.runnable(variant).steps) {
      const double start = now_us();
      step.run(context_);
      *microseconds++ = now_us() - start;
    }
  }

 private:
  const Model& model_;
  ThreadPool pool_;
  std::string name_;
  std::unique_ptr<Guards> guards_;
  std::vector<char*> host_blocks_;
  double marks_[Marks]{};
  alignas(256) int fault_ = 0;
  Context context_;
};

}  // namespace

Executor* open_executor(const Model& model, const char* weights, Placement placement) {
  check_processor();
  return new CpuExecutor(model, weights, placement.threads);
}

}  // namespace ingot::rt
