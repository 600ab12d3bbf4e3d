#include "runtime/host/program/text_mode.h"

#include <cstdio>

#include "runtime/host/files.h"
#include "runtime/host/program/options.h"
#include "runtime/host/run_arrays.h"
#include "runtime/host/tensor_file.h"
#include "runtime/text/program/embedded.h"
#include "runtime/text/program/embeddings.h"

namespace ingot::rt {
namespace {

class DecodedStream final : public TextStream {
 public:
  std::string add(int64_t token) override { return decoder_.add(token); }
  std::string flush() override { return decoder_.flush(); }

 private:
  TextDecoder decoder_{own_tokenizer()};
};

bool is_prompt(const TextArgument& given) { return given.flag.starts_with("--prompt"); }

std::vector<int64_t> ids_of(const TextArgument& given) {
  if (given.flag == "--detokenize") {
    std::vector<int64_t> ids;
    if (!given.value.empty()) add_ids(given.flag, given.value, ids);
    for (const int64_t id : ids) {
      const int64_t count = own_tokenizer()->spellings.count;
      if (id < count) continue;
      fail(BadInput, "--detokenize has %ld, but the tokens are 0 to %ld", id, count - 1);
    }
    return ids;
  }
  if (!given.flag.ends_with("-file")) {
    return encode_text(own_tokenizer(), given.value, given.flag.c_str());
  }
  const std::string bytes = read_file(given.value);
  const size_t mark = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0;
  return encode_text(own_tokenizer(), std::string_view(bytes).substr(mark), given.value.c_str());
}

void write_tokens(JsonWriter& json, const std::vector<int64_t>& ids) {
  json.open("tokens", '[');
  for (const int64_t id : ids) json.number(nullptr, static_cast<double>(id));
  json.close();
  json.string("text", decode_tokens(own_tokenizer(), ids));
}

void print_tokens(const std::vector<TextArgument>& texts, JsonWriter* json) {
  std::vector<std::vector<int64_t>> all;
  all.reserve(texts.size());
  for (const TextArgument& given : texts) all.push_back(ids_of(given));
  if (json != nullptr && all.size() == 1) return write_tokens(*json, all[0]);
  if (json != nullptr) {
    json->open("results", '[');
    for (const std::vector<int64_t>& ids : all) {
      json->open(nullptr, '{');
      write_tokens(*json, ids);
      json->close();
    }
    return json->close();
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (texts[i].flag == "--detokenize") {
      print_text(decode_tokens(own_tokenizer(), all[i]));
    } else {
      for (size_t k = 0; k < all[i].size(); ++k) printf(k == 0 ? "%ld" : ",%ld", all[i][k]);
    }
    putchar('\n');
  }
}

void print_embeddings(const Array& rows, JsonWriter* json) {
  const int64_t width = rows.shape[1];
  if (json != nullptr) {
    json->open("embeddings", '[');
    for (int64_t row = 0; row < rows.shape[0]; ++row) write_embedding(*json, nullptr, rows, row);
    return json->close();
  }
  for (int64_t at = 0; at < rows.shape[0] * width; ++at) {
    printf("%.9Lg%c", rows.at(at), (at + 1) % width == 0 ? '\n' : ',');
  }
}

void embed_prompts(const char* weights, const Options& options, JsonWriter* json) {
  if (!options.inputs.empty() || !options.dim_names.empty() || options.bench || options.profile ||
      options.repeat > 1 ||
      !(options.data + options.expect + options.generation.first_given).empty()) {
    fail(BadInput,
         "with --pooling, --prompt goes only with --output and --json: not with --generate, other "
         "inputs or timings");
  }
  std::vector<std::vector<int64_t>> texts;
  texts.reserve(options.texts.size());
  for (const TextArgument& given : options.texts) texts.push_back(ids_of(given));
  if (!options.output.empty()) reserve_arrays("--output", options.output, "output", 1);
  Runner runner(model(), weights);
  const Array rows = embed(model(), texts, [&](const Plan& plan, const std::vector<Array>& inputs) {
    std::vector<const void*> pointers(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].bytes.empty()) pointers[i] = inputs[i].bytes.data();
    }
    RunResult result = run_to_arrays(runner, plan, pointers, "\1");
    if (result.fault != 0) fail(BadInput, "%s", fault_message(model(), result.fault));
    return std::move(result.outputs[0]);
  });
  if (!options.output.empty()) write_arrays(options.output, "output", {rows});
  if (json != nullptr || options.output.empty()) print_embeddings(rows, json);
}

}  // namespace

bool run_texts(const char* weights, const Options& options, JsonWriter* json) {
  const std::vector<TextArgument>& texts = options.texts;
  if (!is_prompt(texts[0])) {
    print_tokens(texts, json);
  } else if (gives_embeddings(model())) {
    embed_prompts(weights, options, json);
  } else {
    return false;
  }
  return true;
}

std::vector<int64_t> encode_prompt(const std::vector<TextArgument>& texts) {
  std::vector<int64_t> ids = ids_of(texts[0]);
  if (ids.empty()) fail(BadInput, "%s gives no tokens; it needs some text", texts[0].flag.c_str());
  return ids;
}

std::unique_ptr<TextStream> text_after(const std::vector<int64_t>& prompt) {
  // Decoders treat a text's first token specially, which the prompt's must take.
  auto stream = std::make_unique<DecodedStream>();
  for (const int64_t token : prompt) stream->add(token);
  stream->flush();
  return stream;
}

}  // namespace ingot::rt
