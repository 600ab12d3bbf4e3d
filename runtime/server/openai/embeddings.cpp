// POST /v1/embeddings.
#include <charconv>

#include "runtime/server/openai/parallel_loop.h"
#include "runtime/server/openai/routes.h"

namespace ingot::rt {
namespace {

/// As a JSON text.
void append_base64(std::string& json, std::span<const float> row) {
  constexpr const char* Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const auto* const bytes = reinterpret_cast<const unsigned char*>(row.data());
  const size_t count = row.size_bytes(), start = json.size() + 1;
  json.resize(start + (count + 2) / 3 * 4 + 1, '"');
  char* next = &json[start];
  for (size_t at = 0; at < count; at += 3) {
    const bool has_second = at + 1 < count, has_third = at + 2 < count;
    const int bits =
        bytes[at] << 16 | (has_second ? bytes[at + 1] << 8 : 0) | (has_third ? bytes[at + 2] : 0);
    *next++ = Digits[bits >> 18];
    *next++ = Digits[bits >> 12 & 63];
    *next++ = has_second ? Digits[bits >> 6 & 63] : '=';
    *next++ = has_third ? Digits[bits & 63] : '=';
  }
}

/// As a JSON list, each with the fewest digits that give the same float32.
void append_numbers(std::string& json, std::span<const float> row) {
  for (const float& value : row) {
    char digits[32];
    json += &value == row.data() ? '[' : ',';
    json.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
  }
  json += ']';
}

/// The rows as JSON objects, with commas between. They are most of a reply, so threads share them.
void append_rows(std::string& json, std::span<const float> all, size_t width, bool in_base64) {
  const size_t values_each = in_base64 ? 32768 : 2048;
  std::vector<std::string> rows(all.size() / width);
  const auto write = [&](size_t index) {
    std::string& row = rows[index];
    row = R"({"object": "embedding", "index": )" + std::to_string(index) + R"(, "embedding": )";
    (in_base64 ? append_base64 : append_numbers)(row, all.subspan(index * width, width));
    row += index + 1 < rows.size() ? "}, " : "}";
  };
  ParallelLoop(rows.size(), values_each / width, write).await(rows.size());
  json.reserve(json.size() + (rows.size() + 1) * rows[0].size() * 9 / 8);
  for (const std::string& row : rows) json += row;
}

}  // namespace

RouteReply answer_embeddings(TextServer& server, const RouteCall& call) {
  Service& service = server.service;
  if (!gives_embeddings(service.model())) {
    throw Refusal{404, "this model gives no embeddings; compile a text encoder with --pooling"};
  }
  Parameters request(call);
  check_model_name(service, request.string("model"));
  const bool in_base64 = request.choice("encoding_format", {"float", "base64"}) == "base64";
  request.whole("dimensions", row_width(service.model()), row_width(service.model()));
  request.string("user");
  const Value& input = request["input"];
  request.finish();
  const std::span<const Value> texts = inputs_of(input, "input", MostTexts);
  const auto [rows, tokens] = server.encoders.run(
      call, texts, [&](size_t index) { return TypedTokens{tokens_of(texts[index], "input")}; });

  JsonWriter json;
  json.string("object", "list");
  json.string("model", service.name());
  json.open("usage", '{');
  json.number("prompt_tokens", static_cast<double>(tokens));
  json.number("total_tokens", static_cast<double>(tokens));
  json.close();
  std::string body = json.finished();
  body.replace(body.size() - 1, 1, R"(, "data": [)");
  append_rows(body, rows, row_width(service.model()), in_base64);
  body += "]}";
  return {std::move(body)};
}

}  // namespace ingot::rt
