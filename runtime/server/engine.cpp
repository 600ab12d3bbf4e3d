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

/// How many runs of rows a tensor consists of.
size_t lines_of(const Array& array, const TensorInfo& info) {
  size_t lines = 1;
  for (int axis = 0; axis < info.row_axis; ++axis) lines *= array.shape[axis];
  return lines;
}

Array joined_input(const std::vector<Job*>& jobs, const TensorInfo& info, size_t index) {
  if (info.row_axis < 0) return jobs[0]->request.inputs[index];
  Array joined;
  for (size_t line = 0, lines = lines_of(jobs[0]->request.inputs[index], info); line < lines;
       ++line) {
    for (const Job* job : jobs) {
      const std::string& bytes = job->request.inputs[index].bytes;
      joined.bytes.append(bytes, bytes.size() / lines * line, bytes.size() / lines);
    }
  }
  return joined;
}

/// Rows [first, first + count) of `all`.
Array rows_of(const Array& joined, const TensorInfo& info, int64_t all, int64_t first,
              int64_t count) {
  if (info.row_axis < 0) return joined;
  Array part{joined.name, joined.dtype, joined.shape, ""};
  part.shape[info.row_axis] = joined.shape[info.row_axis] / all * count;
  for (size_t line = 0, lines = lines_of(joined, info); line < lines; ++line) {
    const size_t row_bytes = joined.bytes.size() / lines / all;
    part.bytes.append(joined.bytes, (line * all + first) * row_bytes, count * row_bytes);
  }
  return part;
}

}  // namespace

Engine::Engine(Runner& runner, size_t max_sequences)
    : runner_(runner), model_(runner.model()), max_sequences_(max_sequences) {}

bool Engine::can_join(const InferRequest& first, const InferRequest& second) const {
  const Variant& variant = model_.variants[first.plan.variant];
  // Nothing proves that a model ignores what would pad a shorter request, so lengths must agree.
  if (!has_rows(model_) || !differ_only_in_rows(model_, first.plan, second.plan)) return false;
  for (size_t i = 0; i < variant.inputs.size(); ++i) {
    const TensorInfo& info = variant.inputs[i];
    if (info.row_axis >= 0 || info.frozen != nullptr) continue;
    if (first.inputs[i].bytes != second.inputs[i].bytes) return false;
  }
  return true;
}

int64_t Engine::room_for(const InferRequest& request) const {
  int64_t room = 0;
  for (const Variant& variant : model_.variants) {
    if (serves(model_, variant, request.plan)) room = std::max(room, variant.rows);
  }
  return room;
}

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
  int64_t rows = 0;
  for (const Job* job : jobs) {
    rows += job->request.plan.rows;
    mark_wanted(job->request, wanted);
  }
  const Plan plan = with_rows(model_, jobs[0]->request.plan, rows);
  const Variant& variant = model_.variants[plan.variant];
  std::vector<Array> inputs(variant.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = joined_input(jobs, variant.inputs[i], i);
  const RunResult result = run_to_arrays(runner_, plan, pointers_to(inputs), wanted);
  if (result.fault != 0) return false;
  int64_t first = 0;
  for (Job* job : jobs) {
    const int64_t count = job->request.plan.rows;
    job->outputs.resize(variant.outputs.size());
    for (const WantedOutput& output : job->request.outputs) {
      const size_t i = output.index;
      job->outputs[i] = rows_of(result.outputs[i], variant.outputs[i], plan.rows, first, count);
    }
    first += count;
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
