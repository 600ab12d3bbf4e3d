// Choosing a GPU, checking that it suits the program, and reporting CUDA's errors.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>

#include "runtime/host/text.h"

#if CUDART_VERSION < 12050
#error "Ingot's kernels need the CUDA Toolkit 12.5 or later"
#endif

/// A function of the driver, which is found at run time so that programs need not link libcuda.
/// Two steps, since cuda.h turns many names into those of later versions.
#define INGOT_DRIVER(function) driver_function<decltype(function)>(INGOT_SPELLING(function))
#define INGOT_SPELLING(name) #name

namespace ingot::rt {

template <class Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (function == nullptr) fail(MachineLacks, "the NVIDIA driver has no %s; update it", name);
  return reinterpret_cast<Function*>(function);
}

/// As CUDART_VERSION counts, or 0 if there is no driver.
inline int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

inline std::string version_text(int version) {
  return text("%d.%d", version / 1000, version % 1000 / 10);
}

inline void check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  std::string advice;
  if (error >= cudaErrorIllegalAddress && error <= cudaErrorLaunchFailure) {
    if (getenv("INGOT_SYNC") == nullptr) advice = ". INGOT_SYNC=1 names the kernel";
  } else if (error != cudaErrorMemoryAllocation && driver_version() < CUDART_VERSION) {
    advice = text(
        ". The driver supports CUDA %s and the program was built with %s, so a newer "
        "driver may help",
        version_text(driver_version()).c_str(), version_text(CUDART_VERSION).c_str());
  }
  fail(MachineLacks, "CUDA failed while %s: %s%s", doing, cudaGetErrorString(error),
       advice.c_str());
}

inline void check(CUresult error, const char* doing) {
  if (error == CUDA_SUCCESS) return;
  const char* cause = "an unknown error";
  INGOT_DRIVER(cuGetErrorString)(error, &cause);
  fail(MachineLacks, "CUDA failed while %s: %s", doing, cause != nullptr ? cause : "");
}

inline void require_driver(int needed, const char* reason) {
  if (driver_version() >= needed) return;
  fail(MachineLacks, "the NVIDIA driver supports CUDA %s, and this program needs %s%s",
       version_text(driver_version()).c_str(), version_text(needed).c_str(), reason);
}

/// Returns the GPU's name. Starts no context.
inline std::string check_gpu(const char* target, int device) {
  if (driver_version() == 0) {
    fail(MachineLacks,
         "no NVIDIA driver was found. This program needs an %s GPU; without one, compile with "
         "--target cpu",
         target);
  }
  require_driver(CUDART_VERSION / 1000 * 1000,
                 "; update the driver, or compile with an older toolkit");
  int count = 0;
  cudaDeviceProp gpu{};
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && device >= count) {
    fail(MachineLacks, "there is no GPU %d; this process can see %d", device, count);
  }
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&gpu, device);
  if (error != cudaSuccess) {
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
  // A driver runs machine code from any toolkit of its major version, but no later PTX than its
  // own.
  if (present / 10 != built_for / 10) {
    require_driver(CUDART_VERSION, text(" to run %s code on the %s; update the driver, or use "
                                        "--target sm_%ld",
                                        target, gpu.name, present)
                                       .c_str());
  }
  if (built_for >= 90) require_driver(12030, " to overlap its kernels; update the driver");
  return gpu.name;
}

/// The calling thread's context if it is on this device, or else the device's primary one.
inline CUcontext context_on(int ordinal) {
  CUdevice device = 0, current_device = 0;
  CUcontext context = nullptr;
  check(INGOT_DRIVER(cuDeviceGet)(&device, ordinal), "choosing the GPU");
  check(INGOT_DRIVER(cuCtxGetCurrent)(&context), "choosing the GPU");
  if (context != nullptr && INGOT_DRIVER(cuCtxGetDevice)(&current_device) == CUDA_SUCCESS &&
      current_device == device) {
    unsigned version = 0;  // Asking fails for a context that cudaDeviceReset() has ended.
    if (INGOT_DRIVER(cuCtxGetApiVersion)(context, &version) == CUDA_SUCCESS) return context;
  }
  // Never released, as by cudaSetDevice(): the kernels that were loaded into it stay there.
  check(INGOT_DRIVER(cuDevicePrimaryCtxRetain)(&context, device), "starting on the GPU");
  return context;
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

/// Makes a context the calling thread's for a while. cudaSetDevice() cannot do that: to a thread
/// that had no device it gives back GPU 0, and starts a context there.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) {
    static auto* const push = INGOT_DRIVER(cuCtxPushCurrent);
    static auto* const pop = INGOT_DRIVER(cuCtxPopCurrent);
    if (push(context) == CUDA_SUCCESS) pop_ = pop;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pop_ != nullptr) pop_(&popped);
  }

 private:
  /// Null if the driver has shut down, in which case the next call reports that.
  decltype(&cuCtxPopCurrent) pop_ = nullptr;
};

}  // namespace ingot::rt
