// Runs texts through an encoder that gives a row for each: an embedding, or a pair's score.
#pragma once

#include <map>

#include "runtime/host/runner.h"
#include "runtime/text/tokenizer.h"

namespace ingot::rt {

/// Whether it was compiled with --pooling.
bool gives_embeddings(const Model& model);
/// Whether it takes only what a tokenizer gives, and has one logit for each text.
bool scores_pairs(const Model& model);
int64_t row_width(const Model& model);
int64_t longest_text(const Model& model);
/// Fails unless it has 1 to `longest` tokens. `number` counts from 1.
void check_text(const TypedTokens& text, size_t number, int64_t longest);

/// A text that has passed check_text(), and where its row_width() results go.
struct TextRow {
  const TypedTokens* text;
  float* results;
};

/// Cuts texts into the runs that take the least time. One thread at a time may use it.
class TextBatches {
 public:
  /// Runs go side by side, one on each runner, so that a GPU never waits for a small run's kernels
  /// to start, or for the host.
  explicit TextBatches(const std::vector<Runner*>& runners);

  /// Throws Failure, and then leaves nothing queued.
  void run(std::vector<TextRow> rows);

 private:
  using Batch = std::span<const TextRow>;

  struct Stream {
    Runner& runner;
    std::vector<void*> inputs, outputs;  ///< In memory that copies reach without waiting.
    Batch queued = {};
  };

  std::vector<size_t> cheapest_batches(Batch longest_first) const;
  void enqueue(Stream& stream, Batch batch) const;
  void collect(Stream& stream) const;

  const Model& model_;
  /// For each length that is a variant's capacity, the estimated times of 1, 2, ... texts in a run.
  std::map<int64_t, std::vector<double>> costs_;
  std::vector<Stream> streams_;
};

}  // namespace ingot::rt
