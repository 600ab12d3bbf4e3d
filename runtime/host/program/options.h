// The compiled program's command line.
#pragma once

#include <string>
#include <vector>

#include "runtime/host/compare.h"
#include "runtime/host/program/audio_mode.h"
#include "runtime/host/program/generation_options.h"
#include "runtime/host/program/text_mode.h"
#include "runtime/host/server.h"

namespace ingot::rt {

struct Options {
  std::vector<std::string> inputs;
  std::string data, output, expect, weights, load_state, save_state;
  std::vector<std::string> dim_names;  ///< With dim_sizes, what --dim gives.
  std::vector<int64_t> dim_sizes;
  Tolerance tolerance;
  ServerOptions server;
  GenerationOptions generation;
  AudioOptions audio;
  std::vector<TextArgument> texts;  ///< All of them prompts, or none.
  std::string system;               ///< With `chat`, the system's message.
  int repeat = 1;
  double bench_seconds = 1, profile_seconds = 2.5;
  bool sequence = false, bench = false, profile = false, info = false, json = false, help = false;
  bool chat = false, verify = false, only_verify = false;
};

Options parse_options(int count, char** arguments);
void print_help(const char* program);

}  // namespace ingot::rt
