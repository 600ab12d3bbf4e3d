#include "runtime/host/program/audio_mode.h"

#include <algorithm>
#include <cstdio>

#include "runtime/host/files.h"
#include "runtime/host/generation/encoder.h"
#include "runtime/host/program/generate.h"
#include "runtime/host/program/measure.h"
#include "runtime/speech/transcribe.h"

namespace ingot::rt {
namespace {

constexpr int TimedRuns = 5;

void check_flags(const Options& options) {
  const AudioOptions& audio = options.audio;
  if (audio.file.empty()) fail(BadInput, "--language, --task and --subtitles need --audio FILE");
  if (!audio.subtitles.empty() && audio.subtitles != "srt" && audio.subtitles != "vtt")
    fail(BadInput, "--subtitles needs srt or vtt, not '%s'", audio.subtitles.c_str());
  const GenerationOptions& generation = options.generation;
  const bool has_other_text = options.texts.size() > 1 ||
                              (options.texts.size() == 1 && options.texts[0].flag != "--prompt");
  if (has_other_text || !options.inputs.empty() || !options.dim_names.empty() ||
      !generation.tokens.empty() || !generation.end_tokens.empty() || options.sequence ||
      options.repeat > 1 ||
      !(options.data + options.output + options.expect + options.load_state + options.save_state +
        options.server.address)
           .empty()) {
    fail(BadInput,
         "--audio goes only with --language, --task, --subtitles, one --prompt, --generate, "
         "sampling options, --bench, --profile and --json");
  }
}

/// The median, once a first run has warmed the program up.
double microseconds_for(Scheduler& scheduler, const Audio& audio, const SpeechRequest& request) {
  std::vector<double> times(TimedRuns);
  for (double& time : times) {
    const double start = now_us();
    transcribe(model(), scheduler, audio, request, [](const std::string&) {});
    time = now_us() - start;
  }
  std::ranges::sort(times);
  return times[TimedRuns / 2];
}

void report(const Transcript& transcript, const std::string& form, JsonWriter* json) {
  if (json == nullptr)
    return print_text(form.empty() ? "\n" : subtitles(transcript, form == "srt"));
  write_transcript(*json, transcript);
  json->open("tokens", '[');
  for (const Segment& segment : transcript.segments) {
    for (const int64_t token : segment.tokens) json->number(nullptr, static_cast<double>(token));
  }
  json->close();
}

void transcribe_file(const char* weights, const Options& options, JsonWriter* json) {
  const AudioOptions& given = options.audio;
  SpeechRequest request{given.language, given.task,
                        options.texts.empty() ? "" : options.texts[0].value,
                        sampling_rule(model(), options.generation)};
  if (options.generation.count > 0) request.most_tokens = options.generation.count;
  request.is_timed = !given.subtitles.empty();
  check_speech_request(model(), request);
  const MappedFile file(given.file);
  const Audio audio = read_wav(file.bytes(), given.file.c_str());

  Runner runner(model(), weights);
  if (json != nullptr) json->string("device", runner.executor().device_name());
  Scheduler scheduler(runner, 1);
  const Listener print = [&](const std::string& more) {
    if (json == nullptr && !request.is_timed && !more.empty()) print_text(more);
  };
  report(transcribe(model(), scheduler, audio, request, print), given.subtitles, json);
  if (!options.bench) return;
  const double time = microseconds_for(scheduler, audio, request);
  if (json != nullptr) return json->number("end_to_end_us", __builtin_round(time));
  printf("median      %.0f us for the whole recording, from its bytes\n", time);
}

void profile_encoder(const char* weights, const Options& options, JsonWriter* json) {
  Model encoder = model();
  encoder.variants = {entry_named(model(), EncodeEntry), 1};
  Runner runner(encoder, weights);
  for (const TensorInfo& input : encoder.variants[0].inputs)
    runner.executor().zero(runner.executor().arena() + input.offset, input.bytes);
  report_profile(runner, 0, options.profile_seconds, json);
}

}  // namespace

void run_audio(const char* weights, const Options& options, JsonWriter* json) {
  check_flags(options);
  transcribe_file(weights, options, json);
  if (options.profile) profile_encoder(weights, options, json);
}

}  // namespace ingot::rt
