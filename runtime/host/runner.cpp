#include "runtime/host/runner.h"

#include <cstring>

namespace ingot::rt {
namespace {

/// A tensor as `lines` runs of rows, each row of `row_bytes`.
struct RowLayout {
  size_t lines = 1, row_bytes = 0;

  RowLayout(const TensorInfo& info, int64_t rows) {
    for (int axis = 0; axis < info.row_axis; ++axis) lines *= info.shape[axis];
    if (lines > 0) row_bytes = info.bytes / lines / rows;
  }
};

/// One run's share of the caller's rows.
struct RowShare {
  Executor& executor;
  int64_t all, first, count;
  int64_t held;  ///< The variant's rows.

  void copy_in(const TensorInfo& info, const char* from) const {
    char* to = executor.arena() + info.offset;
    if (info.row_axis < 0 || (count == all && count == held)) {
      executor.copy(to, from, info.bytes);
      return;
    }
    const auto [lines, row] = RowLayout(info, held);
    executor.copy_lines({to, held * row, from + first * row, all * row, count * row, lines});
    // The padding repeats real rows, so it meets no index or value that they do not.
    for (int64_t filled = count; filled < held; filled *= 2) {
      const int64_t more = filled < held - filled ? filled : held - filled;
      executor.copy_lines({to + filled * row, held * row, to, held * row, more * row, lines});
    }
  }

  void copy_out(const TensorInfo& info, char* to) const {
    const char* from = executor.arena() + info.offset;
    if (info.row_axis < 0 || (count == all && count == held)) {
      if (first == 0) executor.copy(to, from, info.bytes);
      return;
    }
    const auto [lines, row] = RowLayout(info, held);
    executor.copy_lines({to + first * row, all * row, from, held * row, count * row, lines});
  }
};

}  // namespace

Runner::Runner(const Model& model, const char* weights, Placement placement)
    : model_(model), executor_(open_executor(model, weights, placement)), last_(plan_of(model, 0)) {
  for (const Variant& variant : model.variants) {
    for (const TensorInfo& info : variant.outputs) {
      if (info.size_offset >= 0 && info.shape.size() > most_axes_) most_axes_ = info.shape.size();
    }
  }
  try {
    if (const size_t bytes = model.variants[0].outputs.size() * most_axes_ * sizeof(int64_t)) {
      true_shapes_ = static_cast<int64_t*>(memset(executor_->host_memory(bytes), 0, bytes));
    }
    reset_state();
  } catch (...) {
    delete executor_;
    throw;
  }
}

void Runner::prepare_all() {
  for (size_t i = 0; i < model_.variants.size(); ++i) executor_->prepare(i);
  wait();
}

void Runner::enqueue(const Plan& plan, const void* const* inputs, void* const* outputs) {
  last_ = plan;
  for_each_piece(model_, plan, [&](size_t index, int64_t first, int64_t count) {
    const Variant& variant = model_.variants[index];
    const RowShare share{*executor_, plan.rows, first, count, variant.rows};
    for (size_t i = 0; i < variant.inputs.size(); ++i) {
      if (inputs[i] == nullptr || variant.inputs[i].frozen != nullptr) continue;
      share.copy_in(variant.inputs[i], static_cast<const char*>(inputs[i]));
    }
    executor_->launch(index);
    for (size_t i = 0; i < variant.outputs.size(); ++i) {
      const TensorInfo& info = variant.outputs[i];
      if (outputs[i] != nullptr) share.copy_out(info, static_cast<char*>(outputs[i]));
      if (info.size_offset < 0) continue;
      executor_->copy(true_shapes_ + i * most_axes_, executor_->arena() + info.size_offset,
                      info.shape.size() * sizeof(int64_t));
    }
  });
}

int64_t Runner::output_size(size_t output, size_t axis) const {
  const TensorInfo& info = last_variant().outputs[output];
  const int64_t capacity = planned_size(model_, last_, info, axis);
  if (info.size_offset < 0) return capacity;
  // A run that went over its capacity has a fault to show for it.
  const int64_t size = true_shapes_[output * most_axes_ + axis];
  return size >= 0 && size < capacity ? size : capacity;
}

void Runner::reset_state() {
  for (size_t i = 0; i < model_.states.size(); ++i) {
    const StateInfo& state = model_.states[i];
    if (state.initial < 0) {
      executor_->zero(executor_->arena() + state.offset, state.bytes);
    } else {
      write_state(i, executor_->context().weights + state.initial);
    }
  }
}

void Runner::read_state(size_t state, void* to) {
  const StateInfo& info = model_.states[state];
  executor_->copy(to, executor_->arena() + info.offset, info.bytes);
}

void Runner::write_state(size_t state, const void* from) {
  const StateInfo& info = model_.states[state];
  executor_->copy(executor_->arena() + info.offset, from, info.bytes);
}

}  // namespace ingot::rt
