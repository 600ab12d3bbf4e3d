// Runs requests' texts through the server's encoder. Texts that wait share runs, whoever sent them.
#pragma once

#include "runtime/server/text_routes.h"
#include "runtime/text/program/text_batches.h"
#include "runtime/text/value.h"

namespace ingot::rt {

struct EncodedTexts {
  std::vector<float> rows;  ///< row_width() finite values for each text, in their order.
  size_t tokens = 0;
};

/// Any thread may call run().
class Encoders {
 public:
  /// Does nothing unless the service's model gives embeddings or scores.
  explicit Encoders(Service& service);

  /// `tokenize` is given the position of each of `texts`, on any thread. It adds `shared_bytes` of
  /// text to each. Throws what it throws, Failure or Refusal.
  EncodedTexts run(const RouteCall& call, std::span<const Value> texts,
                   const std::function<TypedTokens(size_t)>& tokenize, size_t shared_bytes = 0);

 private:
  /// As many of one request's texts as it may run before other requests have their turn.
  struct Slice {
    std::vector<TextRow> rows;
    bool is_done = false;
    std::exception_ptr error = {};
  };

  /// What a replica adds to its own runner.
  struct Streams {
    std::deque<Runner> runners;
    std::optional<TextBatches> batches;
  };

  void run_slice(Slice& own);
  /// Runs the slices that wait. Returns the number of their texts.
  int64_t run_waiting(TextBatches& batches);

  Service& service_;
  std::deque<Streams> replicas_;
  std::mutex mutex_;  ///< Guards what follows, and whether a slice is done.
  std::condition_variable changed_;
  std::vector<Slice*> waiting_;
  size_t leaders_ = 0;  ///< Threads that have a turn on a replica, or wait for one.
};

}  // namespace ingot::rt
