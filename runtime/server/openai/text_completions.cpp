// POST /v1/completions.
#include "runtime/host/generation/encoder.h"
#include "runtime/server/openai/completion.h"
#include "runtime/text/program/embedded.h"

namespace ingot::rt {
namespace {

void write_plain_text(JsonWriter& json, const ChoicePart& part, bool /*is_chunk*/) {
  json.string("text", part.text);
}

/// The likeliest and the one that was picked, by name. Tokens may share one.
void write_named_logprobs(JsonWriter& json, const GeneratedToken& token) {
  std::vector<TokenValue> shown = token.alternatives;
  shown.push_back({static_cast<int32_t>(token.id), token.logprob});
  std::vector<std::string> names;
  json.open(nullptr, '{');
  for (const auto [id, logprob] : shown) {
    const std::string name = token_name(id);
    if (std::ranges::count(names, name) == 0) json.number(name.c_str(), shown_logprob(logprob));
    names.push_back(name);
  }
  json.close();
}

void write_logprob_columns(JsonWriter& json, const ChoicePart& part) {
  json.open("tokens", '[');
  for (const GeneratedToken& token : part.tokens) json.string(nullptr, token_name(token.id));
  json.close();
  json.open("token_logprobs", '[');
  for (const GeneratedToken& token : part.tokens)
    json.number(nullptr, shown_logprob(token.logprob));
  json.close();
  json.open("top_logprobs", '[');
  for (const GeneratedToken& token : part.tokens) write_named_logprobs(json, token);
  json.close();
  json.open("text_offset", '[');
  for (const int64_t offset : part.offsets) json.number(nullptr, static_cast<double>(offset));
  json.close();
}

constexpr CompletionStyle TextStyle{"cmpl",   "text_completion", "text_completion",
                                    "prompt", write_plain_text,  write_logprob_columns};

std::vector<std::string> echoes_of(const Value& given, const Completion& completion) {
  if (!completion.continues_text || completion.request.logprobs >= 0) {
    refuse_parameter("echo", "is not supported with 'logprobs', or by a model with an encoder");
  }
  std::vector<std::string> echoes;
  for (const std::vector<int64_t>& prompt : completion.prompts) {
    const Value& typed = given.is_text() || prompt.empty() ? given : given.items()[echoes.size()];
    echoes.push_back(typed.is_text() ? typed.chars() : decode_tokens(own_tokenizer(), prompt));
  }
  return echoes;
}

}  // namespace

RouteReply answer_completion(TextServer& server, const RouteCall& call) {
  Parameters request(call);
  Completion completion = read_completion(server, request, TextStyle);
  completion.continues_text = !has_encoder(server.service.model());
  // OpenAI's default suits a text that could go on for ever, but would cut a translation short.
  if (completion.continues_text) completion.usual_tokens = 16;
  completion.request.logprobs =
      static_cast<int>(request.whole("logprobs", 0, MostAlternatives).value_or(-1));
  request.whole("best_of", completion.choices_each, completion.choices_each);
  request.choice("suffix", {""});
  const bool echoes = request.flag("echo");
  const Value& prompt = request["prompt"];
  request.finish();
  for (const Value& one : inputs_of(prompt, "prompt", MostChoices))
    completion.prompts.push_back(tokens_of(one, "prompt"));
  if (echoes) completion.echoes = echoes_of(prompt, completion);
  return complete(server, call, std::move(completion));
}

}  // namespace ingot::rt
