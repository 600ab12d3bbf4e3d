// Shares a request's work on the host among threads.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <vector>

namespace ingot::rt {

/// Calls a function for each index, the lowest first, on threads that the whole server shares. They
/// go on while the owner does something else, until the loop is destroyed.
class ParallelLoop {
 public:
  /// A thread takes `grain` indices at a time, which should be worth waking it.
  ParallelLoop(size_t count, size_t grain, std::function<void(size_t)> body);
  ~ParallelLoop();
  ParallelLoop(const ParallelLoop&) = delete;
  ParallelLoop& operator=(const ParallelLoop&) = delete;

  /// Helps until the first `count` are done. If any call has thrown, this throws what the one with
  /// the lowest index did.
  void await(size_t count);

 private:
  struct Helpers;

  size_t shares_of(size_t count) const { return (count + grain_ - 1) / grain_; }

  const size_t count_, grain_;
  const std::function<void(size_t)> body_;
  /// The helpers' mutex guards all that follows, which is counted in shares of `grain_`.
  std::vector<bool> is_done_;
  size_t next_ = 0, running_ = 0, done_ = 0, failed_ = SIZE_MAX;
  std::exception_ptr error_;
  std::condition_variable advanced_;
};

}  // namespace ingot::rt
