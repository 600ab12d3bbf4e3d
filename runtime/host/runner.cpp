#include "runtime/host/runner.h"

#include <cstring>

namespace ingot::rt {
namespace {

/// One run's share of the caller's rows. A tensor's `shape` is from the plan's variant, and its
/// place in the arena from the one that runs.
struct RowShare {
  const Model& model;
  const Plan& plan;
  Executor& executor;
  int64_t first, count;
  int64_t held;  ///< The variant's rows.

  /// A tensor as `lines` runs of rows, each row of `row_bytes`.
  struct Layout {
    size_t lines = 1, row_bytes = 0;
  };

  Layout layout_of(const TensorInfo& shape) const {
    Layout layout;
    for (int axis = 0; axis < shape.row_axis; ++axis) {
      layout.lines *= planned_size(model, plan, shape, axis);
    }
    if (layout.lines > 0) {
      layout.row_bytes = planned_bytes(model, plan, shape) / layout.lines / plan.rows;
    }
    return layout;
  }

  static bool has_rows_apart(const TensorInfo& place) {
    return place.row_axis == 0 && !place.varies_along(0);
  }

  /// The copy of this share from the caller's tensor into `place`.
  LineCopy inward(const TensorInfo& shape, const TensorInfo& place, const char* tensor) const {
    char* const to = executor.arena() + place.offset;
    if (shape.row_axis < 0) {
      const size_t bytes = planned_bytes(model, plan, shape);
      return {to, bytes, tensor, bytes, bytes, 1};
    }
    const auto [lines, row] = layout_of(shape);
    const char* const from = tensor + first * row;
    if (has_rows_apart(place) && place.bytes != held * row) {
      size_t places = 1;
      for (size_t axis = 0; axis < place.shape.size() && !place.varies_along(axis); ++axis)
        places *= place.shape[axis];
      const size_t parts = places / held;
      return {to, place.bytes / places, from, row / parts, row / parts, count * parts};
    }
    if (count < plan.rows || count < held)
      return {to, held * row, from, plan.rows * row, count * row, lines};
    return {to, 0, from, 0, lines * count * row, 1};
  }

  /// Spare rows repeat real ones, so they meet no index or value that those do not.
  void fill_spare_rows(const TensorInfo& shape, const TensorInfo& place) const {
    if (shape.row_axis < 0) return;
    auto [lines, row] = layout_of(shape);
    if (has_rows_apart(place)) row = place.bytes / held;
    char* const rows = executor.arena() + place.offset;
    for (int64_t filled = count; filled < held; filled *= 2) {
      const int64_t more = filled < held - filled ? filled : held - filled;
      executor.copy_lines({rows + filled * row, held * row, rows, held * row, more * row, lines});
    }
  }

  LineCopy outward(const TensorInfo& shape, const TensorInfo& place, char* tensor) const {
    const LineCopy in = inward(shape, place, tensor);
    return {tensor + (in.from - tensor), in.from_pitch, in.to, in.to_pitch, in.bytes, in.count};
  }
};

void write_true_sizes(Executor& executor, const Variant& rung, const Plan& plan) {
  int64_t sizes[MostRanges];
  for (size_t i = 0; i < rung.sizes_read.size(); ++i) sizes[i] = plan.sizes[rung.sizes_read[i]];
  // A copy from ordinary host memory has read it by the time that it is queued.
  executor.copy(executor.arena() + rung.sizes_offset, sizes,
                rung.sizes_read.size() * sizeof(int64_t));
}

/// MurmurHash3's last step, which takes only zero to zero.
uint64_t scrambled(uint64_t x) {
  x = (x ^ x >> 33) * 0xFF51AFD7ED558CCD;
  x = (x ^ x >> 33) * 0xC4CEB9FE1A85EC53;
  return x ^ x >> 33;
}

}  // namespace

Runner::Runner(const Model& model, const char* weights, Placement placement)
    : model_(model), executor_(open_executor(model, weights, placement)), last_(plan_of(model, 0)) {
  for (const Variant& variant : model.variants) {
    for (const TensorInfo& info : variant.outputs) {
      if (info.size_offset >= 0 && info.shape.size() > most_axes_) most_axes_ = info.shape.size();
    }
  }
  try {
    copies_.reserve(model.variants[0].inputs.size() + model.variants[0].outputs.size());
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
  const Variant& shapes = model_.variants[plan.variant];
  char* const arena = executor_->arena();
  size_t previous = SIZE_MAX;
  for_each_piece(model_, plan, [&](size_t index, int64_t first, int64_t count) {
    const Variant& variant = model_.variants[index];
    const RowShare share{model_, plan, *executor_, first, count, variant.rows};
    if (variant.sizes_offset >= 0 && index != previous) write_true_sizes(*executor_, variant, plan);
    previous = index;
    const auto is_given = [&](size_t i) {
      return inputs[i] != nullptr && variant.inputs[i].frozen == nullptr;
    };
    copies_.clear();
    for (size_t i = 0; i < variant.inputs.size(); ++i) {
      if (!is_given(i)) continue;
      copies_.push_back(
          share.inward(shapes.inputs[i], variant.inputs[i], static_cast<const char*>(inputs[i])));
    }
    queue_copies(first == 0 ? watch_ : Watch{});
    for (size_t i = 0; i < variant.inputs.size() && variant.reads_spare_rows; ++i) {
      if (is_given(i)) share.fill_spare_rows(shapes.inputs[i], variant.inputs[i]);
    }
    write_random_key(variant);
    replay(index, count);
    for (size_t i = 0; i < variant.outputs.size(); ++i) {
      const TensorInfo& info = variant.outputs[i];
      if (outputs[i] != nullptr && (shapes.outputs[i].row_axis >= 0 || first == 0))
        copies_.push_back(share.outward(shapes.outputs[i], info, static_cast<char*>(outputs[i])));
      if (info.size_offset < 0) continue;
      executor_->copy(true_shapes_ + i * most_axes_, arena + info.size_offset,
                      info.shape.size() * sizeof(int64_t));
    }
    queue_copies({});
  });
  ++runs_;
}

void Runner::queue_copies(const Watch& watch) {
  executor_->copy_all({copies_.data(), copies_.size()}, watch);
  copies_.clear();
}

void Runner::watch(List<WatchedWord> words) {
  const size_t bytes = words.size() * sizeof(WatchedWord);
  char* const table = executor_->device_memory(bytes);
  executor_->copy(table, words.items, bytes);
  executor_->add_checkpoints();
  void* const changed = memset(executor_->host_memory(sizeof(int)), 0, sizeof(int));
  watch_ = {{reinterpret_cast<WatchedWord*>(table), words.size()}, static_cast<int*>(changed)};
}

void Runner::launch(size_t variant, size_t steps) {
  write_random_key(model_.runnable(variant));
  executor_->launch(variant, steps, false);
  ++runs_;
}

void Runner::replay(size_t variant, int64_t rows, size_t steps) {
  const int64_t offset = model_.variants[variant].rows_offset;
  if (offset >= 0 && rows != live_rows_[variant]) {
    const auto live = static_cast<int32_t>(rows);
    executor_->copy(executor_->arena() + offset, &live, sizeof(live));
    live_rows_[variant] = live;
  }
  executor_->launch(variant, steps, offset >= 0 && rows == model_.variants[variant].rows);
}

void Runner::seed(uint64_t seed) {
  seed_ = seed;
  runs_ = 0;
}

void Runner::write_random_key(const Variant& variant) {
  if (variant.key_offset < 0) return;
  // A copy from pageable memory has read its source by the time that it returns.
  const uint64_t key = scrambled(scrambled(seed_) + runs_);
  executor_->copy(executor_->arena() + variant.key_offset, &key, sizeof(key));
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
