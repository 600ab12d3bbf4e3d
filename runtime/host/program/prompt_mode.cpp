#include "runtime/host/program/prompt_mode.h"

#include "runtime/host/generation/encoder.h"

namespace ingot::rt {
namespace {

void check_clients(const Model& model, const Options& options) {
  if (slot_count(model) == 1)
    fail(BadInput, "--clients needs a program that was compiled with --slots N");
  if (!options.bench && !options.profile) fail(BadInput, "--clients needs --bench or --profile");
  if (!(options.output + options.expect + options.load_state + options.save_state).empty())
    fail(BadInput,
         "--clients only measures, so it cannot go with --output, --expect or saved state");
}

}  // namespace

bool runs_prompt(const Model& model, const Options& options) {
  const std::string& first = options.generation.first_given;
  const std::string& given =
      first.empty() && !options.texts.empty() ? options.texts[0].flag : first;
  const bool as_tensors = options.sequence || !options.server.address.empty();
  if (has_encoder(model) &&
      (options.sequence || !(options.load_state + options.save_state).empty()))
    fail(BadInput, "--sequence, --load-state and --save-state cannot go with an encoder");
  if (takes_audio(model) && !as_tensors) fail(BadInput, "this model takes --audio FILE.wav");
  if (given.empty()) return cache_capacity(model) > 0 && !as_tensors;
  if (cache_capacity(model) == 0) {
    fail(BadInput,
         "%s needs a program that was compiled with --state 'past_key_values.*=present.*' "
         "--max-length N",
         given.c_str());
  }
  if (as_tensors) fail(BadInput, "%s cannot go with --sequence or --serve", given.c_str());
  if (options.generation.clients > 1) {
    check_clients(model, options);
  } else if (!first.empty() && first != "--tokens" && options.generation.count == 0 &&
             !options.bench)
    fail(BadInput, "%s needs --generate N", given.c_str());
  return true;
}

}  // namespace ingot::rt
