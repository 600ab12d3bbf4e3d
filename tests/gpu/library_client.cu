// Two libraries in one process, on device memory, the caller's streams and several threads.
// Reads x, ids and tag, and then the y that each model must give, from standard input.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "first.h"
#include "second.h"

#define REQUIRE(condition)                                                      \
  if (!(condition)) {                                                           \
    std::fprintf(stderr, "error: line %d: %s (%s; %s)\n", __LINE__, #condition, \
                 first_last_error(), second_last_error());                      \
    std::_Exit(1);                                                              \
  }

constexpr int Size = 64, Threads = 4;

struct Sample {
  float x[Size * Size];
  int64_t ids[Size], tag;
  float y[2][Size * Size];
} sample;

void work(first_context* first, second_context* second) {
  Sample* device;
  cudaStream_t streams[2];
  REQUIRE(cudaMalloc(&device, sizeof(Sample)) == cudaSuccess);
  for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const void* inputs[]{device->x, device->ids, &sample.tag};
  void* first_outputs[]{device->y[0], nullptr, nullptr};
  void* second_outputs[]{device->y[1], nullptr, nullptr};
  for (int run = 0; run < 50; ++run) {
    cudaStream_t stream = streams[run % 2];
    Sample result;
    cudaMemcpyAsync(device, &sample, sizeof(Sample), cudaMemcpyDefault, stream);
    cudaMemsetAsync(device->y, 0xFF, sizeof(sample.y), stream);
    REQUIRE(first_enqueue(first, inputs, first_outputs, stream) == INGOT_OK);
    REQUIRE(second_enqueue(second, inputs, second_outputs, stream) == INGOT_OK);
    cudaMemcpyAsync(&result, device, sizeof(Sample), cudaMemcpyDefault, stream);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    for (const int model : {0, 1}) REQUIRE(std::ranges::equal(result.y[model], sample.y[model]));

    int64_t next = 0;
    void* on_host[]{result.y[1], &next, nullptr};
    REQUIRE(first_run(first, inputs, on_host) == INGOT_OK);
    REQUIRE(std::ranges::equal(result.y[1], sample.y[0]) && next == sample.tag + 1);
  }
  REQUIRE(second_wait(second) == INGOT_OK);
}

int main() {
  REQUIRE(std::fread(&sample, sizeof(sample), 1, stdin) == 1);
  first_context* firsts[Threads + 1];
  second_context* seconds[Threads];
  for (first_context*& context : firsts) REQUIRE(first_create(nullptr, &context) == INGOT_OK);
  for (second_context*& context : seconds) REQUIRE(second_create(nullptr, &context) == INGOT_OK);
  first_destroy(firsts[0]);  // It loaded the weights, and they must outlive it.
  std::vector<std::thread> threads;
  for (int i = 0; i < Threads; ++i) threads.emplace_back(work, firsts[i + 1], seconds[i]);
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < Threads; ++i) {
    first_destroy(firsts[i + 1]);
    second_destroy(seconds[i]);
  }
}
