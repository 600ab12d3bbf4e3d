#include "runtime/host/program/text_mode.h"

#include <cstdio>

#include "runtime/host/files.h"
#include "runtime/host/program/options.h"
#include "runtime/host/tensor_file.h"
#include "runtime/text/program/chat.h"
#include "runtime/text/program/embedded.h"
#include "runtime/text/program/text_batches.h"

namespace ingot::rt {
namespace {

class DecodedStream final : public TextStream {
 public:
  explicit DecodedStream(const std::vector<int64_t>& prompt)
      : decoder_(decoder_after(own_tokenizer(), prompt)) {}

  std::string add(int64_t token) override { return decoder_.add(token); }
  std::string flush() override { return decoder_.flush(); }

 private:
  TextDecoder decoder_;
};

bool is_prompt(const TextArgument& given) { return given.flag.starts_with("--prompt"); }

std::vector<int64_t> ids_of(const TextArgument& given, const Options& options) {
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
  const bool is_file = given.flag.ends_with("-file");
  std::string typed = is_file ? read_file(given.value) : given.value;
  if (is_file && typed.starts_with("\xef\xbb\xbf")) typed.erase(0, 3);
  const char* source = (is_file ? given.value : given.flag).c_str();
  if (!options.chat) return encode_text(own_tokenizer(), typed, source);
  Value::Items messages;
  if (!options.system.empty()) messages.push_back(chat_message("system", options.system));
  messages.push_back(chat_message("user", typed));
  return chat_prompt(model(), std::move(messages));
}

void write_tokens(JsonWriter& json, const std::vector<int64_t>& ids) {
  json.open("tokens", '[');
  for (const int64_t id : ids) json.number(nullptr, static_cast<double>(id));
  json.close();
  json.string("text", decode_tokens(own_tokenizer(), ids));
}

void print_tokens(const Options& options, JsonWriter* json) {
  const std::vector<TextArgument>& texts = options.texts;
  std::vector<std::vector<int64_t>> all;
  all.reserve(texts.size());
  for (const TextArgument& given : texts) all.push_back(ids_of(given, options));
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
    for (int64_t row = 0; row < rows.shape[0]; ++row) {
      json->open(nullptr, '[');
      for (int64_t at = row * width; at < (row + 1) * width; ++at)
        json->number(nullptr, static_cast<double>(rows.at(at)));
      json->close();
    }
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
  std::vector<TypedTokens> texts;
  texts.reserve(options.texts.size());
  for (const TextArgument& given : options.texts) {
    texts.push_back({ids_of(given, options)});
    check_text(texts.back(), texts.size(), longest_text(model()));
  }
  if (!options.output.empty()) reserve_arrays("--output", options.output, "output", 1);
  const int64_t width = row_width(model());
  Array rows{"embedding", DType::F32, {std::ssize(texts), width}, ""};
  rows.bytes.resize(byte_count(rows.dtype, rows.shape));
  std::vector<TextRow> places(texts.size());
  for (size_t i = 0; i < texts.size(); ++i)
    places[i] = {&texts[i], reinterpret_cast<float*>(rows.bytes.data()) + i * width};
  Runner runner(model(), weights);
  TextBatches({&runner}).run(std::move(places));
  if (!options.output.empty()) write_arrays(options.output, "output", {rows});
  if (json != nullptr || options.output.empty()) print_embeddings(rows, json);
}

}  // namespace

bool run_texts(const char* weights, const Options& options, JsonWriter* json) {
  if (!is_prompt(options.texts[0])) {
    print_tokens(options, json);
  } else if (gives_embeddings(model())) {
    embed_prompts(weights, options, json);
  } else {
    return false;
  }
  return true;
}

std::vector<int64_t> encode_prompt(const Options& options) {
  const TextArgument& given = options.texts[0];
  std::vector<int64_t> ids = ids_of(given, options);
  if (ids.empty()) fail(BadInput, "%s gives no tokens; it needs some text", given.flag.c_str());
  return ids;
}

std::unique_ptr<TextStream> text_after(const std::vector<int64_t>& prompt) {
  return std::make_unique<DecodedStream>(prompt);
}

}  // namespace ingot::rt
