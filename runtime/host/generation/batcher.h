// Decides what runs next for all the sequences of a decoder. One thread at a time may use it.
#pragma once

#include <deque>

#include "runtime/host/generation/caches.h"
#include "runtime/host/generation/picker.h"
#include "runtime/host/runner.h"

namespace ingot::rt {

/// Work goes in rounds of one run each. Variant 0 takes one token, and variant 1, if there is one,
/// a chunk: those work on the front cache, and serve long prompts and a sequence that is alone. A
/// step serves all the others, in their slots.
class Batcher {
 public:
  using Handle = std::shared_ptr<Sequence>;

  explicit Batcher(Runner& runner);

  /// Its request has passed check_request().
  void add(Handle sequence);
  void cancel(const Handle& sequence);
  bool is_idle() const { return waiting_.empty() && running_.empty() && rounds_.empty(); }
  /// Waits for one round, and returns the sequences that it brought news for. A GPU has by then
  /// been given the following ones. Failures go to the sequences.
  std::vector<Handle> advance();
  GenerationCounters counters() const;
  /// For runs between rounds that leave the state alone.
  Runner& lent_runner();

  /// Once all sequences are over: waits for the rounds that were queued ahead, and makes the
  /// model's state count as these tokens. Forgets all others.
  void hold(std::vector<int64_t> tokens);
  /// The logits of the last token that went through the front.
  const TensorInfo& front_logits() const { return model_.variants[front_variant_].outputs[0]; }

 private:
  struct Member {
    Handle sequence;
    bool has_result;  ///< The run takes its last token so far.
  };

  struct Round {
    int mark;
    std::vector<Member> members;
  };

  struct Rung {
    size_t runnable;
    int64_t lanes;
  };

  bool queue_round();
  void admit();
  int choose_slot(const History& history) const;
  int64_t chunk_start(const Sequence& sequence) const;
  bool suits_chunk(const Sequence& sequence) const;
  bool needs_chunk(const Sequence& sequence) const;
  void clear_front();
  void move_to_front(const Handle& sequence);
  /// `joins_step` leaves a prompt's last token to a step, which reads the output layer anyway.
  void run_in_front(const Handle& sequence, Round& round, bool joins_step = false);
  void run_step(const std::vector<Handle>& sequences, Round& round);
  void pick(const Handle& sequence, const TensorInfo& logits, int64_t row,
            const TensorInfo* next_input, Round& round);
  void write_length(int64_t length, int mark);

  void collect();
  void receive(const Handle& sequence, const SamplingResult& result);
  void finish(const Handle& sequence, Finish reason, Failure failure = {});
  void fail_running(const Failure& failure);

  Runner& runner_;
  const Model& model_;
  Executor& executor_;
  const int64_t capacity_, chunk_;
  const size_t caching_steps_;
  Caches caches_;
  Picker picker_;
  std::vector<Rung> rungs_;  ///< The narrowest first.
  /// For each mark: a length, and then a run's first input, where a copy reaches them.
  char* staging_[Executor::Marks]{};

  std::deque<Handle> waiting_;
  std::vector<Handle> running_;  ///< The oldest first.
  std::deque<Round> rounds_;
  std::vector<Handle> news_;
  /// For each slot, how many sequences had ended when it was freed; -1 while it is taken.
  std::vector<int64_t> freed_;
  int64_t ended_ = 0;

  Handle in_front_;
  int64_t front_length_ = -1;  ///< What the state says.
  size_t front_variant_ = 0;
  bool front_has_token_ = false;  ///< The last pick is in variant 0's input.
  int prompts_since_step_ = 0, last_mark_ = 0;
  double clock_ = 0;
  GenerationCounters counters_;
};

}  // namespace ingot::rt
