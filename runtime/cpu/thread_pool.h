// The threads of the CPU target.
#pragma once

#include <cstdint>

#include "runtime/model.h"

namespace ingot::rt {

class ThreadPool {
 public:
  using Task = void (*)(void* body, int64_t begin, int64_t end);

  /// `threads` includes the caller's.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }
  /// One thread at a time may call this. A call from inside a task runs on the spot.
  void run(int64_t count, int64_t grain, Task task, void* body);

 private:
  struct State;
  State* state_;
  int size_;
};

/// INGOT_THREADS if it is set, else the cores that this process may use.
int default_thread_count();

inline int thread_count(const Context& context) {
  return context.queue != nullptr ? static_cast<ThreadPool*>(context.queue)->size() : 1;
}

/// Calls body(begin, end) on disjoint ranges that cover [0, count), and waits for them. Each begins
/// at a multiple of `grain`. With no pool in the context, the caller's thread does it all.
template <class F>
void parallel_for(const Context& context, int64_t count, int64_t grain, F body) {
  if (count <= 0) return;
  // Through a pointer on both paths, so that the body is compiled once.
  const volatile ThreadPool::Task task = [](void* erased, int64_t begin, int64_t end) {
    (*static_cast<F*>(erased))(begin, end);
  };
  if (count <= grain || context.queue == nullptr) {
    task(&body, 0, count);
  } else {
    static_cast<ThreadPool*>(context.queue)->run(count, grain, task, &body);
  }
}

}  // namespace ingot::rt
