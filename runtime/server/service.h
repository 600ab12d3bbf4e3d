// Runs requests on the model in the order in which they came, and keeps count.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "runtime/host/server.h"
#include "runtime/server/engine.h"

namespace ingot::rt {

class Service {
 public:
  /// At most options.max_queue requests are held at once, the running ones included.
  Service(Runner& runner, const ServerOptions& options);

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

  /// Any number of threads may call this. Throws Failure or Refusal.
  Message infer(const Message& message);
  /// The same for a request that is decoded already.
  std::vector<Array> run(const InferRequest& request);

  void record(int http_status, double seconds);
  /// In Prometheus's text format.
  std::string metrics() const;

  const std::string& name() const { return name_; }
  const Model& model() const { return model_; }

 private:
  struct Waiter;

  static constexpr double Buckets[]{0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                    0.05,    0.1,    0.25,  0.5,    1,     2.5,  10};

  /// Moves to batch_ the first in line, and those behind it that can share its run.
  void take_batch();

  const Model& model_;
  Engine engine_;
  const std::string name_;
  const size_t max_queue_;
  const bool batching_;

  mutable std::mutex mutex_;  ///< Guards all that follows.
  size_t held_ = 0, batches_ = 0;
  bool running_ = false;
  std::deque<Waiter*> line_;
  std::vector<Waiter*> batch_;
  std::map<int, size_t> answers_{{200, 0}};
  size_t at_most_[std::size(Buckets)]{};
  double request_seconds_ = 0, queue_seconds_ = 0, run_seconds_ = 0;
};

}  // namespace ingot::rt
