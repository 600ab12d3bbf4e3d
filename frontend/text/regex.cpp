#include "frontend/text/regex.h"

#include <cctype>

#include "frontend/text/unicode.h"
#include "ir/error.h"
#include "runtime/host/text.h"
#include "runtime/text/characters.h"

namespace ingot {
namespace {

using Instruction = rt::RegexInstruction;

constexpr size_t MostInstructions = 4096, MostClasses = 256, DeepestGroup = 32;
constexpr size_t Unbounded = SIZE_MAX;

/// Instructions whose targets count from the first.
struct Fragment {
  std::vector<Instruction> code;
  bool may_be_empty = true;

  uint32_t size() const { return static_cast<uint32_t>(code.size()); }
  bool is_one_character() const { return size() == 1 && code[0].kind == Instruction::Take; }

  Fragment& operator+=(const Fragment& next) {
    const uint32_t base = size();
    for (Instruction instruction : next.code) {
      instruction.first += base;
      instruction.second += base;
      code.push_back(instruction);
    }
    may_be_empty = may_be_empty && next.may_be_empty;
    if (size() > MostInstructions) throw InputError("is too long");
    return *this;
  }
};

Fragment either(const Fragment& first, const Fragment& second) {
  Fragment both{{{.kind = Instruction::Fork, .first = 1, .second = first.size() + 2}}};
  both += first;
  both.code.push_back({.kind = Instruction::Jump, .first = both.size() + 1 + second.size()});
  both += second;
  both.may_be_empty = first.may_be_empty || second.may_be_empty;
  return both;
}

Fragment looking(Fragment character, Instruction::Kind kind) {
  character.code[0].kind = kind;
  character.may_be_empty = true;
  return character;
}

/// Reads the structure. What one character may be is PCRE2's to say.
class RegexParser {
 public:
  RegexParser(BlockWriter& block, std::string_view pattern) : block_(block), rest_(pattern) {}

  Fragment whole() {
    Fragment all = alternatives({});
    if (!rest_.empty()) throw InputError("has an unmatched ')'");
    if (all.may_be_empty) throw InputError("can match an empty text, which is not supported");
    return all;
  }

 private:
  struct Context {
    size_t depth = 0;
    bool any_case = false;
  };

  [[noreturn]] static void unsupported(std::string_view construct) {
    throw InputError("has " + std::string(construct) + ", which is not supported");
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string take_bytes(size_t count) {
    if (count > rest_.size()) throw InputError("ends too soon");
    const std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(count);
    return taken;
  }

  std::string take_character() {
    return take_bytes(rest_.empty() ? 1 : rt::character_end(rest_, 0));
  }

  std::string take_hex(size_t most) {
    std::string digits;
    while (digits.size() < most && !rest_.empty() && std::isxdigit(rest_[0] & 0xff) != 0) {
      digits += take_bytes(1);
    }
    return "\\x{" + digits + "}";
  }

  std::string take_braced() {
    std::string inside = take_bytes(rest_.find('}'));
    take("}");
    return inside;
  }

  /// What follows a backslash, as PCRE2 spells it inside brackets.
  std::string escape() {
    const std::string letter = take_character();
    if (letter == "s") return "\\p{White_Space}";
    if (letter == "S") return "\\P{White_Space}";
    if (letter == "w") return std::string(WordCharacters);
    if (letter == "u") return take_hex(4);
    if (letter == "x") return take("{") ? "\\x{" + take_braced() + "}" : take_hex(2);
    if (letter == "v") return "\\x{b}";
    if ((letter == "p" || letter == "P") && take("{")) {
      // To PCRE2, a script's bare name takes in the characters that it shares with others.
      const std::string name = take_braced(), script = "\\" + letter + "{sc:" + name + "}";
      return characters_matching(script) ? script : "\\" + letter + "{" + name + "}";
    }
    if (std::isalnum(letter[0] & 0xff) == 0) return literal_pattern(letter);
    if (letter.find_first_of("dDtnrfae") != 0) unsupported("\\" + letter);
    return "\\" + letter;
  }

  /// After '['. Brackets inside it only group.
  std::string bracketed() {
    std::string expression = take("^") ? "[^" : "[";
    if (take("]")) expression += "\\]";
    for (size_t depth = 1; depth > 0;) {
      for (const char* construct : {"&&", "[:", "[^"}) {
        if (take(construct)) unsupported(std::string(construct) + " inside brackets");
      }
      if (take("[")) {
        ++depth;
      } else if (take("]")) {
        --depth;
      } else if (take("-")) {
        expression += '-';
      } else {
        expression += take("\\") ? escape() : literal_pattern(take_character());
      }
    }
    return expression + "]";
  }

  Fragment one_of(const std::string& expression, Context context) {
    const std::string whole = (context.any_case ? "(?i)" : "") + expression;
    const auto [entry, is_new] = classes_.try_emplace(whole);
    if (classes_.size() > MostClasses) throw InputError("has too many different characters");
    if (is_new) {
      const std::optional<CodeRanges>& ranges = characters_matching(whole);
      if (!ranges) unsupported(expression);
      entry->second = block_.add(*ranges);
    }
    return {{{.kind = Instruction::Take, .characters = entry->second}}, false};
  }

  Fragment group(Context context) {
    if (++context.depth > DeepestGroup) throw InputError("nests too deeply");
    Instruction::Kind look = Instruction::Take;
    if (take("?=")) {
      look = Instruction::Ahead;
    } else if (take("?!")) {
      look = Instruction::NotAhead;
    } else if (take("?<=")) {
      look = Instruction::Behind;
    } else if (take("?<!")) {
      look = Instruction::NotBehind;
    } else if (take("?i:")) {
      context.any_case = true;
    } else if (!take("?:") && take("?")) {
      unsupported("(?" + take_character());
    }
    const Fragment inside = alternatives(context);
    if (!take(")")) throw InputError("has an unmatched '('");
    if (look == Instruction::Take) return inside;
    if (!inside.is_one_character()) unsupported("a look-around of more than one character");
    return looking(inside, look);
  }

  Fragment atom(Context context) {
    if (take("(")) return group(context);
    if (take("[")) return one_of(bracketed(), context);
    if (take(".")) return one_of("[^\\n]", {});
    if (take("$")) return looking(one_of("[^\\n]", {}), Instruction::NotAhead);
    if (take("^")) return looking(one_of("[^\\n]", {}), Instruction::NotBehind);
    if (take("\\z")) return looking(one_of("(?s).", {}), Instruction::NotAhead);
    if (take("\\A")) return looking(one_of("(?s).", {}), Instruction::NotBehind);
    if (take("\\W")) return one_of("[^" + std::string(WordCharacters) + "]", {});
    if (take("\\")) return one_of("[" + escape() + "]", context);
    if (rest_.find_first_of("?*+{") == 0) unsupported("a stray " + take_character());
    return one_of(literal_pattern(take_character()), context);
  }

  size_t count(size_t absent) {
    const std::string digits = take_bytes(rest_.find_first_not_of("0123456789"));
    if (digits.size() > 4) throw InputError("is too long");
    return digits.empty() ? absent : std::stoul(digits);
  }

  Fragment repeated(const Fragment& body) {
    size_t least = 0, most = Unbounded;
    const bool is_counted = take("{");
    if (is_counted) {
      if (rest_.starts_with("}") || rest_.starts_with(",}")) unsupported("a stray {");
      least = count(0);
      most = take(",") ? count(Unbounded) : least;
      if (!take("}") || most < least) unsupported("a stray {");
    } else if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (!take("*")) {
      return body;
    }
    // After a count, Oniguruma reads '+' as a further repeat, and so '?' after an exact one.
    const bool is_lazy = least != most && take("?"), keeps = !is_lazy && !is_counted && take("+");
    if (body.may_be_empty && most > 1) unsupported("a repeat of what may be empty");
    if (keeps && !body.is_one_character()) unsupported("a possessive repeat of a group");
    const Fragment stop = keeps ? looking(body, Instruction::NotAhead) : Fragment{};
    const auto optional = [&](const Fragment& more) {
      return is_lazy ? either(stop, more) : either(more, stop);
    };
    Fragment tail;
    if (most == Unbounded) {
      tail = optional(Fragment(body) += Fragment{{{.kind = Instruction::Jump}}});
      tail.code[(is_lazy ? 2 : 1) + body.size()].first = 0;
    }
    for (size_t i = least; most != Unbounded && i < most; ++i) {
      tail = optional(Fragment(body) += tail);
    }
    Fragment all;
    for (size_t i = 0; i < least; ++i) all += body;
    return all += tail;
  }

  Fragment alternatives(Context context) {
    std::optional<Fragment> all;
    do {
      Fragment sequence;
      while (!rest_.empty() && rest_.find_first_of("|)") != 0) sequence += repeated(atom(context));
      all = all ? either(*all, sequence) : sequence;
    } while (take("|"));
    return *all;
  }

  BlockWriter& block_;
  std::string_view rest_;
  std::map<std::string, rt::Table<rt::CodeRange>> classes_;
};

}  // namespace

rt::Table<Instruction> compile_regex(BlockWriter& block, std::string_view pattern) {
  if (pattern.size() > 16 * MostInstructions) throw InputError("is too long");
  Fragment all = RegexParser(block, pattern).whole();
  all.code.push_back({.kind = Instruction::Accept});
  for (Instruction& instruction : all.code) {
    const auto characters = block.view()[instruction.characters];
    for (char32_t code = 0; code < 0x80; ++code) {
      if (rt::find_range(characters, code) != nullptr)
        instruction.ascii[code / 32] |= 1U << code % 32;
    }
  }
  return block.add(all.code);
}

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (size_t at = 0; at < text.size();) {
    pattern += rt::text("\\x{%x}", static_cast<unsigned>(rt::next_character(text, at)));
  }
  return pattern;
}

}  // namespace ingot
