// Device buffers, and the check and timing of one kernel against a reference result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "runtime/cuda/hardware.cuh"

namespace ingot::rt::test {

inline int failures = 0;

inline void require(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::printf("FAIL %s: %s\n", what, cudaGetErrorString(status));
  std::exit(1);
}

template <class T>
__global__ void fill_uniform(T* values, int64_t count, float deviation, uint64_t seed) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  uint64_t bits = (i + (seed << 40)) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 29) * 0x94D049BB133111EB;
  if (i < count) values[i] = convert<T>((float(bits >> 40) * 0x1p-23F - 1) * 1.732F * deviation);
}

/// Starts out random, with mean zero.
template <class T>
struct Buffer {
  T* data = nullptr;
  int64_t count;

  explicit Buffer(int64_t size, float deviation = 1) : count(size) {
    static uint64_t seed = 0;
    require(cudaMalloc(&data, count * sizeof(T)), "allocation");
    fill_uniform<<<count / 256 + 1, 256>>>(data, count, deviation, ++seed);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data); }
};

struct Deviation {
  double squared_error, squared_size;
  unsigned long long outliers;
};

/// Results are of the order of 1. A NaN must meet a NaN.
template <class T>
__global__ void compare(const T* got, const float* want, int64_t count, float tolerance,
                        Deviation* total) {
  Deviation own{};
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const float value = convert<float>(got[i]), error = value - want[i];
    if (isnan(value) && isnan(want[i])) continue;
    own.squared_error += error * error;
    own.squared_size += want[i] * want[i];
    own.outliers += !(fabsf(error) <= 10 * tolerance * (1 + fabsf(want[i])));
  }
  atomicAdd(&total->squared_error, own.squared_error);
  atomicAdd(&total->squared_size, own.squared_size);
  atomicAdd(&total->outliers, own.outliers);
}

/// The median time of one launch in a graph of dependent launches.
template <class Launch>
float graph_microseconds(const char* name, const Context& context, Launch launch_once) {
  constexpr int Chain = 20, Samples = 7;
  const auto stream = static_cast<cudaStream_t>(context.queue);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaEvent_t start, end;
  require(cudaEventCreate(&start), name);
  require(cudaEventCreate(&end), name);
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), name);
  for (int i = 0; i < Chain; ++i) launch_once(context);
  require(cudaStreamEndCapture(stream, &graph), name);
  require(cudaGraphInstantiate(&replay, graph), name);
  float milliseconds[Samples];
  for (float& sample : milliseconds) {
    require(cudaEventRecord(start, stream), name);
    require(cudaGraphLaunch(replay, stream), name);
    require(cudaEventRecord(end, stream), name);
    require(cudaEventSynchronize(end), name);
    require(cudaEventElapsedTime(&sample, start, end), name);
  }
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
  cudaEventDestroy(start);
  cudaEventDestroy(end);
  std::sort(milliseconds, milliseconds + Samples);
  return milliseconds[Samples / 2] * 1000 / Chain;
}

/// Poisons the output, launches, compares, and prints one line.
template <class T, class Launch>
void check(const char* name, const char* config, const Buffer<T>& got, const Buffer<float>& want,
           double operations, Launch launch_once) {
  const float tolerance = std::is_same_v<T, BFloat16> ? 6e-3F
                          : std::is_same_v<T, Half>   ? 1e-3F
                                                      : 2e-3F;
  char label[160];
  std::snprintf(label, sizeof(label), "%-26s %-42s", name, config);
  cudaStream_t stream;
  Deviation* total;
  require(cudaStreamCreate(&stream), label);
  require(cudaMalloc(&total, sizeof(Deviation)), label);
  require(cudaMemset(total, 0, sizeof(Deviation)), label);
  require(cudaMemset(got.data, 0xFF, got.count * sizeof(T)), label);
  require(cudaDeviceSynchronize(), label);

  const Context context{.queue = stream};
  launch_once(context);
  require(cudaGetLastError(), label);
  const float time = graph_microseconds(label, context, launch_once);
  compare<<<128, 256, 0, stream>>>(got.data, want.data, got.count, tolerance, total);
  Deviation deviation;
  require(cudaMemcpy(&deviation, total, sizeof(deviation), cudaMemcpyDeviceToHost), label);
  cudaFree(total);
  cudaStreamDestroy(stream);

  const double error = std::sqrt(deviation.squared_error / deviation.squared_size);
  const bool passed = error <= tolerance && deviation.outliers == 0;
  failures += !passed;
  std::printf("%s %s error %.1e %8.2f us %6.1f TFLOP/s", passed ? "ok  " : "FAIL", label, error,
              time, operations / time * 1e-6);
  if (!passed) std::printf(", %llu of %lld far off", deviation.outliers, (long long)got.count);
  std::printf("\n");
  std::fflush(stdout);
}

}  // namespace ingot::rt::test
