#include "runtime/host/program/generator.h"

#include <cstdlib>
#include <cstring>

namespace ingot::rt {
namespace {

/// For so few tokens, single steps are quicker than a chunk that is nearly all padding.
constexpr size_t MostLoneTokens = 2;

/// The prompt starts at mark 0, and token i ends at the mark after i.
int mark_after(int64_t token) { return static_cast<int>((token + 1) % Executor::Marks); }

}  // namespace

int64_t cache_capacity(const Model& model) {
  for (const auto& [key, value] : model.properties) {
    if (strcmp(key, "max_length") == 0) return strtoll(value, nullptr, 10);
  }
  return 0;
}

int64_t vocabulary_size(const Model& model) { return model.variants[0].outputs[0].shape[2]; }

Generator::Generator(Runner& runner)
    : runner_(runner),
      model_(runner.model()),
      executor_(runner.executor()),
      host_length_(reinterpret_cast<int64_t*>(executor_.host_memory(sizeof(int64_t)))),
      results_(reinterpret_cast<int*>(executor_.host_memory(Executor::Marks * sizeof(int)))) {
  runner.prepare_all();
  runner.read_state(model_.states.size() - 1, host_length_);
  finish_queue();
  length_ = *host_length_;
  if (length_ < 0 || room() < 0) fail(BadInput, "the saved state has a cache of impossible length");

  const TensorInfo &input = model_.variants[0].inputs[0], &logits = model_.variants[0].outputs[0];
  job_.dtype = logits.dtype;
  job_.count = static_cast<int>(vocabulary_size(model_));
  job_.next_input = executor_.arena() + input.offset;
  job_.input_dtype = input.dtype;
  job_.scratch = executor_.device_memory(SamplingScratchBytes);
}

void Generator::finish_queue() {
  if (const int fault = runner_.wait(); fault != 0) fail_on_fault(model_, fault);
}

void Generator::rewind(int64_t length) {
  *host_length_ = length_ = length;
  runner_.write_state(model_.states.size() - 1, host_length_);
  // Any fault is in the tokens that are being forgotten.
  runner_.wait();
}

void Generator::feed(const std::vector<int64_t>& prompt) {
  const size_t last = model_.variants.size() - 1;
  const TensorInfo& widest = model_.variants[last].inputs[0];
  const auto chunk = static_cast<size_t>(widest.shape[1]);
  const size_t width = size_of(widest.dtype), padded_bytes = (prompt.size() + chunk) * width;
  // All ones is -1, which stands for padding.
  char* const ids =
      static_cast<char*>(memset(executor_.host_memory(padded_bytes), 0xFF, padded_bytes));
  for (size_t i = 0; i < prompt.size(); ++i) memcpy(ids + i * width, &prompt[i], width);

  executor_.mark(0);
  for (size_t done = 0; done < prompt.size();) {
    const size_t left = prompt.size() - done;
    last_variant_ = left > MostLoneTokens && room() >= widest.shape[1] ? last : 0;
    const TensorInfo& input = model_.variants[last_variant_].inputs[0];
    executor_.copy(executor_.arena() + input.offset, ids + done * width, input.bytes);
    runner_.launch(last_variant_);
    const size_t taken = op_min(left, input.bytes / width);
    done += taken;
    length_ += static_cast<int64_t>(taken);
  }
}

Array Generator::logits() {
  const TensorInfo& info = model_.variants[last_variant_].outputs[0];
  Array array{
      info.name, info.dtype, {info.shape.begin(), info.shape.end()}, std::string(info.bytes, 0)};
  executor_.copy(array.bytes.data(), executor_.arena() + info.offset, info.bytes);
  finish_queue();
  return array;
}

void Generator::start(const SamplingRule& rule, int64_t count) {
  job_.rule = rule;
  prompt_end_ = length_;
  wanted_ = count;
  queued_ = given_ = 0;
}

void Generator::queue_token() {
  if (queued_ > 0) {
    runner_.launch(last_variant_ = 0);
    ++length_;
  }
  job_.logits = executor_.arena() + model_.variants[last_variant_].outputs[0].offset;
  job_.position = length_;
  job_.result = results_ + mark_after(queued_);
  *job_.result = RunFaulted;
  launch_sampling(job_, executor_.context());
  executor_.mark(mark_after(queued_++));
}

int64_t Generator::next() {
  // Two marks time the token, and the others let the queue run ahead.
  const int ahead = executor_.overlaps_steps() ? Executor::Marks - 2 : 0;
  while (queued_ < wanted_ && queued_ <= given_ + ahead) queue_token();
  executor_.await_mark(mark_after(given_));
  const int token = results_[mark_after(given_++)];
  if (token >= 0) return token;
  if (token == RunFaulted) {
    finish_queue();
    fail(MachineLacks, "the kernels that pick a token did not run");
  }
  fail(BadInput, "the logits for position %ld hold NaN; a wider --precision may help",
       prompt_end_ + given_ - 1);
}

double Generator::microseconds() const {
  return executor_.microseconds_between_marks(mark_after(given_ - 2), mark_after(given_ - 1));
}

void Generator::stop() { rewind(prompt_end_ + given_ - 1); }

}  // namespace ingot::rt
