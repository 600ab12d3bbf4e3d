#include "runtime/host/executor.h"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

void check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  const bool in_kernel = error >= cudaErrorIllegalAddress && error <= cudaErrorLaunchFailure;
  fail(MachineLacks, "CUDA failed while %s: %s%s", doing, cudaGetErrorString(error),
       in_kernel && getenv("INGOT_SYNC") == nullptr ? ". INGOT_SYNC=1 names the kernel" : "");
}

/// Returns the GPU's name.
std::string check_gpu(const char* target, int device) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    fail(MachineLacks,
         "no NVIDIA driver was found. This program needs an %s GPU; without one, compile with "
         "--target cpu",
         target);
  }
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail(
        MachineLacks,
        "the NVIDIA driver supports CUDA %d.%d, and this program needs %d.0; update the driver, or "
        "compile with an older toolkit",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  cudaDeviceProp gpu{};
  if (const cudaError_t error = cudaGetDeviceProperties(&gpu, device); error != cudaSuccess) {
    fail(MachineLacks, "this program needs an %s GPU, and none can be used: %s", target,
         cudaGetErrorString(error));
  }
  const long built_for = strtol(target + sizeof("sm_") - 1, nullptr, 10);
  const long present = 10L * gpu.major + gpu.minor;
  // sm_90 code uses instructions that no later GPU has. The others carry PTX for later GPUs.
  if (built_for == 90 ? present != 90 : present < built_for) {
    fail(MachineLacks,
         "this program was compiled for %s, but the %s is sm_%ld; use --target sm_%ld", target,
         gpu.name, present, present);
  }
  return gpu.name;
}

/// Owns one object of the CUDA runtime.
template <class T, cudaError_t (*Release)(T)>
struct Owned {
  T handle = nullptr;

  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle != nullptr) Release(handle);
  }
};

using DeviceMemory = Owned<void*, cudaFree>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

/// Makes a device the calling thread's for a while.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(cudaGetDevice(&earlier_), "choosing the GPU");
    if (earlier_ != device_) check(cudaSetDevice(device_), "choosing the GPU");
  }
  ~DeviceScope() {
    if (earlier_ != device_) cudaSetDevice(earlier_);
  }

 private:
  int device_, earlier_ = 0;
};

void create(Event& event) { check(cudaEventCreate(&event.handle), "creating an event"); }

double microseconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(cudaEventSynchronize(end.handle), "running the model");
  check(cudaEventElapsedTime(&milliseconds, start.handle, end.handle), "reading the time");
  return 1e3 * milliseconds;
}

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const Model& model, const char* weights, int device)
      : model_(model),
        device_(device),
        name_(check_gpu(model.target, device)),
        graphs_(model.steps.size() + 1) {
    const DeviceScope scope(device_);
    cudaGetLastError();  // An earlier executor's failure must not be taken for a launch's.
    check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "starting");
    create(start_);
    create(end_);
    context_ = {allocate(arena_, model.arena_bytes), share_weights(weights),
                reinterpret_cast<int*>(allocate(fault_, sizeof(int))), stream_.handle};
    allocate_staging();
    // A value that no kernel wrote then shows as NaN or -1.
    check(cudaMemset(arena_.handle, 0xFF, model.arena_bytes), "filling the arena");
    check(cudaMemset(fault_.handle, 0, sizeof(int)), "clearing the fault word");
    check(cudaDeviceSynchronize(), "copying the weights");
    if (!step_by_step_) graph(model.steps.size());
  }

  const char* device_name() const override { return name_.c_str(); }
  size_t launch_count() const override { return launches_; }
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

  char* input(size_t index) override { return staged(index); }
  const char* output(size_t index) const override { return staged(model_.inputs.size() + index); }

  int run() override {
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      const TensorInfo& info = model_.inputs[i];
      if (info.frozen == nullptr) copy(context_.arena + info.offset, staged(i), info.bytes);
    }
    if (step_by_step_) {
      for (size_t i = 0; i < model_.steps.size(); ++i) launch(i, true);
    } else {
      replay(graph(model_.steps.size()));
    }
    for (size_t i = 0; i < model_.outputs.size(); ++i) {
      const TensorInfo& info = model_.outputs[i];
      copy(staged(model_.inputs.size() + i), context_.arena + info.offset, info.bytes);
    }
    int& fault = staged_fault();
    fault = 0;
    if (model_.fault_sites.size() > 0) copy(&fault, fault_.handle, sizeof(int));
    check(cudaStreamSynchronize(stream_.handle), "running the model");
    if (fault != 0) {
      check(cudaMemsetAsync(fault_.handle, 0, sizeof(int), stream_.handle), "clearing the fault");
    }
    return fault;
  }

  void enqueue(const void* const* inputs, void* const* outputs, void* erased) override {
    const DeviceScope scope(device_);
    auto* const stream = static_cast<cudaStream_t>(erased);
    // The last run may be on another stream, and still be using the arena.
    check(cudaStreamWaitEvent(stream, end_.handle), "waiting for the last run");
    for (const TensorInfo& info : model_.inputs) {
      if (info.frozen == nullptr) copy(context_.arena + info.offset, *inputs++, info.bytes, stream);
    }
    check(cudaGraphLaunch(graph(model_.steps.size()), stream), "running the model");
    for (const TensorInfo& info : model_.outputs) {
      if (void* to = *outputs++) copy(to, context_.arena + info.offset, info.bytes, stream);
    }
    if (model_.fault_sites.size() > 0) copy(&staged_fault(), fault_.handle, sizeof(int), stream);
    check(cudaEventRecord(end_.handle, stream), "recording an event");
  }

  int wait() override {
    const DeviceScope scope(device_);
    check(cudaEventSynchronize(end_.handle), "running the model");
    const int fault = std::exchange(staged_fault(), 0);
    if (fault != 0) {
      check(cudaMemsetAsync(fault_.handle, 0, sizeof(int), stream_.handle), "clearing the fault");
      record(end_);
    }
    return fault;
  }

  void* thread_stream() const override { return cudaStreamPerThread; }

  double time_replays(size_t steps, int replays) override {
    cudaGraphExec_t timed = graph(steps);
    // Keeps the GPU busy while the timed replays are queued, and fills its caches.
    replay(timed);
    record(start_);
    for (int i = 0; i < replays; ++i) replay(timed);
    record(end_);
    return microseconds_between(start_, end_) / replays;
  }

  void time_steps(double* microseconds) override {
    const size_t steps = model_.steps.size();
    std::vector<Event> events(steps + 1);
    for (Event& event : events) create(event);
    // Lets the host run ahead, so that its launch overhead is not what gets timed.
    for (int i = 0; i < 3; ++i) replay(graph(steps));
    record(events[0]);
    for (size_t i = 0; i < steps; ++i) {
      launch(i, false);
      record(events[i + 1]);
    }
    for (size_t i = 0; i < steps; ++i) {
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
    static std::map<int, std::weak_ptr<DeviceMemory>> on_device;
    weights_ = on_device[device_].lock();
    if (weights_ == nullptr) {
      weights_ = std::make_shared<DeviceMemory>();
      check(cudaMemcpy(allocate(*weights_, model_.weight_bytes), weights, model_.weight_bytes,
                       cudaMemcpyHostToDevice),
            "copying the weights");
      on_device[device_] = weights_;
    }
    return static_cast<const char*>(weights_->handle);
  }

  /// Pinned memory holds the fault word, the inputs and the outputs.
  void allocate_staging() {
    constexpr size_t Alignment = 256;
    size_t bytes = Alignment;
    for (const List<TensorInfo>& tensors : {model_.inputs, model_.outputs}) {
      for (const TensorInfo& info : tensors) {
        staging_offsets_.push_back(bytes);
        bytes += (info.bytes + Alignment - 1) / Alignment * Alignment;
      }
    }
    check(cudaMallocHost(&staging_.handle, bytes), "allocating pinned memory");
    staged_fault() = 0;
  }

  int& staged_fault() const { return *static_cast<int*>(staging_.handle); }

  char* staged(size_t tensor) const {
    return static_cast<char*>(staging_.handle) + staging_offsets_[tensor];
  }

  void copy(void* to, const void* from, size_t bytes) const {
    copy(to, from, bytes, stream_.handle);
  }

  static void copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying a tensor");
  }

  void record(const Event& event) const {
    check(cudaEventRecord(event.handle, stream_.handle), "recording an event");
  }

  void replay(cudaGraphExec_t graph) const {
    check(cudaGraphLaunch(graph, stream_.handle), "running the model");
  }

  void launch(size_t index, bool wait) const {
    const StepInfo& step = model_.steps[index];
    step.launch(context_);
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess && wait) error = cudaStreamSynchronize(stream_.handle);
    if (error == cudaSuccess) return;
    check(error, text("launching step %zu, %s (%s), compiled for %s, on the %s", index, step.kernel,
                      step.nodes, model_.target, name_.c_str())
                     .c_str());
  }

  /// The first `steps` steps as one graph, captured on first use.
  cudaGraphExec_t graph(size_t steps) {
    cudaGraphExec_t& ready = graphs_[steps].handle;
    if (ready != nullptr) return ready;
    // Relaxed, because a step's first launch may set up a library.
    check(cudaStreamBeginCapture(stream_.handle, cudaStreamCaptureModeRelaxed), "starting a graph");
    for (size_t i = 0; i < steps; ++i) launch(i, false);
    Owned<cudaGraph_t, cudaGraphDestroy> captured;
    check(cudaStreamEndCapture(stream_.handle, &captured.handle), "capturing the graph");
    check(cudaGraphInstantiate(&ready, captured.handle, 0), "preparing the graph");
    if (steps == model_.steps.size()) {
      check(cudaGraphGetNodes(captured.handle, nullptr, &launches_), "counting kernels");
    }
    return ready;
  }

  const Model& model_;
  const int device_;
  const bool step_by_step_ = getenv("INGOT_SYNC") != nullptr;
  std::string name_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event start_, end_;
  DeviceMemory arena_, fault_;
  std::shared_ptr<DeviceMemory> weights_;
  Owned<void*, cudaFreeHost> staging_;
  std::vector<size_t> staging_offsets_;
  std::vector<Owned<cudaGraphExec_t, cudaGraphExecDestroy>> graphs_;
  Context context_{};
  size_t launches_ = 0;
};

}  // namespace

Executor* open_executor(const Model& model, const char* weights, Placement placement) {
  return new CudaExecutor(model, weights, placement.device);
}

}  // namespace ingot::rt
