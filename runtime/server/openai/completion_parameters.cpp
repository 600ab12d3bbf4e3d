// The parameters of sampling, stopping and streaming.
#include <sys/random.h>

#include <charconv>
#include <cmath>

#include "runtime/host/generation/encoder.h"
#include "runtime/server/openai/completion.h"

namespace ingot::rt {
namespace {

constexpr size_t MostStops = 64, LongestStop = 1024;

/// The value's items, or the value itself if it is no list.
std::span<const Value> one_or_several(const Value& value) {
  return value.is_list() || value.is_absent() ? value.items() : std::span(&value, 1);
}

SamplingRule read_rule(const Model& model, Parameters& request) {
  // OpenAI samples unless told otherwise. Translation and the like do not.
  SamplingRule rule = default_rule(model, has_encoder(model) ? 0 : 1);
  const auto read = [&](const char* name, float& setting, double least, double most) {
    setting = static_cast<float>(request.number(name, least, most).value_or(setting));
  };
  read("temperature", rule.temperature, 0, 100);
  read("top_p", rule.top_p, 0, 1);
  read("min_p", rule.min_p, 0, 1);
  read("presence_penalty", rule.presence_penalty, -2, 2);
  read("frequency_penalty", rule.frequency_penalty, -2, 2);
  read("repetition_penalty", rule.repetition_penalty, 0.01, 100);
  rule.top_k = static_cast<int>(request.whole("top_k", -1, INT32_MAX).value_or(rule.top_k));
  rule.top_k = std::max(rule.top_k, 0);
  return rule;
}

std::vector<TokenValue> read_bias(const Model& model, const Value& bias) {
  const auto refuse = [&] {
    refuse_parameter("logit_bias", text("must give tokens from 0 to %ld numbers from -100 to 100",
                                        vocabulary_size(model) - 1));
  };
  if (!bias.is_absent() && !bias.is(Value::Kind::Dict)) refuse();
  std::vector<TokenValue> values;
  for (size_t at = 0; at < bias.items().size(); at += 2) {
    const std::string& key = bias.items()[at].chars();
    const Value& value = bias.items()[at + 1];
    int32_t token = -1;
    std::from_chars(key.data(), key.data() + key.size(), token);
    if (key != std::to_string(token) || token < 0 || token >= vocabulary_size(model) ||
        !value.is_number() || value.is(Value::Kind::Boolean) || std::abs(value.number()) > 100) {
      refuse();
    }
    values.push_back({token, static_cast<float>(value.number())});
  }
  return values;
}

std::vector<std::string> read_stops(const Value& given) {
  std::vector<std::string> stops;
  for (const Value& stop : one_or_several(given)) {
    if (!stop.is_text() || stop.chars().size() > LongestStop || stops.size() == MostStops) {
      refuse_parameter("stop", text("must be a text of at most %zu bytes, or up to %zu of those",
                                    LongestStop, MostStops));
    }
    if (!stop.chars().empty()) stops.push_back(stop.chars());
  }
  return stops;
}

std::vector<int64_t> read_end_tokens(const Model& model, Parameters& request) {
  std::vector<int64_t> ends;
  for (const Value& id : one_or_several(request["stop_token_ids"])) {
    if (!id.is(Value::Kind::Integer) || ends.size() == MostStops) {
      refuse_parameter("stop_token_ids", text("must be a list of up to %zu tokens", MostStops));
    }
    check_token(model, ends.emplace_back(id.whole()), "'stop_token_ids'");
  }
  if (request.flag("ignore_eos")) return ends;
  for (const int64_t id : default_end_tokens(model)) ends.push_back(id);
  return ends;
}

}  // namespace

uint64_t random_number() {
  uint64_t number = 0;
  if (getrandom(&number, sizeof(number), 0) == sizeof(number)) return number;
  return static_cast<uint64_t>(now_us() * 1e3);
}

Completion read_completion(TextServer& server, Parameters& request, const CompletionStyle& style) {
  const Model& model = server.service.model();
  if (cache_capacity(model) == 0 || takes_audio(model)) {
    throw Refusal{404, "this model takes no prompt; compile a language model's folder"};
  }
  check_model_name(server.service, request.string("model"));
  Completion completion{style};
  completion.request = {.rule = read_rule(model, request),
                        .bias = read_bias(model, request["logit_bias"]),
                        .end_tokens = read_end_tokens(model, request),
                        .min_tokens = request.whole("min_tokens", 0, INT32_MAX).value_or(0)};
  completion.max_tokens = request.whole("max_tokens", 1, INT32_MAX);
  completion.seed = request.whole("seed", INT64_MIN, INT64_MAX);
  completion.choices_each = request.whole("n", 1, MostChoices).value_or(1);
  completion.stops = read_stops(request["stop"]);
  completion.streams = request.flag("stream");
  Parameters streaming(request["stream_options"], "stream_options");
  completion.ends_with_usage = streaming.flag("include_usage");
  completion.repeats_usage = streaming.flag("continuous_usage_stats");
  streaming.require_flag("include_obfuscation", false);
  streaming.finish();
  request.require_flag("skip_special_tokens", true);
  request.choice("service_tier", {"auto", "default"});
  request.choice("prompt_cache_retention", {"in_memory"});
  // These only label a request. Every prompt is looked for in the caches, whatever its key.
  for (const char* label : {"user", "safety_identifier", "prompt_cache_key"}) request.string(label);
  const Parameters labels(request["metadata"], "metadata");
  return completion;
}

}  // namespace ingot::rt
