// Runs requests in the order in which they came, on a replica for each GPU, and keeps count.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "runtime/host/server.h"
#include "runtime/server/engine.h"
#include "runtime/server/metrics_page.h"

namespace ingot::rt {

struct Tally {
  size_t count = 0;
  double seconds = 0;

  void add(double more) {
    ++count;
    seconds += more;
  }
};

struct Statistics {
  Tally successes, failures;  ///< From the headers to the answer.
  Tally waits, shares;        ///< For each request: its time in line, and that of its run.
  Tally runs;
  std::array<Tally, 1025> runs_by_rows;  ///< Larger runs are left out.
  int64_t rows = 0;                      ///< A request to a model without rows counts as one.
  int64_t last_run_ms = 0;               ///< Since 1970.
};

class Service {
 public:
  /// Loads the model. At most options.max_queue requests are held at once, the running ones
  /// included.
  Service(const Model& model, const char* weights, uint64_t seed, const ServerOptions& options);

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
  /// Is given a replica's number, and returns how many rows it ran.
  using Work = std::function<int64_t(size_t replica)>;
  /// Calls `work` in its turn among the requests, and throws what it throws.
  void take_turn(const Work& work);
  /// Only work that has its turn may use it, once requests come.
  Runner& runner(size_t replica) { return replicas_[replica].runner; }

  void record(int http_status, double seconds);
  /// In Prometheus's text format.
  std::string metrics() const;
  Statistics statistics() const;

  const std::string& name() const { return name_; }
  const Model& model() const { return model_; }
  const char* weights() const { return weights_; }
  bool joins_requests() const { return batching_; }
  /// Empty on the CPU.
  const std::vector<int>& gpus() const { return gpus_; }
  size_t replica_count() const { return replicas_.size(); }
  /// For schedulers, before any request comes. infer() then refuses all.
  std::vector<Runner*> hand_over_runners();

 private:
  struct Waiter;

  struct Replica {
    Replica(const Model& model, const char* weights, int gpu, const ServerOptions& options)
        : runner(model, weights, {.device = gpu}),
          engine(runner, options.max_sequences, options.max_queue) {}

    Runner runner;
    Engine engine;
    std::vector<Waiter*> batch;  ///< Empty while it is idle. The first one's thread does the run.
    size_t runs = 0;
  };

  void add_spares(uint64_t seed, const ServerOptions& options);
  /// Returns once the waiter's job has its outputs, or throws its error.
  void await_turn(Waiter& self);
  /// The only one for a request with state. Otherwise the idle one that has run least, if any.
  Replica& replica_for(const InferRequest& request);
  /// An idle one, if the line holds a whole run for it. Otherwise null.
  Replica* spare_for(const Waiter& waiter);
  /// Gives each idle replica the first in line that it can take.
  void dispatch();
  /// Moves to the replica a waiter, and those behind it that can share its run.
  void take_batch(Replica& replica, const Waiter& first);
  void count_run(const Replica& replica, double started_us);

  const Model& model_;
  const char* const weights_;
  const std::string name_;
  const size_t max_queue_;
  const bool batching_;
  bool handed_over_ = false;
  const std::vector<int> gpus_;

  mutable std::mutex mutex_;  ///< Guards all that follows, but for a busy replica's engine.
  std::deque<Replica> replicas_;
  /// A second for each GPU, if copies take long: one's copies then overlap the other's kernels.
  std::deque<Replica> spares_;
  size_t held_ = 0;
  std::deque<Waiter*> line_;
  std::map<int, size_t> answers_{{200, 0}};
  Histogram answer_times_;
  Statistics statistics_;
};

}  // namespace ingot::rt
