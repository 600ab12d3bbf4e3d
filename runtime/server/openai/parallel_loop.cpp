#include "runtime/server/openai/parallel_loop.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace ingot::rt {

struct ParallelLoop::Helpers {
  using Lock = std::unique_lock<std::mutex>;

  /// Never destroyed, since its threads last as long as the process.
  static Helpers& shared() {
    static Helpers& helpers = *new Helpers;
    return helpers;
  }

  /// Starts more of them if a loop could use more.
  void start(size_t wanted) {
    constexpr size_t MostThreads = 16;
    static const size_t cores =
        std::clamp<size_t>(std::thread::hardware_concurrency(), 1, MostThreads);
    wanted = std::min(wanted, cores - 1);
    try {
      for (; threads < wanted; ++threads) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // Each loop's owner does what the helpers leave.
    }
  }

  [[noreturn]] void help() {
    for (Lock lock(mutex);;) {
      offered.wait(lock, [&] { return !unclaimed.empty(); });
      take_share(*unclaimed.front(), lock);
    }
  }

  /// No more of the loop's shares are begun.
  void withdraw(ParallelLoop& loop) {
    loop.next_ = loop.is_done_.size();
    std::erase(unclaimed, &loop);
  }

  void take_share(ParallelLoop& loop, Lock& lock) {
    const size_t share = loop.next_++, end = std::min(loop.count_, (share + 1) * loop.grain_);
    if (end == loop.count_) withdraw(loop);
    ++loop.running_;
    lock.unlock();
    std::exception_ptr error;
    try {
      for (size_t index = share * loop.grain_; index < end; ++index) loop.body_(index);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error && share < loop.failed_) {
      loop.failed_ = share;
      loop.error_ = error;
      withdraw(loop);
    }
    --loop.running_;
    loop.is_done_[share] = true;
    while (loop.done_ < loop.is_done_.size() && loop.is_done_[loop.done_]) ++loop.done_;
    loop.advanced_.notify_one();
  }

  std::mutex mutex;
  std::condition_variable offered;
  std::vector<ParallelLoop*> unclaimed;  ///< Those with shares left, the oldest first.
  size_t threads = 0;
};

ParallelLoop::ParallelLoop(size_t count, size_t grain, std::function<void(size_t)> body)
    : count_(count),
      grain_(std::max<size_t>(grain, 1)),
      body_(std::move(body)),
      is_done_(shares_of(count)) {
  if (is_done_.size() < 2) return;
  Helpers& helpers = Helpers::shared();
  Helpers::Lock lock(helpers.mutex);
  helpers.start(is_done_.size() - 1);
  helpers.unclaimed.push_back(this);
  const size_t wanted = std::min(is_done_.size() - 1, helpers.threads);
  lock.unlock();
  for (size_t i = 0; i < wanted; ++i) helpers.offered.notify_one();
}

ParallelLoop::~ParallelLoop() {
  Helpers& helpers = Helpers::shared();
  Helpers::Lock lock(helpers.mutex);
  helpers.withdraw(*this);
  advanced_.wait(lock, [&] { return running_ == 0; });
}

void ParallelLoop::await(size_t count) {
  Helpers& helpers = Helpers::shared();
  Helpers::Lock lock(helpers.mutex);
  const size_t wanted = shares_of(count);
  while (next_ < wanted) helpers.take_share(*this, lock);
  advanced_.wait(lock, [&] { return error_ ? running_ == 0 : done_ >= wanted; });
  if (error_) std::rethrow_exception(error_);
}

}  // namespace ingot::rt
