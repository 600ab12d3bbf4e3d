#include "cli/driver/decoder_variants.h"

#include <algorithm>

#include "cli/commands/arguments.h"
#include "cli/driver/log.h"
#include "cli/driver/state_pairs.h"
#include "frontend/onnx/model.h"
#include "frontend/onnx/model_files.h"
#include "ir/error.h"
#include "passes/analysis/causality.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

/// About where a chunk's products stop waiting for their weights, and padding starts to cost.
constexpr int64_t kGpuChunk = 256, kCpuChunk = 32;

void check_arguments(const ModelArguments& arguments) {
  if (arguments.states.empty()) {
    throw InputError("--max-length needs the caches, as in --state 'past_key_values.*=present.*'");
  }
  const auto has_variants = [](const DimSizes& dim) { return dim.sizes.size() > 1; };
  if (!arguments.state_inits.empty() || !arguments.any_size.empty() || !arguments.data.empty() ||
      std::ranges::any_of(parse_dims(arguments.dims), has_variants)) {
    throw InputError(
        "--max-length cannot go with --state-init, --any-size, --data or several values of a "
        "--dim");
  }
  if (arguments.prompt_chunk > arguments.max_length / 2)
    throw InputError("--prompt-chunk can be at most half of --max-length");
}

/// Nothing if the model itself takes the tokens of a prompt one by one.
std::optional<Graph> chunk_graph(const LoadedModel& loaded, const ImportOptions& options,
                                 const DecoderOptions& decoder, const DecoderGraph& single) {
  std::string reason = "the model takes one token at a time";
  try {
    if (!takes_single_tokens(loaded, decoder)) {
      DecoderGraph chunk = import_decoder(loaded, options, decoder);
      require_causal(chunk.every_row);
      if (chunk.states != single.states)
        throw InputError("the model keeps other caches for several tokens than for one");
      const Graph& rows = chunk.every_row;
      if (rows[rows.outputs[0].node].shape[1] > 1) return std::move(chunk.graph);
      reason = "the model gives only its last row of logits, which might be padding";
    }
  } catch (const InputError& error) {
    if (!has_cache_branch(loaded)) {
      throw InputError(
          rt::text("for a chunk of %ld tokens: %s\nWith --prompt-chunk 1, the model is "
                   "given a prompt one token at a time",
                   decoder.tokens, error.what()));
    }
    reason = std::string("in the branch that has a cache, ") + error.what();
  }
  rt::print_notice("prompts will run token by token: " + reason);
  return std::nullopt;
}

}  // namespace

std::vector<NamePair> cache_pairs(const ModelArguments& arguments, const LoadedModel& loaded) {
  const frontend::ModelGraph& graph = loaded.model().graph;
  std::vector<std::string> inputs, outputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!graph.initializers.contains(input.name)) inputs.push_back(input.name);
  }
  outputs.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) outputs.push_back(output.name);
  std::vector<NamePair> pairs;
  for (const StatePair& pair : pair_states(arguments.states, inputs, outputs))
    pairs.emplace_back(pair.input, pair.output);
  return pairs;
}

ModelGraphs import_decoder_variants(const ModelArguments& arguments,
                                    const PipelineOptions& pipeline) {
  check_arguments(arguments);
  const ImportOptions options = import_options(arguments);
  progress("reading " + arguments.path);
  const LoadedModel loaded(arguments.path);
  DecoderOptions decoder{cache_pairs(arguments, loaded), arguments.max_length};
  if (pipeline.precision == Precision::Fp16) decoder.storage = DType::F16;
  if (pipeline.precision == Precision::Bf16) decoder.storage = DType::BF16;

  DecoderGraph single = import_decoder(loaded, options, decoder);
  for (const std::string& notice : single.notices) rt::print_notice(notice);
  const int64_t usual = pipeline.target.is_gpu() ? kGpuChunk : kCpuChunk;
  decoder.tokens = arguments.prompt_chunk > 0 ? arguments.prompt_chunk
                                              : std::min(usual, arguments.max_length / 2);
  std::optional<Graph> chunk;
  if (decoder.tokens > 1) chunk = chunk_graph(loaded, options, decoder, single);

  ModelGraphs model;
  ImportResult identity{.model_hash = loaded.files().hash()};
  for (size_t i = 0; i < single.graph.inputs.size(); ++i) identity.input_positions.push_back(i);
  model.provenance = provenance_of(arguments.path, identity);
  model.onnx_nodes = std::ssize(loaded.model().graph.nodes);
  for (const auto& [input, output] : single.states)
    model.states.push_back({input, output, std::nullopt, true});
  model.properties["max_length"] = std::to_string(arguments.max_length);
  model.variants.push_back({{{"tokens", 1}}, std::move(single.graph)});
  if (chunk) model.variants.push_back({{{"tokens", decoder.tokens}}, std::move(*chunk)});
  return model;
}

}  // namespace ingot
