#include "runtime/host/executor.h"

#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/cuda/step_graphs.h"
#include "runtime/host/guards.h"
#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

using DeviceMemory = Owned<void*, cudaFree>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

void create(Event& event) { check(cudaEventCreate(&event.handle), "creating an event"); }

double microseconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(cudaEventSynchronize(end.handle), "running the model");
  check(cudaEventElapsedTime(&milliseconds, start.handle, end.handle), "reading the time");
  return 1e3 * milliseconds;
}

/// One kernel for all of a run's tensors starts sooner than the driver's copies, one after another.
/// Past this size that no longer counts.
constexpr size_t MostKernelCopyBytes = size_t{2} << 20;

/// How many of the steps it takes to include all that may fail.
size_t steps_until_checked(List<StepInfo> steps) {
  size_t count = steps.size();
  while (count > 0 && !steps[count - 1].checks) --count;
  return count;
}

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const Model& model, const char* weights, int device)
      : model_(model),
        device_(device),
        name_(check_gpu(model.target, device)),
        cuda_(context_on(device)),
        members_scope_(cuda_) {
    cudaGetLastError();  // An earlier executor's failure must not be taken for a launch's.
    check(cudaStreamCreateWithFlags(&own_stream_.handle, cudaStreamNonBlocking), "starting");
    stream_ = own_stream_.handle;
    for (Event& event : marks_) create(event);
    for (Event* event : {&returned_, &checkpoint_})
      check(cudaEventCreateWithFlags(&event->handle, cudaEventDisableTiming), "starting");
    by_kernel_.reserve(model.variants[0].inputs.size() + model.variants[0].outputs.size());
    context_.queue = own_stream_.handle;
    context_.fault = reinterpret_cast<int*>(allocate(fault_, sizeof(int)));
    if (open_guards != nullptr) {
      guards_.reset(open_guards(weights));
      context_.weights = context_.arena = guards_->base();
    } else {
      context_.arena = allocate(arena_, model.arena_bytes);
      context_.weights = share_weights(weights);
      // A value that no kernel wrote then shows as NaN or -1.
      check(cudaMemset(arena_.handle, 0xFF, model.arena_bytes), "filling the arena");
    }
    seen_fault_ = reinterpret_cast<int*>(host_memory(sizeof(int)));
    *seen_fault_ = 0;
    check(cudaMemset(fault_.handle, 0, sizeof(int)), "clearing the fault word");
    check(cudaDeviceSynchronize(), "copying the weights");
    if (const LineCopy word = fault_copy(); launch_copies_and_watch != nullptr) {
      launch_copying_kernel({&word, 1}, {});  // Loads it, which a run should not wait for.
      check(cudaStreamSynchronize(stream_), "starting");
    }
    members_scope_.reset();
  }
  ~CudaExecutor() override { members_scope_.emplace(cuda_); }

  const char* device_name() const override { return name_.c_str(); }
  const Context& context() const override { return context_; }
  bool overlaps_steps() const override { return true; }

  double roofline_us(const StepInfo& step) const override {
    const auto rated = [this](cudaDeviceAttr attribute) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, attribute, device_), "reading the GPU's clocks");
      return static_cast<double>(value);
    };
    // Clocks are in kHz, and memory moves its bus width in bits twice a cycle.
    const double bytes_per_us =
        rated(cudaDevAttrMemoryClockRate) * rated(cudaDevAttrGlobalMemoryBusWidth) / 4e3;
    const double cycles_per_us =
        rated(cudaDevAttrClockRate) * rated(cudaDevAttrMultiProcessorCount) / 1e3;
    if (bytes_per_us * cycles_per_us * step.operations_per_cycle == 0) return 0;
    return __builtin_fmax(step.bytes / bytes_per_us,
                          step.operations / step.operations_per_cycle / cycles_per_us);
  }

  char* host_memory(size_t bytes) override {
    const ContextScope scope(cuda_);
    void*& block = pinned_.emplace_back().handle;
    check(cudaMallocHost(&block, bytes > 0 ? bytes : 1), "allocating pinned memory");
    return static_cast<char*>(block);
  }

  char* device_memory(size_t bytes) override {
    const ContextScope scope(cuda_);
    return allocate(scratch_.emplace_back(), bytes);
  }

  size_t prepare(size_t variant) override {
    const ContextScope scope(cuda_);
    const size_t steps = model_.runnable(variant).steps.size();
    return step_by_step_ ? steps : graphs_.prepare(variant, 0, steps);
  }

  void launch(size_t variant, size_t steps, bool is_full) override {
    const ContextScope scope(cuda_);
    const List<StepInfo> all = model_.runnable(variant).steps;
    if (steps > all.size()) steps = all.size();
    if (step_by_step_) {
      check(cudaStreamSynchronize(stream_), "copying the inputs");
      for (size_t i = 0; i < steps; ++i) graphs_.launch_step(all, i, true);
    } else if (has_checkpoints_) {
      const size_t checked = steps_until_checked({all.items, steps});
      replay({variant, 0, checked, is_full});
      if (checked > 0) fetch_fault();
      record(checkpoint_);
      replay({variant, checked, steps, is_full});
    } else {
      replay({variant, 0, steps, is_full});
    }
  }

  void launch_kernels(void (*function)(const void*, const Context&),
                      const void* argument) override {
    const ContextScope scope(cuda_);
    function(argument, context_);
    check(cudaGetLastError(), "launching a kernel");
  }

  void copy_lines(const LineCopy& lines) override {
    constexpr size_t LongestPitch = INT32_MAX;
    if (lines.bytes == 0 || lines.count == 0) return;
    const ContextScope scope(cuda_);
    if (lines.count > 1 && lines.to_pitch <= LongestPitch && lines.from_pitch <= LongestPitch) {
      check(cudaMemcpy2DAsync(lines.to, lines.to_pitch, lines.from, lines.from_pitch, lines.bytes,
                              lines.count, cudaMemcpyDefault, stream_),
            "copying rows of a tensor");
      return;
    }
    for (size_t i = 0; i < lines.count; ++i) {
      check(cudaMemcpyAsync(lines.to + i * lines.to_pitch, lines.from + i * lines.from_pitch,
                            lines.bytes, cudaMemcpyDefault, stream_),
            "copying a tensor");
    }
  }

  void copy_all(List<LineCopy> copies, const Watch& watch) override {
    if (!has_copying_kernel()) return Executor::copy_all(copies, watch);
    const ContextScope scope(cuda_);
    by_kernel_.clear();
    for (const LineCopy& lines : copies) {
      const size_t bytes = lines.bytes * lines.count;
      if (bytes > 0 && bytes <= MostKernelCopyBytes && is_on_device(lines.to) &&
          is_on_device(lines.from)) {
        by_kernel_.push_back(lines);
      } else {
        copy_lines(lines);
      }
    }
    launch_copying_kernel({by_kernel_.data(), by_kernel_.size()}, watch);
  }

  void zero(char* in_arena, size_t bytes) override {
    const ContextScope scope(cuda_);
    if (bytes > 0) check(cudaMemsetAsync(in_arena, 0, bytes, stream_), "clearing the state");
  }

  void mark(int slot) override { record(marks_[slot]); }
  void await_mark(int slot) override {
    const ContextScope scope(cuda_);
    check(cudaEventSynchronize(marks_[slot].handle), "running the model");
  }
  double microseconds_between_marks(int first, int second) override {
    const ContextScope scope(cuda_);
    return microseconds_between(marks_[first], marks_[second]);
  }

  int wait() override {
    const ContextScope scope(cuda_);
    if (borrows_) {
      check(cudaEventSynchronize(returned_.handle), "running the model");
    } else {
      fetch_fault();
      check(cudaStreamSynchronize(stream_), "running the model");
    }
    if (guards_ != nullptr) guards_->check();
    const int fault = std::exchange(*seen_fault_, 0);
    if (fault != 0) {
      check(cudaMemsetAsync(fault_.handle, 0, sizeof(int), own_stream_.handle), "clearing a fault");
      check(cudaStreamSynchronize(own_stream_.handle), "clearing a fault");
    }
    return fault;
  }

  bool may_have_failed() const override {
    return !borrows_ || __atomic_load_n(seen_fault_, __ATOMIC_RELAXED) != 0;
  }

  void add_checkpoints() override {
    if (step_by_step_) return;
    const ContextScope scope(cuda_);
    for (size_t variant = 0; variant < model_.variants.size(); ++variant) {
      const List<StepInfo> steps = model_.variants[variant].steps;
      const size_t checked = steps_until_checked(steps);
      if (checked > 0) graphs_.prepare(variant, 0, checked);
      if (checked < steps.size()) graphs_.prepare(variant, checked, steps.size());
    }
    has_checkpoints_ = true;
  }

  int await_checkpoint() override {
    if (!has_checkpoints_) return wait();
    const ContextScope scope(cuda_);
    check(cudaEventSynchronize(checkpoint_.handle), "running the model");
    return may_have_failed() ? wait() : 0;
  }

  void borrow_stream(void* stream) override {
    const ContextScope scope(cuda_);
    if (!borrows_) check(cudaStreamSynchronize(own_stream_.handle), "starting");
    borrows_ = true;
    stream_ = static_cast<cudaStream_t>(stream);
    // The last run may be on another stream, and still be using the arena.
    check(cudaStreamWaitEvent(stream_, returned_.handle), "waiting for the last run");
  }

  void return_stream() override {
    if (!has_checkpoints_) fetch_fault();
    record(returned_);
    stream_ = own_stream_.handle;
  }

  void* thread_stream() const override { return cudaStreamPerThread; }

  void time_steps(size_t variant, double* microseconds) override {
    const ContextScope scope(cuda_);
    const List<StepInfo> steps = model_.runnable(variant).steps;
    std::vector<Event> events(steps.size() + 1);
    for (Event& event : events) create(event);
    // Lets the host run ahead, so that its launch overhead is not what gets timed.
    for (int i = 0; i < 3; ++i) launch(variant, steps.size(), false);
    record(events[0]);
    for (size_t i = 0; i < steps.size(); ++i) {
      graphs_.launch_step(steps, i, false);
      record(events[i + 1]);
    }
    for (size_t i = 0; i < steps.size(); ++i) {
      microseconds[i] = microseconds_between(events[i], events[i + 1]);
    }
  }

 private:
  char* allocate(DeviceMemory& memory, size_t bytes) const {
    const cudaError_t error = cudaMalloc(&memory.handle, bytes > 0 ? bytes : 1);
    if (error == cudaErrorMemoryAllocation) {
      fail(MachineLacks, "the %s has too little free memory: the model needs %s", name_.c_str(),
           size_text(static_cast<double>(model_.weight_bytes + model_.arena_bytes)).c_str());
    }
    check(error, "allocating memory");
    return static_cast<char*>(memory.handle);
  }

  const char* share_weights(const char* weights) {
    // Never destroyed, since other threads may still open executors while the process exits.
    static auto& in_context = *new std::map<CUcontext, std::weak_ptr<DeviceMemory>>;
    weights_ = in_context[cuda_].lock();
    if (weights_ == nullptr) {
      weights_ = std::make_shared<DeviceMemory>();
      check(cudaMemcpy(allocate(*weights_, model_.weight_bytes), weights, model_.weight_bytes,
                       cudaMemcpyHostToDevice),
            "copying the weights");
      in_context[cuda_] = weights_;
    }
    return static_cast<const char*>(weights_->handle);
  }

  LineCopy fault_copy() const {
    return {reinterpret_cast<char*>(seen_fault_),
            0,
            static_cast<char*>(fault_.handle),
            0,
            sizeof(int),
            1};
  }

  void fetch_fault() {
    if (model_.fault_sites.size() == 0) return;
    const ContextScope scope(cuda_);
    const LineCopy word = fault_copy();
    if (has_copying_kernel()) return launch_copying_kernel({&word, 1}, {});
    copy_lines(word);
  }

  void record(const Event& event) const {
    const ContextScope scope(cuda_);
    check(cudaEventRecord(event.handle, stream_), "recording an event");
  }

  /// Whether the copying kernel can reach it. Only a library's caller brings such memory.
  bool is_on_device(const void* pointer) const {
    if (static_cast<size_t>(static_cast<const char*>(pointer) - context_.arena) <
        model_.arena_bytes) {
      return true;
    }
    cudaPointerAttributes found{};
    if (cudaPointerGetAttributes(&found, pointer) != cudaSuccess) cudaGetLastError();
    return found.type == cudaMemoryTypeDevice && found.device == device_ &&
           found.devicePointer == pointer;
  }

  bool has_copying_kernel() const { return launch_copies_and_watch != nullptr && borrows_; }

  void launch_copying_kernel(List<LineCopy> copies, const Watch& watch) const {
    Context on_stream = context_;
    on_stream.queue = stream_;
    launch_copies_and_watch(copies, watch, on_stream);
    check(cudaGetLastError(), "copying tensors");
  }

  void replay(const StepGraphs::Part& part) {
    if (part.first == part.end) return;
    check(cudaGraphLaunch(graphs_.captured(part).graph.handle, stream_), "running the model");
  }

  const Model& model_;
  const int device_;
  const bool step_by_step_ = getenv("INGOT_SYNC") != nullptr;
  std::string name_;
  CUcontext cuda_;
  /// Held while the members below are made, and again while they are freed.
  std::optional<ContextScope> members_scope_;
  Owned<cudaStream_t, cudaStreamDestroy> own_stream_;
  cudaStream_t stream_ = nullptr;  ///< Its own, or the one that is borrowed.
  bool borrows_ = false, has_checkpoints_ = false;
  Event marks_[Marks], returned_, checkpoint_;
  DeviceMemory arena_, fault_;
  std::shared_ptr<DeviceMemory> weights_;
  std::unique_ptr<Guards> guards_;
  std::deque<Owned<void*, cudaFreeHost>> pinned_;
  std::deque<DeviceMemory> scratch_;
  int* seen_fault_ = nullptr;
  std::vector<LineCopy> by_kernel_;
  Context context_{};
  StepGraphs graphs_{model_, context_, name_};
};

}  // namespace

int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

Executor* open_executor(const Model& model, const char* weights, Placement placement) {
  return new CudaExecutor(model, weights, placement.device);
}

}  // namespace ingot::rt
