#include "runtime/text/program/embeddings.h"

#include <algorithm>
#include <span>

namespace ingot::rt {
namespace {

using Tokens = std::vector<int64_t>;

/// A text joins a run if padding makes up at most an eighth of its row, or this many tokens.
constexpr int64_t FreePadding = 8;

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

void check_text(const Model& model, const Tokens& tokens, size_t number) {
  const int64_t count = std::ssize(tokens), most = best_fit(model, 1, count);
  if (count == 0) fail(BadInput, "text %zu gives no tokens", number);
  if (count > most) {
    fail(BadInput, "text %zu has %ld tokens, but this program takes at most %ld; shorten it",
         number, count, most);
  }
}

/// Rows beyond the texts repeat the last, since a row that is all padding might give NaN.
Array input_for(const TensorInfo& info, std::span<const Tokens* const> texts,
                const std::vector<int64_t>& shape) {
  Array array{info.name, info.dtype, shape, std::string(byte_count(info.dtype, shape), '\0')};
  for (int64_t row = 0; row < shape[0] && array.name != "token_type_ids"; ++row) {
    const Tokens& tokens = *texts[std::min(row, std::ssize(texts) - 1)];
    const bool is_ids = array.name == "input_ids", is_mask = array.name == "attention_mask";
    for (int64_t at = 0; at < std::ssize(tokens); ++at) {
      array.set(row * shape[1] + at, is_ids ? tokens[at] : is_mask ? 1 : at);
    }
  }
  return array;
}

Array run_batch(const Model& model, std::span<const Tokens* const> texts,
                const std::vector<int64_t>& shape, const EncoderRun& run) {
  std::vector<Array> inputs;
  std::vector<GivenShape> shapes;
  for (const TensorInfo& info : model.variants[0].inputs) {
    const bool is_given = is_given_each_run(info);
    inputs.push_back(is_given ? input_for(info, texts, shape) : Array{});
    shapes.push_back(is_given ? GivenShape({shape.data(), shape.size()}) : std::nullopt);
  }
  return converted(run(find_plan(model, shapes.data()), std::move(inputs)), DType::F32);
}

}  // namespace

bool gives_embeddings(const Model& model) {
  return std::ranges::count(model.properties, std::string_view("pooling"), &Property::key) > 0;
}

int64_t embedding_width(const Model& model) { return model.variants[0].outputs[0].shape[1]; }

Array embed(const Model& model, const std::vector<Tokens>& texts, const EncoderRun& run) {
  std::vector<const Tokens*> longest_first;
  for (const Tokens& tokens : texts) {
    longest_first.push_back(&tokens);
    check_text(model, tokens, longest_first.size());
  }
  std::ranges::stable_sort(longest_first, std::greater{}, &Tokens::size);

  const size_t row_bytes = embedding_width(model) * sizeof(float);
  Array all{"embedding", DType::F32, {std::ssize(texts), embedding_width(model)}, ""};
  all.bytes.resize(texts.size() * row_bytes);
  for (std::span<const Tokens* const> left = longest_first; !left.empty();) {
    const int64_t length = best_fit(model, 1, std::ssize(*left[0]));
    const auto is_similar = [&](const Tokens* tokens) {
      return length - best_fit(model, 1, std::ssize(*tokens)) <= std::max(FreePadding, length / 8);
    };
    const int64_t similar = std::ranges::partition_point(left, is_similar) - left.begin();
    const int64_t rows = best_fit(model, 0, similar, length);
    const auto batch = left.first(std::min(rows, std::ssize(left)));
    const Array found = run_batch(model, batch, {rows, length}, run);
    for (size_t i = 0; i < batch.size(); ++i) {
      found.bytes.copy(&all.bytes[(batch[i] - texts.data()) * row_bytes], row_bytes, i * row_bytes);
    }
    left = left.subspan(batch.size());
  }
  return all;
}

void write_embedding(JsonWriter& json, const char* key, const Array& rows, int64_t row) {
  json.open(key, '[');
  for (int64_t at = row * rows.shape[1]; at < (row + 1) * rows.shape[1]; ++at) {
    json.number(nullptr, static_cast<double>(rows.at(at)));
  }
  json.close();
}

}  // namespace ingot::rt
