#include "runtime/speech/transcribe.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/host/generation/encoder.h"
#include "runtime/speech/speech_tokens.h"
#include "runtime/text/program/embedded.h"

namespace ingot::rt {
namespace {

constexpr double ListenerSeconds = 0.05;
/// The encoder's convolutions halve the frames, and a timestamp counts its rows.
constexpr int64_t FramesPerTick = 2;

/// The samples, as the windows of the model's front end see them.
class Recording {
 public:
  Recording(const Model& model, Audio audio) {
    const std::vector<int64_t> sizes = listed_numbers(model, "speech");
    rate_ = sizes.at(0), window_ = sizes.at(1), frame_ = sizes.at(2), hop_ = sizes.at(3);
    audio_ = resampled(std::move(audio), rate_);
    count_ = std::max(audio_.count, window_);
    kept_.reserve(std::min(audio_.count, KeptWindows * window_));
  }

  int64_t window_frames() const { return window_ / hop_; }
  /// Without, and with, the silence that fills a short recording's window.
  int64_t heard_frames() const { return audio_.count / hop_; }
  int64_t frames() const { return count_ / hop_; }
  int64_t frames_from(int64_t first) const { return std::min(window_frames(), frames() - first); }
  double seconds(int64_t frames) const {
    return static_cast<double>(frames * hop_) / static_cast<double>(rate_);
  }

  /// See Spectrogram in frontend/decoder/log_mel.h. The recording is mirrored at its ends.
  std::vector<Array> inputs(int64_t first_frame, float other_peak) {
    const int64_t first = first_frame * hop_ - frame_ / 2, last = count_ - 1;
    const int64_t length = window_ + frame_;
    std::vector<Array> all(1, {"", DType::F32, {length}});
    all[0].bytes.resize(length * sizeof(float));
    auto* const window = reinterpret_cast<float*>(all[0].bytes.data());
    const int64_t end = std::min(length, last + frame_ - first);
    // What is mirrored at the end may lie before the window.
    const int64_t start = std::max<int64_t>(first - frame_, 0);
    const std::vector<float> samples = stretch(start, std::min(first + length, count_));
    for (int64_t i = 0; i < end; ++i)
      window[i] = samples.at(last - std::abs(last - std::abs(first + i)) - start);
    const auto count = static_cast<int32_t>(frames_from(first_frame));
    all.push_back(input_of(DType::I32, &count, 1));
    all.push_back(input_of(DType::F32, &other_peak, 1));
    return all;
  }

 private:
  /// A long recording is read twice. So much of its start is converted only once.
  static constexpr int64_t KeptWindows = 16;

  std::vector<float> stretch(int64_t start, int64_t end) {
    std::vector<float> samples(end - start);
    end = std::min(end, audio_.count);
    const int64_t known = std::ssize(kept_), kept = std::min(end, KeptWindows * window_);
    if (kept > known) {
      kept_.resize(kept);
      audio_.read(known, std::span(kept_).subspan(known));
    }
    if (kept > start) std::copy(kept_.begin() + start, kept_.begin() + kept, samples.begin());
    const int64_t rest = std::max(start, kept);
    if (end > rest) audio_.read(rest, std::span(samples).subspan(rest - start, end - rest));
    return samples;
  }

  Audio audio_;
  int64_t rate_, window_, frame_, hop_;
  int64_t count_;  ///< With the silence.
  std::vector<float> kept_;
};

class Transcriber {
 public:
  Transcriber(const Model& model, Scheduler& scheduler, Recording& recording,
              const SpeechRequest& request, const Listener& listener)
      : model_(model),
        scheduler_(scheduler),
        recording_(recording),
        request_(request),
        listener_(listener),
        is_long_(recording.frames() > recording.window_frames()),
        tokens_(model, request, request.is_timed || is_long_) {}

  Transcript run(double seconds) {
    transcript_.seconds = seconds;
    transcript_.temperature = request_.rule.temperature;
    int64_t seek = 0;
    do {
      if (std::isinf(peak_) && (is_long_ || seek > 0)) measure_peak();
      const size_t known = transcript_.segments.size();
      seek += take_window(seek);
      std::string more;
      for (const Segment& segment : std::span(transcript_.segments).subspan(known))
        more += segment.text;
      tell(more);
    } while (seek < recording_.heard_frames());
    transcript_.language = tokens_.language();
    transcript_.task = tokens_.task();
    return std::move(transcript_);
  }

 private:
  /// The features' floor follows the loudest moment of the whole recording.
  void measure_peak() {
    for (int64_t first = 0; first < recording_.frames(); first += recording_.window_frames()) {
      const std::vector<Array> inputs = recording_.inputs(first, peak_);
      scheduler_.lend_runner([&](Runner& runner) {
        const Variant& entry = queue_entry(runner, PeakEntry, inputs);
        Executor& executor = runner.executor();
        // A copy to ordinary memory has ended when it returns.
        executor.copy(&peak_, executor.arena() + entry.outputs[0].offset, sizeof(peak_));
      });
      listener_("");
    }
  }

  /// White space waits for more text, so that the whole has none at its ends.
  void tell(const std::string& more) {
    held_ += more;
    if (transcript_.text.empty()) held_.erase(0, held_.find_first_not_of(Spaces));
    const std::string ready = held_.substr(0, held_.find_last_not_of(Spaces) + 1);
    held_.erase(0, ready.size());
    transcript_.text += ready;
    listener_(ready);
  }

  std::vector<GeneratedToken> generate(int64_t seek, const SpeechPrompt& prompt,
                                       const SamplingRule& rule, int64_t count) {
    GenerationRequest request{.prompt = prompt.tokens, .rule = rule, .max_tokens = count};
    request.inputs = recording_.inputs(seek, peak_);
    request.inputs.push_back(input_of(DType::I32, &prompt.steering, 1));
    request.end_tokens = default_end_tokens(model_);
    request.logprobs = request_.is_timed ? 0 : -1;
    const std::unique_ptr<Generation> generation = scheduler_.submit(std::move(request));
    if (generation == nullptr) fail(MachineLacks, "the queue is full");
    for (std::vector<GeneratedToken> tokens;; listener_("")) {
      const Progress progress = generation->take(ListenerSeconds);
      tokens.insert(tokens.end(), progress.tokens.begin(), progress.tokens.end());
      if (progress.finish == Finish::Failed) throw Failure(progress.failure);
      if (progress.finish == Finish::Cancelled) fail(MachineLacks, "generation has stopped");
      if (progress.finish != Finish::Unfinished) return tokens;
    }
  }

  /// Returns how many frames it has dealt with.
  int64_t take_window(int64_t seek) {
    // The language is the likeliest one for the sound alone. Usually it is the window's first
    // token.
    if (tokens_.lacks_language() && (request_.rule.temperature > 0 || tokens_.has_earlier_text()))
      tokens_.set_language(generate(seek, tokens_.detection(), {}, 1).at(0).id);
    const SpeechPrompt prompt = tokens_.prompt();
    SamplingRule rule = request_.rule;
    rule.seed += seek;
    const int64_t end =
        std::min(cache_capacity(model_), prompt.steering.begin + request_.most_tokens);
    const std::vector<GeneratedToken> made =
        generate(seek, prompt, rule, end - std::ssize(prompt.tokens));
    if (tokens_.lacks_language()) tokens_.set_language(made.at(0).id);

    std::vector<int64_t> ids;
    double total = 0;
    for (size_t i = prompt.steering.begin - prompt.tokens.size(); i < made.size(); ++i) {
      ids.push_back(made[i].id);
      total += made[i].logprob;
    }
    if (request_.is_timed)
      mean_logprob_ = total / static_cast<double>(std::max<size_t>(ids.size(), 1));
    if (!ids.empty() && std::ranges::count(default_end_tokens(model_), ids.back()) > 0)
      ids.pop_back();
    return add_segments(seek, ids);
  }

  /// Two timestamps in a row end one segment and start the next. What follows the last such pair is
  /// left for the next window, unless a lone timestamp closes it.
  int64_t add_segments(int64_t seek, std::span<const int64_t> ids) {
    const auto frame_of = [&](size_t i) { return tokens_.ticks(ids[i]) * FramesPerTick; };
    const int64_t whole = recording_.frames_from(seek);
    size_t start = 0;
    int64_t reached = 0;
    for (size_t i = 1; i < ids.size(); ++i) {
      if (frame_of(i - 1) < 0 || frame_of(i) < 0) continue;
      reached = frame_of(i - 1);
      add_segment(seek, frame_of(start), reached, ids.subspan(start, i - start));
      start = i;
    }
    const size_t count = ids.size();
    const bool is_closed = count >= 2 && frame_of(count - 2) < 0 && frame_of(count - 1) >= 0;
    if (start > 0 && !is_closed) return reached > 0 ? reached : whole;
    int64_t end = 0;
    for (size_t i = start; i < count; ++i) end = frame_of(i) >= 0 ? frame_of(i) : end;
    add_segment(seek, start > 0 ? frame_of(start) : 0, end > 0 ? end : whole, ids.subspan(start));
    return whole;
  }

  void add_segment(int64_t seek, int64_t from, int64_t to, std::span<const int64_t> ids) {
    const auto time_of = [&](int64_t frame) {
      return std::min(recording_.seconds(seek + std::max<int64_t>(frame, 0)), transcript_.seconds);
    };
    std::vector<int64_t> words(ids.begin(), ids.end());
    std::erase_if(words, [&](int64_t id) { return tokens_.ticks(id) >= 0; });
    transcript_.segments.push_back({seek,
                                    time_of(from),
                                    time_of(to),
                                    {ids.begin(), ids.end()},
                                    decode_tokens(own_tokenizer(), words),
                                    mean_logprob_});
  }

  const Model& model_;
  Scheduler& scheduler_;
  Recording& recording_;
  const SpeechRequest& request_;
  const Listener& listener_;
  bool is_long_;
  SpeechTokens tokens_;
  float peak_ = -HUGE_VALF;
  double mean_logprob_ = NAN;
  std::string held_;
  Transcript transcript_;
};

}  // namespace

void check_speech_request(const Model& model, const SpeechRequest& request) {
  SpeechTokens(model, request, false);
}

Transcript transcribe(const Model& model, Scheduler& scheduler, Audio audio,
                      const SpeechRequest& request, const Listener& listener) {
  const double seconds = static_cast<double>(audio.count) / static_cast<double>(audio.rate);
  Recording recording(model, std::move(audio));
  return Transcriber(model, scheduler, recording, request, listener).run(seconds);
}

}  // namespace ingot::rt
