#include "runtime/host/generation/batcher.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/host/generation/encoder.h"
#include "runtime/step_entry.h"

namespace ingot::rt {
namespace {

/// For so few tokens, single runs are quicker than a chunk that is nearly all padding.
constexpr int64_t MostLoneTokens = 2;
/// Less than this part of a chunk rides in the steps of other sequences.
constexpr int64_t ChunkParts = 4;
/// So few tokens of prompts wait for later steps, rather than make this one wider.
constexpr int64_t MostPutOff = 4;
/// A burst of prompts fills the slots sooner if it does not wait for a step after each.
constexpr int MostPromptsBetweenSteps = 4;

}  // namespace

Batcher::Batcher(Runner& runner)
    : runner_(runner),
      model_(runner.model()),
      executor_(runner.executor()),
      capacity_(cache_capacity(model_)),
      chunk_(model_.variants[model_.variants.size() - 1].inputs[0].shape[1]),
      caching_steps_(strtoull(property_of(model_, CachingSteps, "0"), nullptr, 10)),
      caches_(model_, executor_),
      picker_(model_, executor_),
      freed_(slot_count(model_)) {
  size_t bytes = chunk_ * sizeof(int64_t);
  for (size_t i = 0; i < model_.entries.size(); ++i) {
    const Variant& entry = model_.entries[i];
    const size_t runnable = model_.variants.size() + i;
    executor_.prepare(runnable);
    if (strcmp(entry.entry, StepEntry) != 0) continue;
    rungs_.push_back({runnable, entry.inputs[0].shape[0]});
    bytes = std::max(bytes, entry.inputs[0].bytes);
  }
  for (char*& block : staging_) block = executor_.host_memory(sizeof(int64_t) + bytes);
  runner.prepare_all();
}

void Batcher::add(Handle sequence) {
  // The last token is given out, but never put in the cache.
  sequence->most_picks =
      std::min(sequence->request.max_tokens, capacity_ - sequence->prompt_left() + 1);
  waiting_.push_back(std::move(sequence));
}

void Batcher::cancel(const Handle& sequence) { finish(sequence, Finish::Cancelled); }

GenerationCounters Batcher::counters() const {
  GenerationCounters counters = counters_;
  counters.slots = std::ssize(freed_);
  counters.running = std::ssize(running_);
  counters.waiting = std::ssize(waiting_);
  return counters;
}

std::vector<Batcher::Handle> Batcher::advance() {
  // One mark is the start of the oldest round.
  const size_t most = executor_.overlaps_steps() ? Executor::Marks - 1 : 1;
  try {
    while (rounds_.size() < most && queue_round()) continue;
    if (!rounds_.empty()) collect();
  } catch (const Failure& failure) {
    fail_running(failure);
  } catch (const std::bad_alloc&) {
    fail_running({MachineLacks, "out of memory"});
  }
  return std::exchange(news_, {});
}

void Batcher::hold(std::vector<int64_t> tokens) {
  // Any fault is in the tokens that are being forgotten.
  runner_.wait();
  rounds_.clear();
  caches_.forget_all();
  const int64_t length = std::ssize(tokens);
  caches_.note(Caches::Front, std::make_shared<History>(History{std::move(tokens)}), length);
  write_length(length, last_mark_);
  runner_.wait();
}

Runner& Batcher::lent_runner() {
  front_has_token_ = false;
  return runner_;
}

bool Batcher::queue_round() {
  if (rounds_.empty()) executor_.mark(last_mark_);
  admit();
  std::vector<Handle> stepping;
  Handle chunking;
  for (const Handle& sequence : running_) {
    if (needs_chunk(*sequence)) {
      chunking = sequence;
    } else if (sequence->wants_run()) {
      stepping.push_back(sequence);
    }
  }
  if (chunking == nullptr && stepping.empty()) return false;

  Round round{(last_mark_ + 1) % Executor::Marks, {}};
  if (chunking != nullptr && (stepping.empty() || prompts_since_step_ < MostPromptsBetweenSteps)) {
    run_in_front(chunking, round, !stepping.empty());
    prompts_since_step_ =
        needs_chunk(*chunking) ? MostPromptsBetweenSteps : prompts_since_step_ + 1;
  } else {
    prompts_since_step_ = 0;
    if (chunking == nullptr && stepping.size() == 1) {
      run_in_front(stepping[0], round);
    } else {
      run_step(stepping, round);
    }
  }
  picker_.launch();
  executor_.mark(last_mark_ = round.mark);
  rounds_.push_back(std::move(round));
  return true;
}

/// The front takes one prompt at a time. Those behind it can then use what they share with it.
void Batcher::admit() {
  while (!waiting_.empty() && running_.size() < freed_.size() &&
         (in_front_ == nullptr || !needs_chunk(*in_front_))) {
    // Before anything counts on the rows that this overwrites.
    clear_front();
    const Handle sequence = running_.emplace_back(std::move(waiting_.front()));
    waiting_.pop_front();
    const History& history = *sequence->history;
    sequence->slot = choose_slot(history);
    freed_[sequence->slot] = -1;
    // The last token runs in any case, for its logits.
    sequence->fed = std::min(caches_.most_held(history), std::ssize(history.tokens) - 1);
    sequence->progress.reused_tokens = sequence->fed;
    counters_.prompt_tokens += std::ssize(history.tokens);
    counters_.reused_tokens += sequence->fed;
    picker_.begin(*sequence);
    if (!history.is_shared) {
      queue_entry(runner_, EncodeEntry, std::exchange(sequence->request.inputs, {}));
      caches_.note(Caches::Front, sequence->history, 0);
    }
    if (!history.is_shared || needs_chunk(*sequence) || running_.size() == 1) {
      move_to_front(sequence);
    } else {
      caches_.bring(sequence->slot, sequence->history, sequence->fed);
    }
  }
}

/// The slot of an earlier turn, which is mostly the start of this one, or else the longest unused.
int Batcher::choose_slot(const History& history) const {
  int best = -1;
  std::pair<int64_t, int64_t> most;
  for (int slot = 0; slot < std::ssize(freed_); ++slot) {
    if (freed_[slot] < 0) continue;
    const int64_t held = caches_.held(slot, history);
    const std::pair merit{2 * held > caches_.rows(slot) ? held : 0, -freed_[slot]};
    if (best >= 0 && merit <= most) continue;
    best = slot;
    most = merit;
  }
  return best;
}

/// A whole chunk must fit in the cache, so the last one starts early and computes some rows again.
int64_t Batcher::chunk_start(const Sequence& sequence) const {
  return std::min(sequence.fed, capacity_ - chunk_);
}

bool Batcher::suits_chunk(const Sequence& sequence) const {
  return chunk_ > 1 && sequence.prompt_left() > MostLoneTokens &&
         chunk_start(sequence) >= static_cast<int64_t>(sequence.request.placeholders);
}

bool Batcher::needs_chunk(const Sequence& sequence) const {
  return suits_chunk(sequence) && sequence.prompt_left() > chunk_ / ChunkParts;
}

void Batcher::clear_front() {
  const Handle sequence = std::exchange(in_front_, nullptr);
  front_has_token_ = false;
  if (sequence != nullptr && !rungs_.empty())
    caches_.bring(sequence->slot, sequence->history, sequence->fed);
}

void Batcher::move_to_front(const Handle& sequence) {
  if (in_front_ == sequence) return;
  clear_front();
  caches_.bring(Caches::Front, sequence->history, sequence->fed);
  in_front_ = sequence;
}

void Batcher::write_length(int64_t length, int mark) {
  memcpy(staging_[mark], &length, sizeof(length));
  runner_.write_state(model_.states.size() - 1, staging_[mark]);
  front_length_ = length;
}

void Batcher::run_in_front(const Handle& sequence, Round& round, bool joins_step) {
  move_to_front(sequence);
  const bool is_chunk = suits_chunk(*sequence);
  if (is_chunk) sequence->fed = chunk_start(*sequence);
  const int64_t fed = sequence->fed, left = sequence->prompt_left();
  if (front_length_ != fed) write_length(fed, round.mark);
  front_variant_ = is_chunk ? model_.variants.size() - 1 : 0;
  const TensorInfo& input = model_.variants[front_variant_].inputs[0];
  const int64_t taken = is_chunk ? std::min(joins_step ? left - 1 : left, chunk_) : 1;
  if (left > 0) {
    // All ones is -1, which stands for padding.
    auto* ids = static_cast<char*>(memset(staging_[round.mark] + sizeof(fed), 0xFF, input.bytes));
    const size_t width = size_of(input.dtype);
    for (int64_t i = 0; i < taken; ++i)
      memcpy(ids + i * width, &sequence->request.prompt[fed + i], width);
    executor_.copy(executor_.arena() + input.offset, ids, input.bytes);
  } else if (!front_has_token_) {
    picker_.copy_picked(sequence->slot, input);
  }
  const bool skips_logits = is_chunk && taken < left;
  runner_.launch(front_variant_, skips_logits ? caching_steps_ : SIZE_MAX);
  sequence->fed += taken;
  front_length_ = skips_logits ? -1 : sequence->fed;
  caches_.note(Caches::Front, sequence->history, sequence->fed);
  pick(sequence, front_logits(), 0, &model_.variants[0].inputs[0], round);
  front_has_token_ = true;
}

void Batcher::run_step(const std::vector<Handle>& sequences, Round& round) {
  // Every lane writes its rows before any is read, so several can take tokens of one prompt.
  const auto more_wanted = [](const Sequence& sequence) {
    return sequence.history->is_shared ? std::max<int64_t>(sequence.prompt_left() - 1, 0) : 0;
  };
  int64_t more = 0;
  for (const Handle& sequence : sequences) more += more_wanted(*sequence);
  const int64_t least = std::ssize(sequences) + std::max<int64_t>(more - MostPutOff, 0);
  const Rung& rung = *std::find_if(rungs_.begin(), rungs_.end() - 1,
                                   [&](const Rung& one) { return one.lanes >= least; });
  const Variant& step = model_.runnable(rung.runnable);
  auto* const lanes =
      reinterpret_cast<int32_t (*)[LaneFields]>(staging_[round.mark] + sizeof(more));
  int64_t spare = rung.lanes - std::ssize(sequences), used = 0;
  const auto add_lane = [&](int64_t token, int slot, int64_t position) {
    lanes[used][LaneToken] = static_cast<int32_t>(token);
    lanes[used][LaneSlot] = slot;
    lanes[used++][LanePosition] = static_cast<int32_t>(position);
  };
  for (const Handle& sequence : sequences) {
    if (sequence == in_front_) clear_front();
    const int64_t extra = std::min(more_wanted(*sequence), spare);
    spare -= extra;
    for (const int64_t end = sequence->fed + extra + 1; sequence->fed < end; ++sequence->fed) {
      add_lane(sequence->prompt_left() > 0 ? sequence->request.prompt[sequence->fed] : -1,
               sequence->slot, sequence->fed);
    }
    caches_.note(sequence->slot, sequence->history, sequence->fed);
    pick(sequence, step.outputs[0], used - 1, nullptr, round);
  }
  while (used < rung.lanes) add_lane(0, 0, -1);
  executor_.copy(executor_.arena() + step.inputs[0].offset, lanes, step.inputs[0].bytes);
  runner_.launch(rung.runnable);
  front_has_token_ = false;
  ++counters_.steps;
}

void Batcher::pick(const Handle& sequence, const TensorInfo& logits, int64_t row,
                   const TensorInfo* next_input, Round& round) {
  const bool has_result = sequence->prompt_left() <= 0;
  round.members.push_back({sequence, has_result});
  if (!has_result || sequence->most_picks == 0) return;
  picker_.add(*sequence, logits, row, next_input, round.mark);
  ++sequence->picks;
}

void Batcher::collect() {
  const Round round = std::move(rounds_.front());
  rounds_.pop_front();
  executor_.await_mark(round.mark);
  const double start = clock_;
  clock_ += executor_.microseconds_between_marks(
      (round.mark + Executor::Marks - 1) % Executor::Marks, round.mark);
  for (const auto& [sequence, has_result] : round.members) {
    if (sequence->timed_from < 0) sequence->timed_from = start;
    if (sequence->is_over() || !has_result) continue;
    if (sequence->most_picks > 0) {
      receive(sequence, picker_.result(round.mark, sequence->slot));
    } else if (const int fault = runner_.wait(); fault != 0) {
      fail_on_fault(model_, fault);
    } else {
      finish(sequence, Finish::Count);
    }
  }
}

void Batcher::receive(const Handle& sequence, const SamplingResult& result) {
  const GenerationRequest& request = sequence->request;
  std::vector<int64_t>& tokens = sequence->history->tokens;
  if (result.token == RunFaulted) {
    if (const int fault = runner_.wait(); fault != 0) fail_on_fault(model_, fault);
    fail(MachineLacks, "the kernels that pick a token did not run");
  }
  if (result.token == NanLogits) {
    return finish(
        sequence, Finish::Failed,
        {BadInput, text("the logits for position %zu hold NaN; a wider --precision may help",
                        tokens.size())});
  }
  tokens.push_back(result.token);
  GeneratedToken& token = sequence->progress.tokens.emplace_back(GeneratedToken{result.token});
  token.microseconds = clock_ - std::exchange(sequence->timed_from, clock_);
  if (request.logprobs >= 0) {
    token.logprob = result.logprob;
    const int64_t count = std::min<int64_t>(request.logprobs, vocabulary_size(model_));
    token.alternatives.assign(result.alternatives, result.alternatives + count);
  }
  ++counters_.generated_tokens;
  if (std::ranges::count(request.end_tokens, token.id) > 0) {
    finish(sequence, Finish::EndToken);
  } else if (sequence->generated() == sequence->most_picks) {
    finish(sequence, sequence->most_picks < request.max_tokens ? Finish::CacheFull : Finish::Count);
  } else {
    news_.push_back(sequence);
  }
}

/// What is still queued for the sequence runs before anything for the next one in its slot.
void Batcher::finish(const Handle& sequence, Finish reason, Failure failure) {
  if (sequence->is_over()) return;
  sequence->progress.finish = reason;
  sequence->progress.failure = std::move(failure);
  news_.push_back(sequence);
  ++(reason == Finish::Cancelled ? counters_.cancelled
     : reason == Finish::Failed  ? counters_.failed
                                 : counters_.finished);
  if (sequence->slot < 0) {
    std::erase(waiting_, sequence);
    return;
  }
  freed_[sequence->slot] = ++ended_;
  std::erase(running_, sequence);
  if (reason == Finish::Failed) sequence->history->is_shared = false;
  if (sequence != in_front_) return;
  // A later turn should find it, whatever comes to the front meanwhile.
  if (!sequence->history->is_shared) in_front_ = nullptr;
  try {
    clear_front();
  } catch (const Failure&) {
    // The machine's failure shows again in the next round, where it has sequences to go to.
  }
}

void Batcher::fail_running(const Failure& failure) {
  // A failure before anything was admitted must not leave the queue waiting for ever.
  if (running_.empty() && !waiting_.empty())
    finish(Handle(waiting_.front()), Finish::Failed, failure);
  while (!running_.empty()) finish(Handle(running_.back()), Finish::Failed, failure);
  rounds_.clear();
  caches_.forget_all();
  picker_.drop();
  front_length_ = -1;
  try {
    runner_.wait();  // The dropped rounds still write results, and may leave a fault.
  } catch (const Failure&) {
    // The sequences have been told why.
  }
}

}  // namespace ingot::rt
