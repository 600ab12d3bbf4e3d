#include "runtime/text/program/text_batches.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace ingot::rt {
namespace {

constexpr int64_t MostRowsAtOnce = 256;

const TensorInfo& ids_input(const Variant& variant) {
  return *std::ranges::find(variant.inputs, std::string_view("input_ids"), &TensorInfo::name);
}

/// The size nearest to `wanted` that the variant takes along an axis; a larger one if it can.
int64_t fitted(const Variant& variant, size_t axis, int64_t wanted) {
  const TensorInfo& ids = ids_input(variant);
  if (!ids.varies_along(axis)) return ids.shape[axis];
  const auto [low, high, step] = variant.spans[ids.axes[axis].range];
  return std::min(high, low + (std::max(wanted, low) - low + step - 1) / step * step);
}

/// The same over all variants or, given a length, over those that take it.
int64_t best_fit(const Model& model, size_t axis, int64_t wanted, int64_t length = 0) {
  int64_t best = 0;
  for (const Variant& variant : model.variants) {
    if (length > 0 && fitted(variant, 1, length) != length) continue;
    const int64_t size = fitted(variant, axis, wanted);
    if (best < wanted ? size > best : size >= wanted && size < best) best = size;
  }
  return best;
}

/// Rows beyond the texts repeat the last, since a row that is all padding might give NaN.
void write_input(const TensorInfo& info, std::span<const TextRow> texts,
                 const std::vector<int64_t>& shape, void* to) {
  Array array{info.name, DType::I64, shape, std::string(byte_count(DType::I64, shape), '\0')};
  auto* row = reinterpret_cast<int64_t*>(array.bytes.data());
  for (int64_t index = 0; index < shape[0]; ++index, row += shape[1]) {
    const TypedTokens& text = *texts[std::min(index, std::ssize(texts) - 1)].text;
    if (array.name == "input_ids") std::ranges::copy(text.ids, row);
    if (array.name == "token_type_ids") std::ranges::copy(text.types, row);
    if (array.name == "attention_mask") std::fill_n(row, text.ids.size(), 1);
    if (array.name == "position_ids") std::iota(row, row + text.ids.size(), 0);
  }
  if (info.dtype != DType::I64) array = converted(array, info.dtype);
  memcpy(to, array.bytes.data(), array.bytes.size());
}

/// The smallest that holds so many texts of this length, if any does.
std::vector<int64_t> shape_for(const Model& model, int64_t rows, int64_t length) {
  length = best_fit(model, 1, length);
  return {best_fit(model, 0, rows, length), length};
}

Plan plan_for(const Model& model, const std::vector<int64_t>& shape) {
  std::vector<GivenShape> shapes;
  for (const TensorInfo& info : model.variants[0].inputs) {
    shapes.push_back(is_given_each_run(info) ? GivenShape({shape.data(), shape.size()})
                                             : std::nullopt);
  }
  return find_plan(model, shapes.data());
}

int64_t length_of(const TextRow& row) { return std::ssize(row.text->ids); }

}  // namespace

bool gives_embeddings(const Model& model) {
  return std::ranges::count(model.properties, std::string_view("pooling"), &Property::key) > 0;
}

bool scores_pairs(const Model& model) {
  const Variant& variant = model.variants[0];
  int needed = 0;
  for (const TensorInfo& input : variant.inputs) {
    const std::string_view name = input.name;
    const bool is_needed = name == "input_ids" || name == "attention_mask";
    const bool is_known = is_needed || name == "token_type_ids" || name == "position_ids";
    if (input.frozen != nullptr) continue;
    if (!is_known || input.shape.size() != 2) return false;
    needed += is_needed ? 1 : 0;
  }
  const TensorInfo& logits = variant.outputs[0];
  return needed == 2 && !gives_embeddings(model) && logits.shape.size() == 2 &&
         logits.shape[1] == 1 && !logits.varies_along(1);
}

int64_t row_width(const Model& model) { return model.variants[0].outputs[0].shape[1]; }

int64_t longest_text(const Model& model) { return best_fit(model, 1, INT32_MAX); }

void check_text(const TypedTokens& text, size_t number, int64_t longest) {
  if (text.ids.empty()) fail(BadInput, "text %zu gives no tokens", number);
  if (std::ssize(text.ids) > longest) {
    fail(BadInput, "text %zu has %zu tokens, but this program takes at most %ld; shorten it",
         number, text.ids.size(), longest);
  }
}

TextBatches::TextBatches(const std::vector<Runner*>& runners) : model_(runners[0]->model()) {
  for (const Variant& variant : model_.variants) costs_[fitted(variant, 1, INT32_MAX)];
  for (auto& [length, costs] : costs_) {
    for (int64_t rows = 1; rows <= MostRowsAtOnce; ++rows) {
      const std::vector<int64_t> shape = shape_for(model_, rows, length);
      if (shape[0] < rows) break;
      costs.push_back(planned_cost(model_, plan_for(model_, shape)));
    }
  }
  int64_t most_rows = 0, most_tokens = 0;
  for (const Variant& variant : model_.variants) {
    const int64_t rows = fitted(variant, 0, MostRowsAtOnce);
    most_rows = std::max(most_rows, rows);
    most_tokens = std::max(most_tokens, rows * fitted(variant, 1, INT32_MAX));
  }
  const Variant& any = model_.variants[0];
  for (Runner* runner : runners) {
    const auto room = [&](const TensorInfo& info, int64_t count) {
      return runner->executor().host_memory(count * size_of(info.dtype));
    };
    Stream& stream = streams_.emplace_back(Stream{*runner, {}, {}});
    for (const TensorInfo& info : any.inputs)
      stream.inputs.push_back(is_given_each_run(info) ? room(info, most_tokens) : nullptr);
    stream.outputs.resize(any.outputs.size());
    stream.outputs[0] = room(any.outputs[0], most_rows * row_width(model_));
  }
}

/// For each text, how many make up a run that starts with it, so that all from there on take the
/// least time. A run takes as long as the capacity that holds its first text.
std::vector<size_t> TextBatches::cheapest_batches(Batch longest_first) const {
  const size_t count = longest_first.size();
  std::vector<double> least(count + 1);
  std::vector<size_t> sizes(count);
  for (size_t start = count; start-- > 0;) {
    const std::vector<double>& by_rows =
        costs_.lower_bound(length_of(longest_first[start]))->second;
    // The host's part of a run is not in the estimates.
    const double besides = by_rows[0] / 16;
    for (size_t rows = 1; rows <= std::min(by_rows.size(), count - start); ++rows) {
      const double cost = by_rows[rows - 1] + besides + least[start + rows];
      if (rows > 1 && cost > least[start]) continue;
      least[start] = cost;
      sizes[start] = rows;
    }
  }
  return sizes;
}

void TextBatches::enqueue(Stream& stream, Batch batch) const {
  const int64_t rows = std::ssize(batch), length = length_of(batch[0]);
  std::vector<int64_t> shape = shape_for(model_, rows, length);
  // A capacity may have a rung of its own, which needs no masks but the model's.
  const std::vector<int64_t> full = shape_for(model_, rows, costs_.lower_bound(length)->first);
  const auto cost_of = [&](const auto& sizes) {
    return planned_cost(model_, plan_for(model_, sizes));
  };
  if (full[0] >= rows && cost_of(full) < cost_of(shape)) shape = full;
  const List<TensorInfo> inputs = model_.variants[0].inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (stream.inputs[i] != nullptr) write_input(inputs[i], batch, shape, stream.inputs[i]);
  }
  stream.queued = batch;
  stream.runner.enqueue(plan_for(model_, shape), stream.inputs.data(), stream.outputs.data());
}

void TextBatches::collect(Stream& stream) const {
  const Batch batch = std::exchange(stream.queued, {});
  if (batch.empty()) return;
  if (const int fault = stream.runner.wait(); fault != 0) fail_on_fault(model_, fault);
  const int64_t width = row_width(model_);
  Array found{"", model_.variants[0].outputs[0].dtype, {std::ssize(batch), width}, ""};
  found.bytes.assign(static_cast<char*>(stream.outputs[0]), byte_count(found.dtype, found.shape));
  if (found.dtype != DType::F32) found = converted(found, DType::F32);
  const size_t row_bytes = width * sizeof(float);
  for (size_t i = 0; i < batch.size(); ++i)
    memcpy(batch[i].results, &found.bytes[i * row_bytes], row_bytes);
}

void TextBatches::run(std::vector<TextRow> rows) {
  std::ranges::stable_sort(rows, std::greater{}, length_of);
  const std::vector<size_t> sizes = cheapest_batches(rows);
  try {
    size_t turn = 0;
    for (size_t start = 0; start < rows.size(); ++turn) {
      // Two lengths under one capacity may have variants with different rows.
      const auto wanted = static_cast<int64_t>(sizes[start]);
      const int64_t count = std::min(wanted, shape_for(model_, wanted, length_of(rows[start]))[0]);
      Stream& stream = streams_[turn % streams_.size()];
      collect(stream);
      enqueue(stream, Batch(rows).subspan(start, count));
      start += count;
    }
    for (size_t i = 0; i < streams_.size(); ++i) collect(streams_[(turn + i) % streams_.size()]);
  } catch (...) {
    for (Stream& stream : streams_) {
      if (!std::exchange(stream.queued, {}).empty()) stream.runner.wait();
    }
    throw;
  }
}

}  // namespace ingot::rt
