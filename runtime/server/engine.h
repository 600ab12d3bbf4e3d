// Runs the server's requests on the model: alone, joined along their rows, or in a sequence's
// state.
#pragma once

#include <exception>
#include <map>

#include "runtime/host/runner.h"
#include "runtime/server/joining.h"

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
  Engine(Runner& runner, size_t max_sequences, size_t max_queue);

  /// Gathers the requests of the next run.
  JoinedRun& joined() { return joined_; }

  /// Gives each job its outputs or its error. If there are several, joined() has their requests.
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
  JoinedRun joined_;
  std::map<std::string, Sequence> sequences_;
  std::optional<std::string> resident_;  ///< The sequence whose state is in the arena.
};

}  // namespace ingot::rt
