#include "runtime/server/openai/parameters.h"

#include <algorithm>

#include "runtime/host/text.h"
#include "runtime/server/openai/json_reader.h"
#include "runtime/text/program/embedded.h"

namespace ingot::rt {
namespace {

std::string quotable(const std::string& given) { return printable(given.substr(0, 200)); }

Value form_as_object(const std::vector<FormPart>& form) {
  Value::Items members;
  for (const FormPart& part : form) set_member(members, part.name, Value::string(part.content));
  return Value::of(Value::Kind::Dict, std::move(members));
}

}  // namespace

void refuse_parameter(const std::string& name, const std::string& problem) {
  throw ApiError{{400, "'" + name + "' " + problem}, name};
}

Parameters::Parameters(const RouteCall& call)
    : object_(call.form.empty() ? read_json(call.body) : form_as_object(call.form)),
      is_form_(!call.form.empty()) {
  if (!object_.is(Value::Kind::Dict)) fail(BadInput, "the body must be a JSON object");
}

Parameters::Parameters(Value object, const std::string& name)
    : object_(std::move(object)), prefix_(name + ".") {
  if (object_.is_absent() || object_.is(Value::Kind::Dict)) return;
  refuse_parameter(name, "must be an object");
}

const Value& Parameters::operator[](const char* key) {
  static const Value absent;
  read_.emplace_back(key);
  const Value* found = object_.find(key);
  return found != nullptr ? *found : absent;
}

Value Parameters::scalar(const char* key) {
  const Value& value = (*this)[key];
  if (!is_form_ || value.is_absent()) return value;
  try {
    return read_json(value.chars());
  } catch (const Failure&) {
    return value;  // The caller says what it should have been.
  }
}

std::optional<std::string> Parameters::string(const char* key) {
  const Value& value = (*this)[key];
  if (value.is_absent()) return {};
  if (!value.is_text()) refuse_parameter(prefix_ + key, "must be a string");
  return value.chars();
}

std::string Parameters::choice(const char* key, std::initializer_list<const char*> choices) {
  std::string given = string(key).value_or(*choices.begin()), offered;
  for (const std::string one : choices) {
    if (given == one) return given;
    offered += (offered.empty() ? "'" : " or '") + one + "'";
  }
  refuse_parameter(prefix_ + key, "can only be " + offered + ", not '" + quotable(given) + "'");
}

bool Parameters::flag(const char* key, bool absent) {
  const Value value = scalar(key);
  if (value.is_absent()) return absent;
  if (!value.is(Value::Kind::Boolean)) refuse_parameter(prefix_ + key, "must be true or false");
  return value.whole() != 0;
}

std::optional<double> Parameters::number(const char* key, double least, double most) {
  const Value value = scalar(key);
  if (value.is_absent()) return {};
  const bool is_number = value.is(Value::Kind::Integer) || value.is(Value::Kind::Real);
  if (is_number && value.number() >= least && value.number() <= most) return value.number();
  if (least == most) refuse_parameter(prefix_ + key, text("can only be %g", least));
  refuse_parameter(prefix_ + key, text("must be a number from %g to %g", least, most));
}

std::optional<int64_t> Parameters::whole(const char* key, int64_t least, int64_t most) {
  const Value value = scalar(key);
  if (value.is_absent()) return {};
  if (value.is(Value::Kind::Integer) && value.whole() >= least && value.whole() <= most) {
    return value.whole();
  }
  if (least == most) refuse_parameter(prefix_ + key, text("can only be %ld", least));
  refuse_parameter(prefix_ + key, text("must be a whole number from %ld to %ld", least, most));
}

void Parameters::require_flag(const char* key, bool supported) {
  if (flag(key, supported) == supported) return;
  refuse_parameter(prefix_ + key, supported ? "can only be true" : "can only be false");
}

void Parameters::require_empty(const char* key, const char* supported) {
  const Value& list = (*this)[key];
  const auto is_supported = [&](const Value& item) {
    return supported != nullptr && item.chars() == supported;
  };
  if (list.is_absent() || (list.is_list() && std::ranges::all_of(list.items(), is_supported)))
    return;
  refuse_parameter(prefix_ + key, supported != nullptr ? text("can only be ['%s']", supported)
                                                       : "is not supported");
}

void Parameters::finish() const {
  const std::span<const Value> members = object_.items();
  for (size_t at = 0; at < members.size(); at += 2) {
    const std::string& key = members[at].chars();
    if (members[at + 1].is_absent() || std::ranges::count(read_, key) > 0) continue;
    const std::string name = prefix_ + quotable(key);
    throw ApiError{
        {400, "the parameter '" + name + "' is not supported"}, name, "unsupported_parameter"};
  }
}

void check_model_name(const Service& service, const std::optional<std::string>& name) {
  if (!name || name == service.name()) return;
  throw ApiError{{404, "this server has only the model '" + service.name() + "', not '" +
                           quotable(*name) + "'; see --model-name"},
                 "model",
                 "model_not_found"};
}

std::vector<int64_t> tokens_of(const Value& input, const char* name) {
  if (input.is_text()) return encode_text(own_tokenizer(), input.chars(), name);
  const uint32_t count = own_tokenizer()->spellings.count;
  const auto is_token = [&](const Value& id) {
    return id.is(Value::Kind::Integer) && id.whole() >= 0 && id.whole() < count;
  };
  if (!input.is_list() || !std::ranges::all_of(input.items(), is_token)) {
    refuse_parameter(
        name,
        text("must be a text, a list of tokens from 0 to %u, or a list of either", count - 1));
  }
  std::vector<int64_t> tokens;
  for (const Value& id : input.items()) tokens.push_back(id.whole());
  return tokens;
}

std::span<const Value> inputs_of(const Value& given, const char* name, size_t most) {
  const std::span<const Value> items = given.items();
  if (!given.is_list() || items.empty() || items[0].is_number()) return {&given, 1};
  if (items.size() > most) {
    refuse_parameter(name, text("has %zu texts, and the most is %zu", items.size(), most));
  }
  return items;
}

}  // namespace ingot::rt
