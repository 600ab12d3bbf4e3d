// Reads tokenizer.json, so that a mistake, or a field that nothing read, is refused by name.
#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>

namespace ingot {

/// Throws InputError if the text is no JSON, nests too deeply, or repeats a key.
nlohmann::json parse_json(std::string_view text);

/// A value, and where it is in the file. Every accessor throws InputError for another type.
class Field {
 public:
  Field(const nlohmann::json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void refuse_value() const;

  const nlohmann::json& json() const { return *value_; }
  bool is_null() const { return value_->is_null(); }
  const std::string& text() const;
  std::string text_or(const std::string& absent) const { return is_null() ? absent : text(); }
  /// A string of one character.
  const std::string& character() const;
  bool flag(bool absent) const;
  int32_t whole(int32_t most) const;
  double number() const;
  /// Null counts as an empty list.
  size_t size() const;
  Field item(size_t index) const;

  /// An object's member, which is null if absent.
  Field operator[](const std::string& key);
  std::vector<std::string> keys() const;
  /// For members that change neither ids nor text.
  void skip(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }
  /// Refuses a member that was neither read nor skipped.
  void finish() const;

 private:
  void require(bool holds, const char* kind) const;

  const nlohmann::json* value_;
  std::string path_;
  std::set<std::string> read_;
};

}  // namespace ingot
