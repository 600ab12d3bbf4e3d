// Runs requests on the model one at a time, in the order in which they came, and keeps count.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "runtime/host/executor.h"
#include "runtime/server/protocol.h"

namespace ingot::rt {

class Service {
 public:
  /// At most `max_queue` requests are held at once, the running one included.
  Service(const Model& model, Executor& executor, std::string name, size_t max_queue);

  /// A place in the queue. It is taken before the body is read, which bounds memory too.
  class Place {
   public:
    explicit Place(Service& service);
    ~Place();
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    bool granted() const { return granted_; }

   private:
    Service& service_;
    bool granted_ = false;
  };

  /// Any number of threads may call this. Throws Failure.
  Message infer(const Message& message);

  void record(int http_status, double seconds);
  /// In Prometheus's text format.
  std::string metrics() const;

  const std::string& name() const { return name_; }

 private:
  class Turn;

  static constexpr double Buckets[]{0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                    0.05,    0.1,    0.25,  0.5,    1,     2.5,  10};

  std::vector<std::string> run(const InferRequest& request);

  const Model& model_;
  Executor& executor_;
  const std::string name_;
  const size_t max_queue_;

  mutable std::mutex mutex_;  ///< Guards all that follows.
  size_t held_ = 0;
  std::deque<std::condition_variable*> line_;  ///< The first is running.
  std::map<int, size_t> answers_{{200, 0}};
  size_t at_most_[std::size(Buckets)]{};
  double request_seconds_ = 0, queue_seconds_ = 0, run_seconds_ = 0;
};

}  // namespace ingot::rt
