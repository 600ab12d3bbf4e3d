// Reads a request's parameters, so that a wrong one, or one that nothing read, is refused by name.
#pragma once

#include <optional>

#include "runtime/server/text_routes.h"
#include "runtime/text/value.h"

namespace ingot::rt {

/// A Refusal with the rest of OpenAI's error body. An empty field becomes null.
struct ApiError {
  Refusal refusal;
  std::string parameter, code;
};

/// Answers 400 with "'NAME' PROBLEM".
[[noreturn]] void refuse_parameter(const std::string& name, const std::string& problem);

/// A null counts as absent. Every function throws ApiError for a value of another type.
class Parameters {
 public:
  /// From a JSON object, or from a form, whose numbers and flags are texts.
  explicit Parameters(const RouteCall& call);
  /// An object within a request, whose members are called NAME.KEY.
  Parameters(Value object, const std::string& name);

  const Value& operator[](const char* key);
  std::optional<std::string> string(const char* key);
  /// One of the choices. The first is the default.
  std::string choice(const char* key, std::initializer_list<const char*> choices);
  bool flag(const char* key, bool absent = false);
  std::optional<double> number(const char* key, double least, double most);
  std::optional<int64_t> whole(const char* key, int64_t least, int64_t most);

  /// For a flag of which only one value is supported.
  void require_flag(const char* key, bool supported);
  /// For a list that may hold nothing, or nothing but the text `supported`.
  void require_empty(const char* key, const char* supported = nullptr);
  /// Refuses a parameter that was not read.
  void finish() const;

 private:
  Value scalar(const char* key);

  Value object_;
  std::string prefix_;
  bool is_form_ = false;
  std::vector<std::string_view> read_;
};

/// Answers 404 unless it is the served model's name.
void check_model_name(const Service& service, const std::optional<std::string>& name);

/// The tokens of a text, or a list of them as it was given. `name` is the parameter's.
std::vector<int64_t> tokens_of(const Value& input, const char* name);
/// One such input, or those of a list of up to `most`.
std::span<const Value> inputs_of(const Value& given, const char* name, size_t most);

}  // namespace ingot::rt
