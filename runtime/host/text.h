// Messages, failures and JSON, without the heavy parts of the standard library.
#pragma once

#include <string>

namespace ingot::rt {

enum ExitStatus : int { Success = 0, OutputsDiffer = 1, BadInput = 2, MachineLacks = 3 };

/// What the runtime throws.
struct Failure {
  ExitStatus status;
  std::string message;
};

#define INGOT_PRINTF(position) __attribute__((format(printf, position, position + 1)))

INGOT_PRINTF(1) std::string text(const char* format, ...);
[[noreturn]] INGOT_PRINTF(2) void fail(ExitStatus status, const char* format, ...);

/// Escapes control characters and broken UTF-8, so that a name cannot drive the terminal.
std::string printable(const std::string& raw, bool keep_newlines = false);
/// "1.5 MB".
std::string size_text(double bytes);
/// Prints "note: ..." on standard error.
void print_notice(const std::string& message);

/// Prints generated text at once. A terminal gets no control characters but newlines and tabs.
void print_text(const std::string& generated);

/// Writes one JSON object. A null key stands for an element of an array.
class JsonWriter {
 public:
  void string(const char* key, const std::string& value);
  /// Infinities and NaN become null.
  void number(const char* key, double value);
  void boolean(const char* key, bool value);
  /// `bracket` is '{' or '['.
  void open(const char* key, char bracket);
  void close();
  std::string finished() const { return text_ + "}"; }

 private:
  void begin_value(const char* key);
  void append_quoted(const std::string& value);

  std::string text_ = "{", closers_;
};

}  // namespace ingot::rt
