// Feeds a decoder its prompt, and then the tokens that it picks.
#pragma once

#include <vector>

#include "runtime/host/array.h"
#include "runtime/host/runner.h"
#include "runtime/sampling.h"

namespace ingot::rt {

/// How many tokens the cache holds, or 0 if the program was not compiled with --max-length.
int64_t cache_capacity(const Model& model);
int64_t vocabulary_size(const Model& model);

/// Variant 0 takes one token, and variant 1, if there is one, a chunk. The last state is the
/// length.
class Generator {
 public:
  /// Goes on from the runner's state.
  explicit Generator(Runner& runner);

  /// How many tokens the cache holds, once what was queued has run.
  int64_t length() const { return length_; }
  int64_t room() const { return cache_capacity(model_) - length_; }
  /// Forgets the tokens after the first `length`.
  void rewind(int64_t length);

  /// Queues a prompt that the cache has room for.
  void feed(const std::vector<int64_t>& prompt);
  /// Those of the last token that was fed.
  Array logits();

  /// After a prompt: makes next() give up to `count` tokens, which is at most room() + 1.
  void start(const SamplingRule& rule, int64_t count);
  /// Waits for the next token. A GPU has by then been given the work for the following ones.
  int64_t next();
  /// From the token before the last to the last, or for the first, from the start of the prompt.
  double microseconds() const;
  /// Leaves in the cache every token but the last that next() gave.
  void stop();

 private:
  void queue_token();
  void finish_queue();

  Runner& runner_;
  const Model& model_;
  Executor& executor_;
  int64_t* host_length_;
  int64_t length_ = 0;
  size_t last_variant_ = 0;
  SamplingJob job_{};
  int* results_;  ///< One for each mark.
  int64_t prompt_end_ = 0, wanted_ = 0, queued_ = 0, given_ = 0;
};

}  // namespace ingot::rt
