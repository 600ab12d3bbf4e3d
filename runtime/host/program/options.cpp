#include "runtime/host/program/options.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "runtime/host/generation/request.h"

namespace ingot::rt {
namespace {

double parse_number(const std::string& option, const std::string& value, double least,
                    double most = 1e9) {
  char* end = nullptr;
  const double number = strtod(value.c_str(), &end);
  const bool in_range = number >= least && number <= most;
  if (*end != '\0' || !in_range) {
    fail(BadInput, "%s needs a number from %g to %g, not '%s'", option.c_str(), least, most,
         value.c_str());
  }
  return number;
}

void add_dim(Options& options, const std::string& value) {
  const size_t equals = value.rfind('=');
  if (equals == std::string::npos || equals + 1 == value.size() ||
      value.find_first_not_of("0123456789", equals + 1) != std::string::npos) {
    fail(BadInput, "--dim %s is malformed; write it as NAME=N, with one value", value.c_str());
  }
  options.dim_names.push_back(value.substr(0, equals));
  options.dim_sizes.push_back(
      static_cast<int64_t>(parse_number("--dim", value.substr(equals + 1), 0, 1e15)));
}

bool* flag_named(Options& options, const std::string& name) {
  if (name == "--sequence") return &options.sequence;
  if (name == "--no-batching") return &options.server.no_batching;
  if (name == "--chat") return &options.chat;
  if (name == "--bench") return &options.bench;
  if (name == "--profile") return &options.profile;
  if (name == "--info") return &options.info;
  if (name == "--verify") return &options.verify;
  if (name == "--json") return &options.json;
  if (name == "--help" || name == "-h") return &options.help;
  return nullptr;
}

bool takes_text(const std::string& name) {
  return name == "--prompt" || name == "--prompt-file" || name == "--tokenize" ||
         name == "--tokenize-file" || name == "--detokenize";
}

void check_texts(const Options& options, int other_options) {
  for (const TextArgument& given : options.texts) {
    const char* flag = given.flag.c_str();
    if (run_texts == nullptr) {
      fail(BadInput, "%s needs a program that was compiled with --tokenizer FILE", flag);
    }
    if (other_options > 0 && !given.flag.starts_with("--prompt")) {
      fail(BadInput, "%s runs no model, so it goes only with --json and --chat", flag);
    }
    if (options.sequence || !options.server.address.empty()) {
      fail(BadInput, "%s cannot go with --sequence or --serve", flag);
    }
  }
}

void check_chat(const Options& options) {
  if (!options.system.empty() && !options.chat) fail(BadInput, "--system needs --chat");
  if (!options.chat) return;
  if (run_texts == nullptr) {
    fail(BadInput, "--chat needs a program that was compiled with --tokenizer FILE");
  }
  if (!options.server.address.empty() || options.sequence || options.audio.is_given() ||
      !options.inputs.empty() || !options.generation.tokens.empty() ||
      !(options.data + options.load_state + options.save_state).empty()) {
    fail(BadInput, "--chat takes text, so it cannot go with --serve, other inputs or saved state");
  }
  if (options.texts.empty() && (options.json || options.bench || options.profile ||
                                !(options.output + options.expect).empty())) {
    fail(BadInput, "--chat needs --prompt to go with --json, --output, --expect or timings");
  }
  if (options.texts.empty() &&
      (options.generation.clients > 1 || options.repeat > 1 || !options.dim_names.empty())) {
    fail(BadInput, "--clients, --repeat and --dim do not apply to a conversation");
  }
}

void check_serving(const Options& options) {
  if (options.server.address.empty() && !options.server.gpus.empty()) {
    fail(BadInput, "--gpus goes with --serve; otherwise CUDA_VISIBLE_DEVICES chooses the GPU");
  }
  if (options.server.address.empty()) return;
  if (serve == nullptr) fail(BadInput, "this program has no server; compile it with --server");
  if (!options.inputs.empty() || !(options.data + options.output + options.expect).empty() ||
      options.bench || options.profile || options.repeat > 1) {
    fail(BadInput, "--serve cannot go with tensor files, --bench, --profile or --repeat");
  }
  if (options.sequence || !options.dim_names.empty() ||
      !(options.load_state + options.save_state).empty()) {
    fail(BadInput, "--serve cannot go with --sequence, --dim, --load-state or --save-state");
  }
}

}  // namespace

Options parse_options(int count, char** arguments) {
  Options options;
  options.server.max_queue = std::max<size_t>(options.server.max_queue, 2 * slot_count(model()));
  int model_options = 0;
  for (int i = 1; i < count; ++i) {
    const std::string argument = arguments[i];
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const auto value = [&] {
      std::string given;
      if (equals != std::string::npos) {
        given = argument.substr(equals + 1);
      } else if (i + 1 < count) {
        given = arguments[++i];
      }
      if (given.empty()) fail(BadInput, "%s needs a value; see --help", name.c_str());
      return given;
    };
    const bool needs_no_model = name == "--json" || name == "--chat" || name == "--system" ||
                                (takes_text(name) && !name.starts_with("--prompt"));
    if (!needs_no_model) ++model_options;
    if (bool* flag = flag_named(options, argument)) {
      *flag = true;
    } else if (takes_text(name)) {
      const bool is_empty = equals != std::string::npos ? equals + 1 == argument.size()
                                                        : i + 1 < count && *arguments[i + 1] == 0;
      if (is_empty && equals == std::string::npos) ++i;
      options.texts.push_back({name, is_empty ? "" : value()});
    } else if (std::string* setting = options.audio.named(name)) {
      if (!setting->empty()) fail(BadInput, "%s is given twice", name.c_str());
      *setting = value();
    } else if (name == "--system") {
      options.system = value();
    } else if (name == "--input") {
      options.inputs.push_back(value());
    } else if (name == "--data") {
      options.data = value();
    } else if (name == "--output") {
      options.output = value();
    } else if (name == "--expect") {
      options.expect = value();
    } else if (name == "--dim") {
      add_dim(options, value());
    } else if (name == "--load-state") {
      options.load_state = value();
    } else if (name == "--save-state") {
      options.save_state = value();
    } else if (name == "--rtol") {
      options.tolerance.relative = parse_number(name, value(), 0);
    } else if (name == "--atol") {
      options.tolerance.absolute = parse_number(name, value(), 0);
    } else if (name == "--bench-seconds") {
      options.bench_seconds = parse_number(name, value(), 0.01);
      options.bench = true;
    } else if (name == "--profile-seconds") {
      options.profile_seconds = parse_number(name, value(), 0.01);
      options.profile = true;
    } else if (name == "--weights") {
      options.weights = value();
    } else if (name == "--repeat") {
      options.repeat = static_cast<int>(parse_number(name, value(), 1));
    } else if (name == "--serve") {
      options.server.address = value();
    } else if (name == "--model-name") {
      options.server.model_name = value();
    } else if (name == "--max-queue") {
      options.server.max_queue = static_cast<size_t>(parse_number(name, value(), 1, 4096));
    } else if (name == "--gpus") {
      options.server.gpus = value();
    } else if (name == "--drain") {
      options.server.drain_seconds = parse_number(name, value(), 0, 3600);
    } else if (name == "--max-sequences") {
      options.server.max_sequences = static_cast<size_t>(parse_number(name, value(), 1));
    } else if (name == "--max-body") {
      options.server.max_body = static_cast<size_t>(parse_number(name, value(), 1, 1e12));
    } else if (name == "--seed") {
      options.generation.set_seed(value());
    } else if (GenerationOptions::has_option(name)) {
      options.generation.set(name, value());
    } else {
      fail(BadInput, "unknown option '%s'; see --help", argument.c_str());
    }
  }
  check_texts(options, model_options);
  check_chat(options);
  if (options.chat && options.generation.count == 0 && !options.bench) {
    options.generation.count = GenerationOptions::UntilTheEnd;
  }
  check_serving(options);
  if (options.audio.is_given() && run_audio == nullptr)
    fail(BadInput, "--audio and its options need a program that was compiled from a speech model");
  options.only_verify = options.verify && count == (options.json ? 3 : 2);
  if (options.verify && !options.weights.empty()) {
    fail(BadInput, "--verify checks the executable's own weights, so it cannot go with --weights");
  }
  return options;
}

void print_help(const char* program) {
  printf(R"(Usage: %s [options]

Runs a model that was compiled by Ingot.

  --input NAME=FILE   One input, from a .npy, TensorProto .pb or raw .bin file
  --input FILE        An .npz file with inputs by name, or the only input
  --data DIR          All inputs, as input_N.npy or input_N.pb
  --output PATH       Write output_N.npy into a folder, or all by name to an .npz file
  --expect PATH       Compare with a folder of output_N files or an .npz file
  --rtol X, --atol X  Allow an error of atol + rtol * |expected|
  --dim NAME=N        Choose the shapes of random inputs and of .bin files
  --sequence          Run along the inputs' extra first axis, carrying the state
  --load-state FILE   Start from this state
  --save-state FILE   Write the state after the last run
  --seed N            The same seed gives the same random numbers and tokens; the default is 0
  --repeat N          Run N times, and fail if any output bit changes
  --bench             Measure latency, on random inputs if none are given
  --bench-seconds S   Measure it for about this long; the default is 1
  --profile           Measure each kernel, and list its ONNX nodes
  --profile-seconds S Profile for about this long; the default is 2.5
  --weights FILE      For the tuner, whose programs share one file of weights
  --info              Show the inputs, outputs, target and memory
  --verify            Check the weights against their hash, before anything else
  --json              Print one JSON object

If it was compiled with --max-length:
  --tokens ID,ID,...  The prompt; --input FILE gives it too
  --generate N        Print up to N more token ids, one a line; without it, give the last logits
  --end-token ID,...  Stop after one of these
  --temperature X     Sample; 0 is greedy. A model's folder may give this and the next four
  --top-k N           Sample among the N likeliest tokens
  --top-p X           Sample among the likeliest tokens that make up this probability
  --min-p X           Sample among the tokens that are at least X times as likely as the best
  --repetition-penalty X   Divide the logits of tokens that have come before by X
  --clients N         With --slots: --bench and --profile serve this many sequences at once

If it was compiled with --tokenizer:
  --prompt TEXT       The prompt; --generate then prints text. With --pooling, a text to embed
  --chat              The prompt is a user's message; without one, each line of standard input is
  --system TEXT       With --chat, the system's message
  --tokenize TEXT     Print the token ids, as ID,ID,...
  --detokenize ID,... Print the text
  --prompt-file FILE, --tokenize-file FILE   The same, for the text in a file

If it is a speech model:
  --audio FILE.wav    Print what is said; --prompt TEXT is then the text that came before
  --language CODE     Such as en or de; it is detected otherwise
  --task TASK         transcribe, the default, or translate, into English
  --subtitles srt|vtt Print timed segments

If it was compiled with --server:
  --serve [HOST:]PORT Serve the Open Inference Protocol; HOST is 127.0.0.1 unless given
  --model-name NAME   The model's name in URLs
  --max-queue N       Refuse requests while N are held; the default is 128, or twice the slots
  --gpus all|N,N...   Keep a replica on each of these GPUs; the default is the first
  --drain SECONDS     After SIGTERM, keep answering for this long while not ready
  --max-body BYTES    Refuse larger requests
  --max-sequences N   Keep the state of at most N sequences; the default is 256
  --no-batching       Never join waiting requests into one run

Exit status: 0 success, 1 outputs differ, 2 a wrong file or argument, 3 the machine lacks something.
)",
         program);
}

}  // namespace ingot::rt
