// POST /v1/chat/completions.
#include "runtime/server/openai/completion.h"
#include "runtime/server/openai/json_reader.h"
#include "runtime/text/chat/render.h"
#include "runtime/text/program/chat.h"
#include "runtime/text/program/embedded.h"

namespace ingot::rt {
namespace {

constexpr size_t MostSettings = 256;

void write_message(JsonWriter& json, const ChoicePart& part, bool is_chunk) {
  json.open(is_chunk ? "delta" : "message", '{');
  if (part.is_first) json.string("role", "assistant");
  json.string("content", part.text);
  json.close();
}

void write_token(JsonWriter& json, int64_t id, float logprob) {
  json.string("token", token_name(id));
  json.number("logprob", shown_logprob(logprob));
  json.open("bytes", '[');
  for (const unsigned char byte : token_bytes(own_tokenizer(), id)) json.number(nullptr, byte);
  json.close();
}

void write_logprob_rows(JsonWriter& json, const ChoicePart& part) {
  json.open("content", '[');
  for (const GeneratedToken& token : part.tokens) {
    json.open(nullptr, '{');
    write_token(json, token.id, token.logprob);
    json.open("top_logprobs", '[');
    for (const auto [id, logprob] : token.alternatives) {
      json.open(nullptr, '{');
      write_token(json, id, logprob);
      json.close();
    }
    json.close();
    json.close();
  }
  json.close();
}

constexpr CompletionStyle ChatStyle{"chatcmpl", "chat.completion", "chat.completion.chunk",
                                    "messages", write_message,     write_logprob_rows};

/// Most templates take only a text, so parts become one, a line for each.
Value content_of(const Value& given, const std::string& name) {
  if (given.is_text()) return given;
  if (!given.is_list()) refuse_parameter(name, "must be a text, or a list of text parts");
  std::string lines;
  for (size_t i = 0; i < given.items().size(); ++i) {
    const std::string part_name = text("%s[%zu]", name.c_str(), i);
    Parameters part(given.items()[i], part_name);
    part.choice("type", {"text"});
    const std::optional<std::string> line = part.string("text");
    if (!line) refuse_parameter(part_name + ".text", "is missing");
    part.finish();
    lines += (i > 0 ? "\n" : "") + *line;
  }
  return Value::string(std::move(lines));
}

Value with_member(const Value& dict, std::string_view key, Value value) {
  Value::Items members(dict.items().begin(), dict.items().end());
  set_member(members, key, std::move(value));
  return Value::of(Value::Kind::Dict, std::move(members));
}

/// Clients send a call's arguments as JSON in a text, and templates want the object.
Value with_parsed_arguments(const Value& calls, const std::string& name) {
  if (!calls.is_list()) refuse_parameter(name, "must be a list");
  Value::Items parsed(calls.items().begin(), calls.items().end());
  for (Value& call : parsed) {
    const Value* function = call.find("function");
    const Value* arguments = function != nullptr ? function->find("arguments") : nullptr;
    if (arguments == nullptr || arguments->chars().empty()) continue;
    try {
      call = with_member(call, "function",
                         with_member(*function, "arguments", read_json(arguments->chars())));
    } catch (const Failure&) {
      refuse_parameter(name, "has arguments that are not JSON");
    }
  }
  return Value::of(Value::Kind::List, std::move(parsed));
}

/// A template may drop a message whose role it does not know.
Value role_of(Parameters& fields, const std::string& name) {
  const std::optional<std::string> role = fields.string("role");
  if (!role) refuse_parameter(name + ".role", "is missing");
  const bool is_usual = role == "user" || role == "assistant" || role == "system";
  if (is_usual || template_mentions(own_tokenizer(), *role)) return Value::string(*role);
  if (role == "developer") return Value::string("system");
  refuse_parameter(name + ".role", "is '" + printable(role->substr(0, 50)) +
                                       "', which the model's chat template does not know");
}

/// Clients send an answer back with its empty fields, which a template would take for given.
Value read_message(const Value& given, const std::string& name) {
  Parameters fields(given, name);
  const Value role = role_of(fields, name);
  Value::Items members;
  for (size_t at = 0; at < given.items().size(); at += 2) {
    const Value &key = given.items()[at], &value = given.items()[at + 1];
    if (value.is_absent() || (value.is_list() && value.items().empty())) continue;
    members.insert(members.end(), {key, value});
  }
  set_member(members, "role", role);
  // What the assistant did or said must reach the model.
  for (const char* key : {"tool_calls", "function_call", "refusal", "audio"}) {
    const Value& said = fields[key];
    if ((said.items().empty() && said.chars().empty()) || template_mentions(own_tokenizer(), key))
      continue;
    refuse_parameter(name + "." + key, "is not supported by the model's chat template");
  }
  const bool has_calls = !fields["tool_calls"].items().empty();
  if (has_calls) {
    set_member(members, "tool_calls",
               with_parsed_arguments(fields["tool_calls"], name + ".tool_calls"));
  }
  const Value& content = fields["content"];
  set_member(members, "content",
             has_calls && content.is_absent() ? Value::string("")
                                              : content_of(content, name + ".content"));
  return Value::of(Value::Kind::Dict, std::move(members));
}

Value::Items read_messages(const Value& given) {
  if (!given.is_list() || given.items().empty()) {
    refuse_parameter("messages", "must be a list of at least one message");
  }
  Value::Items messages;
  for (const Value& message : given.items()) {
    messages.push_back(read_message(message, text("messages[%zu]", messages.size())));
  }
  return messages;
}

/// Lets through only the values that ask for nothing.
void refuse_tools_and_formats(Parameters& request) {
  request.require_empty("tools");
  request.require_empty("functions");
  request.require_empty("modalities", "text");
  // With no tools, these leave the model nothing to choose.
  request.choice("tool_choice", {"none", "auto"});
  request.choice("function_call", {"none", "auto"});
  request.flag("parallel_tool_calls");
  Parameters format(request["response_format"], "response_format");
  format.choice("type", {"text"});
  format.finish();
  request.require_flag("store", false);
  request.require_flag("continue_final_message", false);
}

}  // namespace

RouteReply answer_chat(TextServer& server, const RouteCall& call) {
  Parameters request(call);
  Completion completion = read_completion(server, request, ChatStyle);
  if (const std::optional<int64_t> most = request.whole("max_completion_tokens", 1, INT32_MAX)) {
    completion.max_tokens = most;
  }
  const int64_t alternatives = request.whole("top_logprobs", 0, MostAlternatives).value_or(0);
  if (request.flag("logprobs")) {
    completion.request.logprobs = static_cast<int>(alternatives);
  } else if (alternatives > 0) {
    refuse_parameter("top_logprobs", "needs 'logprobs' to be true");
  }
  refuse_tools_and_formats(request);
  Value settings = request["chat_template_kwargs"];
  if ((!settings.is_absent() && !settings.is(Value::Kind::Dict)) ||
      settings.items().size() > 2 * MostSettings) {
    refuse_parameter("chat_template_kwargs",
                     text("must be an object of up to %zu keys", MostSettings));
  }
  if (!has_chat_template(own_tokenizer()) && !settings.items().empty())
    refuse_parameter("chat_template_kwargs", "needs a model with a chat template");
  if (!request.flag("add_generation_prompt", true)) {
    settings = with_member(settings, "add_generation_prompt", Value::boolean(false));
  }
  Value::Items messages = read_messages(request["messages"]);
  request.finish();
  completion.prompts = {chat_prompt(server.service.model(), std::move(messages), settings)};
  return complete(server, call, std::move(completion));
}

}  // namespace ingot::rt
