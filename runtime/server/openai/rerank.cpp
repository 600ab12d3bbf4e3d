// POST /rerank, as in Text Embeddings Inference.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/server/openai/routes.h"
#include "runtime/text/program/embedded.h"

namespace ingot::rt {
namespace {

/// Shortens the longer side first, as `tokenizers` does.
void fit_pair(std::span<const int64_t>& first, std::span<const int64_t>& second, size_t room,
              bool cuts_start) {
  if (first.size() + second.size() <= room) return;
  const bool first_is_longer = first.size() > second.size();
  const size_t shorter = std::min({first.size(), second.size(), room / 2});
  const auto cut = [&](std::span<const int64_t>& side, bool is_longer) {
    const size_t kept = is_longer ? room - shorter : shorter;
    side = cuts_start ? side.last(kept) : side.first(kept);
  };
  cut(first, first_is_longer);
  cut(second, !first_is_longer);
}

}  // namespace

RouteReply answer_rerank(TextServer& server, const RouteCall& call) {
  const Model& model = server.service.model();
  if (!scores_pairs(model)) {
    throw Refusal{
        404, "this model scores no pairs; compile the folder of a cross-encoder with one label"};
  }
  Parameters request(call);
  check_model_name(server.service, request.string("model"));
  const std::optional<std::string> query = request.string("query");
  if (!query) refuse_parameter("query", "is missing");
  const std::span<const Value> texts = request["texts"].items();
  if (!request["texts"].is_list() || texts.empty() || texts.size() > MostTexts ||
      !std::ranges::all_of(texts, &Value::is_text)) {
    refuse_parameter("texts", text("must be a list of 1 to %zu texts", MostTexts));
  }
  const bool is_raw = request.flag("raw_scores"), returns_text = request.flag("return_text");
  const bool truncates = request.flag("truncate");
  const std::string side =
      request.choice("truncation_direction", {"right", "Right", "left", "Left"});
  request.finish();

  const std::vector<int64_t> asked = encode_bare_text(own_tokenizer(), *query, "'query'");
  const int64_t frame = own_tokenizer()->pair.count - 2, longest = longest_text(model);
  const auto pair_of = [&](size_t index) {
    const std::vector<int64_t> offered =
        encode_bare_text(own_tokenizer(), texts[index].chars(), "'texts'");
    std::span<const int64_t> first = asked, second = offered;
    if (truncates)
      fit_pair(first, second, std::max<int64_t>(longest - frame, 0), side.ends_with("eft"));
    if (const int64_t count = frame + std::ssize(first) + std::ssize(second); count > longest) {
      fail(BadInput,
           "the query and text %zu have %ld tokens, but this program takes at most %ld; shorten "
           "them, or set 'truncate'",
           index + 1, count, longest);
    }
    return join_pair(own_tokenizer(), first, second);
  };
  const std::vector<float> logits = server.encoders.run(call, texts, pair_of, query->size()).rows;

  std::vector<int64_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  const auto logit = [&](int64_t index) { return static_cast<double>(logits[index]); };
  std::ranges::stable_sort(order, std::greater{}, logit);
  std::string body;
  for (const int64_t index : order) {
    JsonWriter json;
    json.number("index", static_cast<double>(index));
    json.number("score", is_raw ? logit(index) : 1 / (1 + std::exp(-logit(index))));
    if (returns_text) json.string("text", texts[index].chars());
    body += (body.empty() ? "[" : ", ") + json.finished();
  }
  return {body + "]"};
}

}  // namespace ingot::rt
