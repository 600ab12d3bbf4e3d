#include "runtime/host/text.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace ingot::rt {
namespace {

std::string formatted(const char* format, va_list arguments) {
  char* buffer = nullptr;
  if (vasprintf(&buffer, format, arguments) < 0) return format;
  std::string result = buffer;
  free(buffer);
  return result;
}

/// The length of the well-formed, visible character at `at`, or 0.
size_t visible_length(const std::string& raw, size_t at) {
  const auto lead = static_cast<unsigned char>(raw[at]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  size_t length = 2;
  if (lead >= 0xE0) length = lead >= 0xF0 ? 4 : 3;
  if (at + length > raw.size()) return 0;
  unsigned code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((raw[at + i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (raw[at + i] & 0x3F);
  }
  constexpr unsigned Least[]{0, 0, 0xA0, 0x800, 0x10000};
  const bool reserved = (code >= 0xD800 && code < 0xE000) || code == 0xFFFE || code == 0xFFFF;
  return code >= Least[length] && code <= 0x10FFFF && !reserved ? length : 0;
}

}  // namespace

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

void fail(ExitStatus status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string message = formatted(format, arguments);
  va_end(arguments);
  throw Failure{status, message};
}

std::string printable(const std::string& raw, bool keep_newlines) {
  std::string result;
  for (size_t at = 0; at < raw.size();) {
    const size_t length = keep_newlines && raw[at] == '\n' ? 1 : visible_length(raw, at);
    if (length == 0) {
      result += text("\\x%02x", static_cast<unsigned char>(raw[at++]));
    } else {
      result.append(raw, at, length);
      at += length;
    }
  }
  return result;
}

std::string size_text(double bytes) {
  if (bytes < 1e3) return text("%.0f B", bytes);
  if (bytes < 1e6) return text("%.1f kB", bytes / 1e3);
  return bytes < 1e9 ? text("%.1f MB", bytes / 1e6) : text("%.2f GB", bytes / 1e9);
}

void print_notice(const std::string& message) {
  fprintf(stderr, "note: %s\n", printable(message).c_str());
}

void print_text(const std::string& generated) {
  static const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  for (size_t start = 0; start < generated.size();) {
    const size_t tab = generated.find('\t', start);
    std::string part = generated.substr(start, tab - start);
    start += part.size() + 1;
    if (on_terminal) part = printable(part, true);
    if (tab != std::string::npos) part += '\t';
    fwrite(part.data(), 1, part.size(), stdout);
  }
  if (fflush(stdout) != 0) fail(MachineLacks, "cannot write to standard output");
}

void JsonWriter::begin_value(const char* key) {
  if (text_.back() != '{' && text_.back() != '[') text_ += ", ";
  if (key == nullptr) return;
  append_quoted(key);
  text_ += ": ";
}

void JsonWriter::string(const char* key, const std::string& value) {
  begin_value(key);
  append_quoted(value);
}

void JsonWriter::append_quoted(const std::string& value) {
  text_ += '"';
  for (size_t at = 0; at < value.size();) {
    if (const char byte = value[at]; byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') {
      text_ += value[at++];
      continue;
    }
    const size_t length = visible_length(value, at);
    if (value.compare(at, 3, "\uFFFE") == 0 || value.compare(at, 3, "\uFFFF") == 0) {
      text_.append(value, at, 3);
      at += 3;
      continue;
    }
    if (length == 0) {
      // U+0080 to U+009F are controls of two bytes, the second of which is the code point.
      if (value[at] == '\xc2' && (value[at + 1] & 0xe0) == 0x80) ++at;
      text_ += text("\\u%04x", static_cast<unsigned char>(value[at++]));
      continue;
    }
    if (value[at] == '"' || value[at] == '\\') text_ += '\\';
    text_.append(value, at, length);
    at += length;
  }
  text_ += '"';
}

void JsonWriter::number(const char* key, double value) {
  begin_value(key);
  if (value > 0 && value < 1e15 && value == __builtin_trunc(value)) {
    text_ += std::to_string(static_cast<long>(value));  // Far quicker, and most are counts.
  } else if (__builtin_fabs(value) >= 1e15 && __builtin_fabs(value) < 0x1p63) {
    text_ += text("%.0f", value);  // Readers of counters take no exponent.
  } else {
    text_ += __builtin_isfinite(value) != 0 ? text("%.15g", value) : "null";
  }
}

void JsonWriter::boolean(const char* key, bool value) {
  begin_value(key);
  text_ += value ? "true" : "false";
}

void JsonWriter::open(const char* key, char bracket) {
  begin_value(key);
  text_ += bracket;
  closers_ += bracket == '{' ? '}' : ']';
}

void JsonWriter::close() {
  text_ += closers_.back();
  closers_.pop_back();
}

}  // namespace ingot::rt
