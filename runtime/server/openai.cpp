#include "runtime/server/openai.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "runtime/host/text.h"
#include "runtime/text/program/embedded.h"
#include "runtime/text/program/embeddings.h"

namespace ingot::rt {
namespace {

using Json = nlohmann::json;

/// As at OpenAI.
constexpr size_t MostTexts = 2048;
/// The object, `input`, and a list of tokens in that.
constexpr int DeepestNesting = 3;

const time_t started = time(nullptr);

Json parsed(const std::string& body) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > DeepestNesting) fail(BadInput, "the body nests too deeply");
    return true;
  };
  try {
    Json request = Json::parse(body, limit_depth);
    if (!request.is_object()) fail(BadInput, "the body must be a JSON object");
    return request;
  } catch (const Json::exception& error) {
    fail(BadInput, "the body is not JSON in UTF-8: %.200s", error.what());
  }
}

void check_name(const Service& service, const std::string& name) {
  if (name == service.name()) return;
  throw Refusal{404, text("this server has only the model '%s', not '%.200s'; see --model-name",
                          service.name().c_str(), name.c_str())};
}

void check_parameters(const Service& service, const Json& request) {
  for (const auto& [key, value] : request.items()) {
    if (value.is_null() || key == "input" || key == "user") continue;
    if (key == "model") {
      if (!value.is_string()) fail(BadInput, "'model' must be a string");
      check_name(service, value.get<std::string>());
    } else if (key == "encoding_format") {
      if (value == "float" || value == "base64") continue;
      fail(BadInput, "'encoding_format' must be 'float' or 'base64'");
    } else if (key == "dimensions") {
      const int64_t width = embedding_width(service.model());
      if (value != width) fail(BadInput, "'dimensions' can only be %ld for this model", width);
    } else {
      fail(BadInput, "the parameter '%.200s' is not supported", key.c_str());
    }
  }
}

std::vector<int64_t> tokens_of(const Json& input) {
  if (input.is_string()) {
    return encode_text(own_tokenizer(), input.get_ref<const std::string&>(), "'input'");
  }
  const uint32_t count = own_tokenizer()->spellings.count;
  const auto is_token = [&](const Json& id) { return id.is_number_unsigned() && id < count; };
  if (!input.is_array() || !std::ranges::all_of(input, is_token)) {
    fail(BadInput, "'input' must be a text, a list of tokens from 0 to %u, or a list of either",
         count - 1);
  }
  return input.get<std::vector<int64_t>>();
}

std::vector<std::vector<int64_t>> texts_of(const Json& input) {
  if (!input.is_array() || input.empty() || input[0].is_number()) return {tokens_of(input)};
  if (input.size() > MostTexts) {
    fail(BadInput, "'input' has %zu texts, and the most is %zu", input.size(), MostTexts);
  }
  std::vector<std::vector<int64_t>> texts;
  for (const Json& one : input) texts.push_back(tokens_of(one));
  return texts;
}

std::string base64(std::string_view bytes) {
  constexpr const char* Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string digits;
  size_t bits = 0, count = 0;
  for (const unsigned char byte : bytes) {
    bits = bits << 8 | byte;
    for (count += 8; count >= 6;) digits += Digits[bits >> (count -= 6) & 63];
  }
  if (count > 0) digits += Digits[bits << (6 - count) & 63];
  return digits.append(-digits.size() % 4, '=');
}

void write_rows(JsonWriter& json, const Array& rows, bool in_base64) {
  const size_t width = rows.shape[1], row_bytes = width * sizeof(float);
  json.open("data", '[');
  for (int64_t row = 0; row < rows.shape[0]; ++row) {
    json.open(nullptr, '{');
    json.string("object", "embedding");
    json.number("index", static_cast<double>(row));
    if (in_base64) {
      json.string("embedding", base64({&rows.bytes[row * row_bytes], row_bytes}));
    } else {
      write_embedding(json, "embedding", rows, row);
    }
    json.close();
  }
  json.close();
}

void write_model(JsonWriter& json, const Service& service) {
  json.string("id", service.name());
  json.string("object", "model");
  json.number("created", static_cast<double>(started));
  json.string("owned_by", "ingot");
}

}  // namespace

std::string answer_embeddings(Service& service, const std::string& body) {
  if (!gives_embeddings(service.model())) {
    throw Refusal{404, "this model gives no embeddings; compile a text encoder with --pooling"};
  }
  Json request = parsed(body);
  check_parameters(service, request);
  const std::vector<std::vector<int64_t>> texts = texts_of(request["input"]);
  const Array rows =
      embed(service.model(), texts, [&](const Plan& plan, std::vector<Array> inputs) {
        return std::move(
            service.run({.plan = plan, .inputs = std::move(inputs), .outputs = {{}}})[0]);
      });
  double tokens = 0;
  for (const std::vector<int64_t>& ids : texts) tokens += static_cast<double>(ids.size());

  JsonWriter json;
  json.string("object", "list");
  write_rows(json, rows, request["encoding_format"] == "base64");
  json.string("model", service.name());
  json.open("usage", '{');
  json.number("prompt_tokens", tokens);
  json.number("total_tokens", tokens);
  json.close();
  return json.finished();
}

std::string model_list(const Service& service) {
  JsonWriter json;
  json.string("object", "list");
  json.open("data", '[');
  json.open(nullptr, '{');
  write_model(json, service);
  json.close();
  json.close();
  return json.finished();
}

std::string model_entry(const Service& service, const std::string& name) {
  check_name(service, name);
  JsonWriter json;
  write_model(json, service);
  return json.finished();
}

std::string openai_error_body(int status, const std::string& message) {
  JsonWriter json;
  json.string("message", message);
  json.string("type", status < 500 ? "invalid_request_error" : "server_error");
  std::string error = json.finished();
  error.pop_back();
  return R"({"error": )" + error + R"(, "param": null, "code": null}})";
}

}  // namespace ingot::rt
