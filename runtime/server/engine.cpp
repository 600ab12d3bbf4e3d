#include "runtime/server/engine.h"

#include <algorithm>

#include "runtime/host/run_arrays.h"

namespace ingot::rt {
namespace {

/// A full server forgets a sequence that has been idle for this long.
constexpr double LongestIdleUs = 60e6;

std::vector<const void*> pointers_to(const std::vector<Array>& inputs) {
  std::vector<const void*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].bytes.empty()) pointers[i] = inputs[i].bytes.data();
  }
  return pointers;
}

void mark_wanted(const InferRequest& request, std::string& wanted) {
  for (const WantedOutput& output : request.outputs) wanted[output.index] = 1;
}

bool is_finite(const Array& array) {
  if (!is_float(array.dtype)) return true;
  const ValueRange range = value_range(array);
  return range.nans + range.infinities == 0;
}

}  // namespace

Engine::Engine(Runner& runner, size_t max_sequences, size_t max_queue)
    : runner_(runner),
      model_(runner.model()),
      max_sequences_(max_sequences),
      joined_(model_, max_queue) {}

void Engine::run(const std::vector<Job*>& jobs) {
  try {
    if (jobs.size() > 1 && run_joined(jobs)) return;
  } catch (...) {
    for (Job* job : jobs) job->error = std::current_exception();
    return;
  }
  for (Job* job : jobs) {
    try {
      run_alone(*job);
    } catch (...) {
      job->error = std::current_exception();
    }
  }
}

void Engine::run_alone(Job& job) {
  const InferRequest& request = job.request;
  const bool stateful = model_.states.size() > 0;
  if (stateful) enter_sequence(request);
  std::string wanted(model_.variants[0].outputs.size(), '\0');
  mark_wanted(request, wanted);
  RunResult result = run_to_arrays(runner_, request.plan, pointers_to(request.inputs), wanted);
  job.outputs = std::move(result.outputs);
  // A fault may have spoilt the state.
  if (stateful && (request.sequence_end || result.fault != 0)) end_sequence();
  if (result.fault == 0) return;
  fail(BadInput, "%s%s", fault_message(model_, result.fault),
       stateful ? ". This ends the sequence" : "");
}

bool Engine::run_joined(const std::vector<Job*>& jobs) {
  std::string wanted(model_.variants[0].outputs.size(), '\0');
  for (const Job* job : jobs) mark_wanted(job->request, wanted);
  const std::vector<Array> inputs = joined_.inputs();
  const RunResult result = run_to_arrays(runner_, joined_.plan(), pointers_to(inputs), wanted);
  if (result.fault != 0) return false;
  for (size_t member = 0; member < jobs.size(); ++member) {
    Job& job = *jobs[member];
    job.outputs.resize(wanted.size());
    for (const WantedOutput& output : job.request.outputs) {
      Array& own = job.outputs[output.index];
      own = joined_.share_of(result.outputs[output.index], output.index, member);
      // A weight of zero does not hide padding that has overflowed.
      if (joined_.is_padded(member) && !is_finite(own)) return false;
    }
  }
  return true;
}

void Engine::enter_sequence(const InferRequest& request) {
  const std::string& id = request.sequence_id;
  const bool known = sequences_.contains(id);
  if (!known && !request.sequence_start && !id.empty()) {
    fail(BadInput, "the sequence %.200s is not open; its first request must set sequence_start",
         id.c_str());
  }
  if (!known) make_room_for_sequence();
  if (resident_ && resident_ != id) {
    std::vector<std::string>& states = sequences_.at(*resident_).states;
    states.resize(model_.states.size());
    for (size_t i = 0; i < states.size(); ++i) states[i].resize(model_.states[i].bytes);
    for (size_t i = 0; i < states.size(); ++i) runner_.read_state(i, states[i].data());
    runner_.wait();
  }
  Sequence& sequence = sequences_[id];
  sequence.used_us = now_us();
  if (!known || request.sequence_start) {
    runner_.reset_state();
  } else if (resident_ != id) {
    for (size_t i = 0; i < sequence.states.size(); ++i) {
      runner_.write_state(i, sequence.states[i].data());
    }
  }
  resident_ = id;
}

void Engine::make_room_for_sequence() {
  if (sequences_.size() < max_sequences_) return;
  // The sequence with no id stays: nothing would tell its client that it had started again.
  const double now = now_us();
  std::erase_if(sequences_, [&](const auto& entry) {
    return !entry.first.empty() && now - entry.second.used_us > LongestIdleUs;
  });
  if (resident_ && !sequences_.contains(*resident_)) resident_.reset();
  if (sequences_.size() < max_sequences_) return;
  throw Refusal{503,
                text("%zu sequences are open; end one with sequence_end, or see --max-sequences",
                     sequences_.size())};
}

void Engine::end_sequence() {
  if (resident_) sequences_.erase(*resident_);
  resident_.reset();
}

}  // namespace ingot::rt
