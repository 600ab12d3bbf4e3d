#include "runtime/server/openai/encoders.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/server/openai/parallel_loop.h"

namespace ingot::rt {
namespace {

/// A GPU's streams each need an arena. Runs with a large one keep it busy alone.
constexpr size_t MostStreams = 4, MostBytesInArenas = size_t{1} << 30;
/// A slice's bytes of text. On a GPU the first is small, so that it starts soon, and they double.
constexpr size_t CpuSlice = 32 << 10, FirstGpuSlice = 128 << 10, LargestGpuSlice = 1 << 20;
/// How much text a thread tokenises at a time.
constexpr size_t ShareBytes = 4096;

size_t bytes_of(const Value& text) {
  constexpr size_t BytesInToken = 4, LeastBytes = 16;
  return LeastBytes + text.chars().size() + text.items().size() * BytesInToken;
}

template <class Work>
std::exception_ptr error_in(Work work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

Encoders::Encoders(Service& service) : service_(service) {
  const Model& model = service.model();
  if (!gives_embeddings(model) && !scores_pairs(model)) return;
  const size_t streams =
      service.gpus().empty() ? 1 : std::min(MostStreams, MostBytesInArenas / model.arena_bytes);
  for (size_t number = 0; number < service.replica_count(); ++number) {
    Streams& added = replicas_.emplace_back();
    std::vector<Runner*> runners{&service.runner(number)};
    try {
      while (runners.size() < streams) {
        Runner& runner = added.runners.emplace_back(model, service.weights(),
                                                    Placement{.device = service.gpus()[number]});
        runner.prepare_all();
        runners.push_back(&runner);
      }
    } catch (const Failure&) {
      // A GPU that is short of memory does with fewer.
      if (added.runners.size() == runners.size()) added.runners.pop_back();
    }
    added.batches.emplace(runners);
  }
}

EncodedTexts Encoders::run(const RouteCall& call, std::span<const Value> texts,
                           const std::function<TypedTokens(size_t)>& tokenize,
                           size_t shared_bytes) {
  // Their bytes foretell their tokens well enough to keep like lengths in one slice.
  std::vector<size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  const auto bytes_at = [&](size_t index) { return bytes_of(texts[index]) + shared_bytes; };
  std::ranges::stable_sort(order, std::greater{}, bytes_at);
  size_t all_bytes = 0;
  for (const size_t index : order) all_bytes += bytes_at(index);

  const int64_t longest = longest_text(service_.model()), width = row_width(service_.model());
  std::vector<TypedTokens> tokens(texts.size());
  ParallelLoop tokenizing(texts.size(), ShareBytes * texts.size() / all_bytes, [&](size_t place) {
    tokens[place] = tokenize(order[place]);
    check_text(tokens[place], order[place] + 1, longest);
  });
  // A CPU would take long over the others before it came to a text that is refused.
  const bool is_gpu = !service_.gpus().empty();
  if (!is_gpu) tokenizing.await(texts.size());

  EncodedTexts encoded{std::vector<float>(texts.size() * width)};
  size_t budget = is_gpu ? FirstGpuSlice : CpuSlice;
  for (size_t place = 0; place < texts.size();) {
    Slice slice;
    // What is left joins this slice if it would make only a small one.
    const size_t most = all_bytes < 2 * budget ? all_bytes : budget;
    for (size_t bytes = 0; bytes < most; ++place) {
      slice.rows.push_back({&tokens[place], &encoded.rows[order[place] * width]});
      bytes += bytes_at(order[place]);
      all_bytes -= bytes_at(order[place]);
    }
    tokenizing.await(place);
    if (call.has_hung_up()) throw Refusal{ClientLeft, "the client has left"};
    run_slice(slice);
    if (is_gpu) budget = std::min(2 * budget, LargestGpuSlice);
  }
  if (!std::ranges::all_of(encoded.rows, [](float value) { return std::isfinite(value); }))
    throw Refusal{500, "a result is NaN or infinite; compile with a wider --precision"};
  for (const TypedTokens& text : tokens) encoded.tokens += text.ids.size();
  return encoded;
}

// As in the service, a thread that waits does the run, which saves two hand-overs.
void Encoders::run_slice(Slice& own) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(&own);
  while (!own.is_done) {
    if (leaders_ == replicas_.size() || std::ranges::count(waiting_, &own) == 0) {
      changed_.wait(lock);
      continue;
    }
    ++leaders_;
    lock.unlock();
    const std::exception_ptr error = error_in([&] {
      service_.take_turn([&](size_t replica) { return run_waiting(*replicas_[replica].batches); });
    });
    lock.lock();
    --leaders_;
    changed_.notify_all();
    if (error && std::erase(waiting_, &own) > 0) std::rethrow_exception(error);
  }
  if (own.error) std::rethrow_exception(own.error);
}

int64_t Encoders::run_waiting(TextBatches& batches) {
  std::unique_lock lock(mutex_);
  const auto end =
      service_.joins_requests() || waiting_.empty() ? waiting_.end() : waiting_.begin() + 1;
  const std::vector<Slice*> taken(waiting_.begin(), end);
  std::vector<TextRow> rows;
  for (const Slice* slice : taken) rows.insert(rows.end(), slice->rows.begin(), slice->rows.end());
  waiting_.erase(waiting_.begin(), end);
  lock.unlock();
  const int64_t count = std::ssize(rows);
  if (const std::exception_ptr error = error_in([&] { batches.run(std::move(rows)); })) {
    // Only some of the requests may be to blame.
    for (Slice* slice : taken)
      slice->error = taken.size() == 1 ? error : error_in([&] { batches.run(slice->rows); });
  }
  lock.lock();
  for (Slice* slice : taken) slice->is_done = true;
  return count;
}

}  // namespace ingot::rt
