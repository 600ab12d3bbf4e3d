// Error messages from parts, built only when they are needed.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "ir/error.h"
#include "ir/graph/tensor.h"

namespace ingot::frontend {

/// Text from a model with control characters escaped, so that it cannot drive a terminal.
std::string printable(std::string_view text);
/// The same in single quotes.
std::string quote(std::string_view text);
/// The text as one word of a command line that the user can paste.
std::string shell_word(std::string_view text);

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, const Shape& part) { text += to_string(part); }
inline void append(std::string& text, DType part) { text += name_of(part); }
void append(std::string& text, std::integral auto part) { text += std::to_string(part); }

template <typename... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(message(parts...));
}

template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

template <typename Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto& part : parts) {
    text += before;
    append(text, part);
    before = separator;
  }
  return text;
}

}  // namespace ingot::frontend
