#include "runtime/host/program/generate.h"

#include <algorithm>
#include <cstdio>

#include "runtime/host/generation/batcher.h"
#include "runtime/host/generation/encoder.h"
#include "runtime/host/program/clients.h"
#include "runtime/host/program/measure.h"
#include "runtime/host/program/saved_state.h"
#include "runtime/host/tensor_file.h"

namespace ingot::rt {
namespace {

/// What --bench and --profile use where no option says otherwise.
constexpr int64_t TimedPrompt = 512, TimedTokens = 64;

/// The file that --input or --data names, or "".
std::string prompt_path(const TensorInfo& input, const Options& options) {
  if (!options.data.empty()) {
    std::string path = numbered_file(options.data, "input", 0);
    if (path.empty()) fail(BadInput, "%s has no input_0.npy or input_0.pb", options.data.c_str());
    return path;
  }
  if (options.inputs.empty()) return "";
  const std::string &given = options.inputs[0], prefix = std::string(input.name) + "=";
  return given.starts_with(prefix) ? given.substr(prefix.size()) : given;
}

std::vector<int64_t> read_ids(const TensorInfo& input, const std::string& path) {
  const Array array = read_array(path);
  const bool is_one_row =
      array.shape.size() < 2 || (array.shape.size() == 2 && array.shape[0] == 1);
  if (is_float(array.dtype) || !is_one_row || array.count() == 0) {
    fail(BadInput, "%s holds %s, but '%s' is one row of at least one integer", path.c_str(),
         type_text(array.dtype, array.shape).c_str(), input.name);
  }
  const Array wide = converted(array, DType::I64);
  const auto* ids = reinterpret_cast<const int64_t*>(wide.bytes.data());
  return {ids, ids + wide.count()};
}

void check_ids(const Model& model, const std::vector<int64_t>& ids, const char* source) {
  for (const int64_t id : ids) check_token(model, id, source);
}

std::vector<int64_t> read_prompt(const Model& model, const Options& options) {
  const TensorInfo& input = model.variants[0].inputs[0];
  std::vector<int64_t> prompt = options.generation.tokens;
  const size_t sources =
      options.inputs.size() + !options.data.empty() + !prompt.empty() + options.texts.size();
  if (sources > 1 || (sources == 0 && !options.bench && !options.profile)) {
    fail(BadInput, "give one prompt, with %s--tokens ID,ID,... or --input %s=FILE",
         encode_prompt != nullptr ? "--prompt TEXT, " : "", input.name);
  }
  const int64_t room = has_encoder(model) ? longest_source(model) : cache_capacity(model) / 2;
  if (sources == 0) prompt.resize(op_min(TimedPrompt, room));
  const std::string path = prompt_path(input, options);
  if (!path.empty()) prompt = read_ids(input, path);
  if (!options.texts.empty()) prompt = encode_prompt(options);
  const char* flag = options.texts.empty() ? "--tokens" : "the tokenized prompt";
  check_ids(model, prompt, path.empty() ? flag : path.c_str());
  check_ids(model, options.generation.end_tokens, "--end-token");
  return prompt;
}

std::string too_long(const Model& model, int64_t tokens) {
  return text(
      "the cache is full: it holds %ld tokens, and this needs %ld; ask for fewer, or compile with "
      "a larger --max-length",
      cache_capacity(model), tokens);
}

struct Generated {
  std::vector<int64_t> tokens;
  std::vector<double> microseconds;
  double first_arrival = 0, last_arrival = 0;  ///< By the host's clock.
  bool ended = false;
  std::string text;
};

enum class Printed { Nothing, Ids, Text };

Generated generate(Batcher& batcher, GenerationRequest request, Printed printed,
                   TextStream* stream = nullptr) {
  Generated made;
  const auto add_text = [&](const std::string& more) {
    made.text += more;
    if (printed == Printed::Text) print_text(more);
  };
  const auto sequence = std::make_shared<Sequence>(std::move(request));
  Progress& progress = sequence->progress;
  for (batcher.add(sequence); !sequence->is_over(); progress.tokens.clear()) {
    batcher.advance();
    made.ended = progress.finish == Finish::EndToken;
    for (const GeneratedToken& token : progress.tokens) {
      made.tokens.push_back(token.id);
      made.last_arrival = now_us();
      if (made.tokens.size() == 1) made.first_arrival = made.last_arrival;
      if (printed == Printed::Ids) print_text(text("%ld\n", token.id));
      made.microseconds.push_back(token.microseconds);
      if (stream != nullptr && !made.ended) add_text(stream->add(token.id));
    }
  }
  if (progress.finish == Finish::Failed) throw Failure(progress.failure);
  if (stream != nullptr) add_text(stream->flush());
  if (printed == Printed::Text) print_text("\n");
  return made;
}

/// How many tokens the state holds. The last state counts them.
int64_t saved_length(Runner& runner) {
  int64_t length = 0;
  runner.read_state(runner.model().states.size() - 1, &length);
  runner.wait();
  if (length >= 0 && length <= cache_capacity(runner.model())) return length;
  fail(BadInput, "the saved state has a cache of impossible length");
}

Array read_logits(Runner& runner, const TensorInfo& info) {
  Array array{
      info.name, info.dtype, {info.shape.begin(), info.shape.end()}, std::string(info.bytes, 0)};
  runner.executor().copy(array.bytes.data(), runner.executor().arena() + info.offset, info.bytes);
  runner.wait();
  return array;
}

void write_generated(JsonWriter& json, const Generated& made, const char* stop) {
  json.open("tokens", '[');
  for (const int64_t token : made.tokens) json.number(nullptr, static_cast<double>(token));
  json.close();
  if (text_after != nullptr) json.string("text", made.text);
  json.string("stop", stop);
  json.open("token_us", '[');
  for (const double time : made.microseconds) json.number(nullptr, __builtin_round(time * 10) / 10);
  json.close();
}

/// The time that this fraction of the others do not exceed.
double time_at(const std::vector<double>& times, double fraction) {
  std::vector<double> ordered = times;
  const auto place =
      ordered.begin() + static_cast<int64_t>(fraction * static_cast<double>(times.size()));
  std::nth_element(ordered.begin(), place, ordered.end());
  return __builtin_round(*place * 1e3) / 1e3;
}

void report_timings(Runner& runner, const Generated& made, JsonWriter* json) {
  const std::vector<double>& all = made.microseconds;
  const std::vector<double> steps(all.begin() + (all.size() > 1 ? 1 : 0), all.end());
  const double median = time_at(steps, 0.5), p99 = time_at(steps, 0.99);
  const double span = made.last_arrival - made.first_arrival;
  const double end_to_end = __builtin_round(span / static_cast<double>(steps.size()) * 10) / 10;
  const size_t kernels = runner.executor().prepare(0);
  if (json != nullptr) {
    json->number("median_us", median);
    json->number("p99_us", p99);
    json->number("kernels", static_cast<double>(kernels));
    json->number("end_to_end_us", end_to_end);
    return;
  }
  printf("device      %s\nkernels     %zu for each token, and sampling\n",
         runner.executor().device_name(), kernels);
  printf("prompt      %.1f us, with the first token\n", all[0]);
  printf("median      %.1f us for each of %zu more\np99         %.1f us\n", median, all.size() - 1,
         p99);
}

/// Profiles the prompt's last token. Its last step, which counts it, is left out, so that
/// every replay finds the same length.
void profile_token(const Model& model, const char* weights, GenerationRequest request,
                   const Options& options, JsonWriter* json) {
  Variant variant = model.variants[0];
  --variant.steps.count;
  Model frozen = model;
  frozen.variants = {&variant, 1};
  Runner runner(frozen, weights);
  move_prompt_to_source(model, request);
  if (has_encoder(model)) queue_entry(runner, EncodeEntry, request.inputs);
  const int64_t length = std::ssize(request.prompt) - 1;
  runner.executor().zero(runner.executor().arena() + variant.inputs[0].offset,
                         variant.inputs[0].bytes);
  runner.write_state(model.states.size() - 1, &length);
  runner.wait();
  report_profile(runner, 0, options.profile_seconds, json);
}

PromptResult continue_prompt(Runner& runner, const std::vector<int64_t>& prompt,
                             const Options& options, JsonWriter* json) {
  GenerationOptions wanted = options.generation;
  if (wanted.end_tokens.empty() && !options.bench)
    wanted.end_tokens = default_end_tokens(runner.model());
  // Saved state does not say which tokens it holds, so zeros stand for them.
  const std::vector<int64_t> saved(saved_length(runner));
  GenerationRequest request{.prompt = saved,
                            .rule = sampling_rule(runner.model(), wanted),
                            .end_tokens = wanted.end_tokens,
                            .placeholders = saved.size()};
  if (!saved.empty() && wanted.count > 0 && request.rule.repetition_penalty != 1)
    print_notice("the repetition penalty does not know the tokens in the saved state");
  request.prompt.insert(request.prompt.end(), prompt.begin(), prompt.end());
  move_prompt_to_source(runner.model(), request);
  const int64_t fed = std::ssize(request.prompt);
  // The last token is given out, but never put in the cache.
  const int64_t most = cache_capacity(runner.model()) - fed + 1;
  const int64_t count =
      wanted.count == 0 && options.bench ? op_min(TimedTokens, most) : wanted.count;
  if (count == GenerationOptions::UntilTheEnd && wanted.end_tokens.empty()) {
    fail(BadInput, "this program knows no end token; give --end-token ID or --generate N");
  }
  if (most < 1) fail(BadInput, "%s", too_long(runner.model(), fed).c_str());
  if (count > most && wanted.end_tokens.empty()) {
    fail(BadInput, "%s", too_long(runner.model(), fed + count - 1).c_str());
  }
  Batcher batcher(runner);
  if (options.bench) {
    request.max_tokens = 2;
    batcher.hold(saved);
    generate(batcher, request, Printed::Nothing);
  }
  request.max_tokens = count;
  batcher.hold(saved);
  if (json != nullptr) {
    json->string("device", runner.executor().device_name());
    json->number("prompt_tokens", static_cast<double>(prompt.size()));
  }
  if (count == 0) {
    generate(batcher, std::move(request), Printed::Nothing);
    return {read_logits(runner, batcher.front_logits())};
  }

  Printed printed = options.texts.empty() ? Printed::Ids : Printed::Text;
  if (json != nullptr || options.bench) printed = Printed::Nothing;
  std::unique_ptr<TextStream> stream;
  // An assistant's turn is a text of its own.
  if (text_after != nullptr)
    stream = text_after(options.chat ? std::vector<int64_t>() : request.prompt);
  const Generated made = generate(batcher, std::move(request), printed, stream.get());
  batcher.hold(std::vector<int64_t>(fed + made.tokens.size() - 1));
  const bool is_full = !made.ended && count > most;
  if (json != nullptr)
    write_generated(*json, made, made.ended ? "end_token" : is_full ? "cache_full" : "count");
  if (json != nullptr || options.bench) report_timings(runner, made, json);
  const auto* bytes = reinterpret_cast<const char*>(made.tokens.data());
  return {{"tokens", DType::I64, {1, std::ssize(made.tokens)}, {bytes, made.tokens.size() * 8}},
          is_full ? too_long(runner.model(), fed + most) : ""};
}

void time_clients(const Model& model, const char* weights, const std::vector<int64_t>& prompt,
                  const Options& options, JsonWriter* json) {
  const GenerationOptions& wanted = options.generation;
  if (options.profile && has_encoder(model))
    fail(BadInput, "with an encoder, --clients goes only with --bench");
  const int64_t length = std::ssize(has_encoder(model) ? start_tokens(model) : prompt);
  const int64_t most = cache_capacity(model) - length + 1;
  const bool is_counted = wanted.count > 0 && wanted.count != GenerationOptions::UntilTheEnd;
  const int64_t count = is_counted ? wanted.count : op_min(TimedTokens, op_max<int64_t>(most, 1));
  if (count > most) fail(BadInput, "%s", too_long(model, length + count - 1).c_str());
  if (options.bench) {
    Runner runner(model, weights);
    if (json != nullptr) json->string("device", runner.executor().device_name());
    report_throughput(runner,
                      {.prompt = prompt, .rule = sampling_rule(model, wanted), .max_tokens = count},
                      wanted.clients, json);
  }
  if (options.profile)
    profile_step(model, weights, wanted.clients, length - 1, options.profile_seconds, json);
}

}  // namespace

SamplingRule sampling_rule(const Model& model, const GenerationOptions& options) {
  SamplingRule rule = default_rule(model, 0);
  const bool filters =
      options.top_k > 0 || options.min_p > 0 || (options.top_p >= 0 && options.top_p < 1);
  if (filters && rule.temperature == 0) rule.temperature = 1;
  const auto outrank = [](auto& setting, auto given) {
    if (given >= 0) setting = static_cast<std::remove_reference_t<decltype(setting)>>(given);
  };
  outrank(rule.temperature, options.temperature);
  outrank(rule.top_k, options.top_k);
  outrank(rule.top_p, options.top_p);
  outrank(rule.min_p, options.min_p);
  outrank(rule.repetition_penalty, options.repetition_penalty);
  rule.seed = options.seed;
  return rule;
}

PromptResult run_prompt(const Model& model, const char* weights, const Options& options,
                        JsonWriter* json) {
  if (options.repeat > 1 || !options.dim_names.empty())
    fail(BadInput, "--repeat and --dim do not apply to a prompt");
  const std::vector<int64_t> prompt = read_prompt(model, options);
  if (options.generation.clients > 1) {
    time_clients(model, weights, prompt, options, json);
    return {};
  }
  std::vector<Array> saved;
  if (!options.load_state.empty()) saved = load_state(model, options.load_state);
  PromptResult result;
  {
    Runner runner(model, weights);
    runner.seed(options.generation.seed);
    for (size_t i = 0; i < saved.size(); ++i) runner.write_state(i, saved[i].bytes.data());
    result = continue_prompt(runner, prompt, options, json);
    if (!options.save_state.empty() && result.shortfall.empty())
      save_state(runner, options.save_state);
  }
  if (options.profile) profile_token(model, weights, {prompt}, options, json);
  return result;
}

}  // namespace ingot::rt
