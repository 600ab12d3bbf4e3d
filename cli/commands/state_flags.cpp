#include "cli/commands/state_flags.h"

#include <algorithm>
#include <charconv>

#include "ir/error.h"
#include "runtime/host/text.h"

namespace ingot {
namespace {

constexpr size_t None = std::string::npos;

/// The text that the pattern's `*` stands for in `name`; empty if the two are equal.
std::optional<std::string> starred_text(const std::string& pattern, const std::string& name) {
  if (pattern == name) return "";
  const size_t star = pattern.find('*');
  if (star == None || name.size() + 1 < pattern.size() ||
      !name.starts_with(pattern.substr(0, star)) || !name.ends_with(pattern.substr(star + 1))) {
    return {};
  }
  return name.substr(star, name.size() + 1 - pattern.size());
}

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "'" : ", '") + name + "'";
  return text.empty() ? "none" : text;
}

/// Splits LEFT=RIGHT where LEFT matches one of `names`, which may hold '=' themselves.
std::pair<std::string, std::string> split_flag(const std::string& flag, const std::string& value,
                                               const char* form, const char* kind,
                                               const std::vector<std::string>& names) {
  if (value.find('=') == None || value.ends_with('=')) {
    throw InputError(flag + " " + value + " is malformed; write it as " + form);
  }
  for (size_t equals = value.find('='); equals != None; equals = value.find('=', equals + 1)) {
    const std::string left = value.substr(0, equals);
    const auto matches = [&](const auto& name) { return starred_text(left, name).has_value(); };
    if (std::ranges::any_of(names, matches)) return {left, value.substr(equals + 1)};
  }
  throw InputError(flag + " " + value + ": no " + kind + " matches '" +
                   value.substr(0, value.find('=')) + "'; the " + kind + "s are " + listed(names));
}

void add_pair(std::vector<StateOption>& pairs, StateOption pair) {
  for (const StateOption& other : pairs) {
    if (other.input == pair.input) throw InputError("--state feeds '" + pair.input + "' twice");
    if (other.output == pair.output) {
      throw InputError("--state gives the output '" + pair.output + "' to both '" + other.input +
                       "' and '" + pair.input + "'; an output can feed one input");
    }
  }
  pairs.push_back(std::move(pair));
}

std::variant<double, std::filesystem::path> number_or_file(const std::string& value) {
  if (value == "true" || value == "false") return value == "true" ? 1.0 : 0.0;
  double number = 0;
  const char* end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error == std::errc() && stop == end) return number;
  return std::filesystem::path(value);
}

std::vector<StateOption> pair_states(const std::vector<std::string>& flags,
                                     const std::vector<std::string>& input_names,
                                     const std::vector<std::string>& output_names) {
  std::vector<StateOption> pairs;
  for (const std::string& flag : flags) {
    const auto [left, right] = split_flag("--state", flag, "IN=OUT", "input", input_names);
    for (const std::string& input : input_names) {
      const std::optional<std::string> starred = starred_text(left, input);
      if (!starred) continue;
      std::string output = right;
      if (const size_t star = output.find('*'); star != None && left != input) {
        output.replace(star, 1, *starred);
      }
      if (std::ranges::find(output_names, output) == output_names.end()) {
        throw InputError(rt::text("--state %s: the model has no output '%s'; its outputs are %s",
                                  flag.c_str(), output.c_str(), listed(output_names).c_str()));
      }
      add_pair(pairs, {input, output});
    }
  }
  return pairs;
}

}  // namespace

std::vector<StateOption> parse_states(const ModelArguments& arguments,
                                      const std::vector<std::string>& input_names,
                                      const std::vector<std::string>& output_names) {
  std::vector<StateOption> pairs = pair_states(arguments.states, input_names, output_names);
  std::vector<std::string> states;
  states.reserve(pairs.size());
  for (const StateOption& pair : pairs) states.push_back(pair.input);
  for (const std::string& flag : arguments.state_inits) {
    const auto [pattern, value] =
        split_flag("--state-init", flag, "IN=FILE or IN=NUMBER", "state", states);
    for (StateOption& pair : pairs) {
      if (!starred_text(pattern, pair.input)) continue;
      if (pair.initial) throw InputError("--state-init names '" + pair.input + "' twice");
      pair.initial = number_or_file(value);
    }
  }
  return pairs;
}

}  // namespace ingot
