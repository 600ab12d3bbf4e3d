// Runs the server's requests on the model: alone, joined along their rows, or in a sequence's
// state.
#pragma once

#include <exception>
#include <map>

#include "runtime/host/runner.h"
#include "runtime/server/protocol.h"

namespace ingot::rt {

/// Thrown to answer with this HTTP status.
struct Refusal {
  int status;
  std::string message;
};

struct Job {
  const InferRequest& request;
  std::vector<Array> outputs;  ///< One for each of a variant's. Only the wanted ones have bytes.
  std::exception_ptr error;
};

/// Only one thread at a time may call run().
class Engine {
 public:
  Engine(Runner& runner, size_t max_sequences);

  /// Whether the two can share a run, given room for their rows.
  bool can_join(const InferRequest& first, const InferRequest& second) const;
  /// The rows of the largest variant that could take the request.
  int64_t room_for(const InferRequest& request) const;

  /// Gives each job its outputs or its error. can_join() holds between the first and the others.
  void run(const std::vector<Job*>& jobs);

 private:
  struct Sequence {
    std::vector<std::string> states;  ///< Current unless the sequence is the one in the arena.
    double used_us = 0;
  };

  void run_alone(Job& job);
  /// False if a fault stopped it, since only some of the requests may be to blame.
  bool run_joined(const std::vector<Job*>& jobs);
  void enter_sequence(const InferRequest& request);
  void make_room_for_sequence();
  void end_sequence();

  Runner& runner_;
  const Model& model_;
  const size_t max_sequences_;
  std::map<std::string, Sequence> sequences_;
  std::optional<std::string> resident_;  ///< The sequence whose state is in the arena.
};

}  // namespace ingot::rt
