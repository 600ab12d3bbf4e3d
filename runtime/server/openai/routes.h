// What the routes share, and a function for each. routes.cpp gives them their paths.
#pragma once

#include "runtime/server/openai/encoders.h"
#include "runtime/server/openai/generators.h"
#include "runtime/server/openai/parameters.h"

namespace ingot::rt {

struct TextServer {
  explicit TextServer(Service& served) : service(served), generators(served), encoders(served) {}

  Service& service;
  Generators generators;
  Encoders encoders;
};

/// In one request to an encoder, as at OpenAI.
constexpr size_t MostTexts = 2048;

/// These may throw ApiError, Refusal or Failure.
RouteReply list_models(TextServer& server, const RouteCall& call);
RouteReply describe_model(TextServer& server, const RouteCall& call);
RouteReply answer_embeddings(TextServer& server, const RouteCall& call);
RouteReply answer_completion(TextServer& server, const RouteCall& call);
RouteReply answer_chat(TextServer& server, const RouteCall& call);
RouteReply answer_rerank(TextServer& server, const RouteCall& call);
/// Weak, since only a speech model's program has it.
__attribute__((weak)) RouteReply answer_audio(TextServer& server, const RouteCall& call);

std::string openai_error_body(const ApiError& error);

inline void write_null(JsonWriter& json, const char* key) { json.number(key, __builtin_nan("")); }
inline void write_string_or_null(JsonWriter& json, const char* key, const std::string& value) {
  value.empty() ? write_null(json, key) : json.string(key, value);
}

}  // namespace ingot::rt
