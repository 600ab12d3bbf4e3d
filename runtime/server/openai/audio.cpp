// POST /v1/audio/transcriptions and /v1/audio/translations.
#include <cmath>
#include <utility>

#include "runtime/server/openai/completion.h"
#include "runtime/server/openai/routes.h"
#include "runtime/speech/transcribe.h"

namespace ingot::rt {
namespace {

constexpr const char* Granularities = "timestamp_granularities[]";

struct AudioCall {
  SpeechRequest request;
  Audio audio;
  std::string format;
  bool is_streamed = false;
};

AudioCall read_call(const Service& service, const RouteCall& call) {
  const std::string* file = nullptr;
  RouteCall fields{.form = {{"file", ""}}};
  for (const FormPart& part : call.form) {
    if (part.name == Granularities && part.content != "segment")
      refuse_parameter(Granularities, "can only be 'segment'; the times of words are not found");
    if (part.name != "file") fields.form.push_back(part);
    if (part.name == "file" && std::exchange(file, &part.content) != nullptr)
      refuse_parameter("file", "is given twice");
  }
  Parameters given(fields);
  check_model_name(service, given.string("model"));
  AudioCall asked;
  asked.format = given.choice("response_format", {"json", "text", "verbose_json", "srt", "vtt"});
  asked.is_streamed = given.flag("stream");
  SpeechRequest& request = asked.request;
  request.is_timed = asked.format != "json" && asked.format != "text";
  request.language = given.string("language").value_or("");
  request.task = call.path.ends_with("translations") ? "translate" : "transcribe";
  request.earlier_text = given.string("prompt").value_or("");
  request.rule.temperature = static_cast<float>(given.number("temperature", 0, 2).value_or(0));
  request.rule.seed = given.whole("seed", INT64_MIN, INT64_MAX).value_or(random_number());
  if (given.string(Granularities) && asked.format != "verbose_json")
    refuse_parameter(Granularities, "needs the response_format 'verbose_json'");
  if (asked.is_streamed && request.is_timed)
    refuse_parameter("stream", "needs the response_format 'json' or 'text'");
  given.string("file");
  given.string("user");
  given.finish();
  if (file == nullptr) refuse_parameter("file", "is missing");
  check_speech_request(service.model(), request);
  try {
    asked.audio = read_wav(*file, "'file'");
  } catch (const Failure& failure) {
    throw ApiError{{400, failure.message}, "file"};
  }
  return asked;
}

RouteReply reply_as(const std::string& format, const Transcript& transcript) {
  constexpr const char* PlainText = "text/plain; charset=utf-8";
  if (format == "text") return {transcript.text + "\n", PlainText};
  if (format == "srt") return {subtitles(transcript, true), PlainText};
  if (format == "vtt") return {subtitles(transcript, false), "text/vtt; charset=utf-8"};
  JsonWriter json;
  format == "json" ? json.string("text", transcript.text) : write_transcript(json, transcript);
  json.open("usage", '{');
  json.string("type", "duration");
  json.number("seconds", std::ceil(transcript.seconds));
  json.close();
  return {json.finished()};
}

std::string event(const char* type, const char* key, const std::string& text) {
  JsonWriter json;
  json.string("type", type);
  json.string(key, text);
  return "data: " + json.finished() + "\n\n";
}

}  // namespace

RouteReply answer_audio(TextServer& server, const RouteCall& call) {
  const Model& model = server.service.model();
  const auto asked = std::make_shared<AudioCall>(read_call(server.service, call));
  const auto run = [&, asked](const SendBytes& send) {
    const Listener listener = [&](const std::string& more) {
      const bool is_sent = more.empty() || send(event("transcript.text.delta", "delta", more));
      if (!is_sent || call.has_hung_up()) throw Refusal{ClientLeft, "the client has left"};
    };
    return transcribe(model, server.generators.least_busy(), std::move(asked->audio),
                      asked->request, listener);
  };
  if (!asked->is_streamed)
    return reply_as(asked->format, run([](std::string_view) { return true; }));
  const auto stream = [run](const SendBytes& send) {
    try {
      return send(event("transcript.text.done", "text", run(send).text)) ? 200 : ClientLeft;
    } catch (const Refusal& refusal) {
      return refusal.status;
    } catch (const Failure& failure) {
      const int status = failure.status == BadInput ? 400 : 500;
      send("data: " + openai_error_body({{status, failure.message}}) + "\n\n");
      throw;
    }
  };
  return {.content_type = "text/event-stream", .stream = stream};
}

}  // namespace ingot::rt
