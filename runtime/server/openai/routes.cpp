#include "runtime/server/openai/routes.h"

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

/// Half an hour of speech at 16 kHz, or six minutes from a CD.
constexpr size_t MostAudioBytes = 64 << 20;

RouteReply answer_audio_if_any(TextServer& server, const RouteCall& call) {
  if (answer_audio != nullptr) return answer_audio(server, call);
  throw Refusal{404, "this model takes no audio; compile a speech model's folder"};
}

}  // namespace

std::string openai_error_body(const ApiError& error) {
  JsonWriter json;
  json.open("error", '{');
  json.string("message", error.refusal.message);
  json.string("type", error.refusal.status < 500 ? "invalid_request_error" : "server_error");
  write_string_or_null(json, "param", error.parameter);
  write_string_or_null(json, "code", error.refusal.status == 401 ? "invalid_api_key" : error.code);
  json.close();
  return json.finished();
}

std::string text_error_body(const std::string& path, const Refusal& refusal) {
  if (path != "/rerank") return path.starts_with("/v1/") ? openai_error_body({refusal}) : "";
  JsonWriter json;
  json.string("error", refusal.message);
  const bool is_ours = refusal.status >= 500;
  json.string("error_type", refusal.status == 503 ? "Overloaded"
                            : is_ours             ? "Backend"
                                                  : "Validation");
  return json.finished();
}

TextRoutes text_routes(Service& service) {
  const auto server = std::make_shared<TextServer>(service);
  const auto by = [server](RouteReply (*answer)(TextServer&, const RouteCall&)) {
    return [server, answer](const RouteCall& call) -> RouteReply {
      try {
        return answer(*server, call);
      } catch (const ApiError& error) {
        if (!call.path.starts_with("/v1/")) throw Refusal(error.refusal);
        return {.body = openai_error_body(error), .status = error.refusal.status};
      }
    };
  };
  return {{
              {Route::Get, "/v1/models", by(list_models)},
              {Route::Get, "/v1/models/:name", by(describe_model)},
              {Route::Get, "/v1/models/:owner/:name", by(describe_model)},
              {Route::Post, "/v1/embeddings", by(answer_embeddings)},
              {Route::Post, "/v1/completions", by(answer_completion)},
              {Route::Post, "/v1/chat/completions", by(answer_chat)},
              {Route::Form, "/v1/audio/transcriptions", by(answer_audio_if_any), MostAudioBytes},
              {Route::Form, "/v1/audio/translations", by(answer_audio_if_any), MostAudioBytes},
              {Route::Post, "/rerank", by(answer_rerank)},
          },
          [server] { return server->generators.metrics(); }};
}

}  // namespace ingot::rt
