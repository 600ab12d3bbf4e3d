#include "frontend/importer/message.h"

#include <algorithm>
#include <cctype>

namespace ingot::frontend {

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (const unsigned char c : text) {
    if (c < 0x20 || c == 0x7f) {
      result += {'\\', 'x', digits[c / 16], digits[c % 16]};
    } else {
      result += static_cast<char>(c);
    }
  }
  return result;
}

std::string quote(std::string_view text) { return "'" + printable(text) + "'"; }

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-.:/=+,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char c : printable(text)) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

}  // namespace ingot::frontend
