#include "cli/commands/size_syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>

#include "ir/error.h"

namespace ingot {
namespace {

constexpr size_t None = std::string::npos;
constexpr int64_t kLargestCapacity = INT32_MAX;

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (text.starts_with('-') || error != std::errc{} || end != text.end()) return std::nullopt;
  return size;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

/// Nothing if the text is not spelled as a range. `where` starts a message.
std::optional<SizeRange> parse_range(std::string_view text, const std::string& where) {
  const size_t dots = text.find("..");
  const size_t colon = text.find(':');
  if (dots == None || colon < dots) return std::nullopt;
  const auto low = parse_size(text.substr(0, dots));
  const auto high = parse_size(text.substr(0, colon).substr(dots + 2));
  const auto step = colon == None ? 1 : parse_size(text.substr(colon + 1));
  if (!low || !high || !step) return std::nullopt;
  if (*low > *high) {
    throw InputError(std::format("{}: the range runs backwards; write {}..{}", where, *high, *low));
  }
  if (*step == 0) throw InputError(where + ": the step must be 1 or more");
  if (*high > kLargestCapacity) {
    throw InputError(std::format("{}: a range can end at {} at most", where, kLargestCapacity));
  }
  return SizeRange{*low, *high - (*high - *low) % *step, *step};
}

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }

bool is_dimension_name(const std::string& text) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  return !text.empty() && !is_digit(text[0]) && text[0] != '.' &&
         std::ranges::all_of(text, in_name);
}

/// Cuts at each x that stands beside a digit or before a capital, so that max_length stays whole.
std::vector<std::string> split_axes(const std::string& text) {
  std::vector<std::string> axes(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const char next = text[i + 1];
    const bool cuts = text[i] == 'x' && i > 0 &&
                      (is_digit(text[i - 1]) || is_digit(next) || (next >= 'A' && next <= 'Z'));
    if (cuts) {
      axes.emplace_back();
    } else {
      axes.back() += text[i];
    }
  }
  return axes;
}

/// One argument, which may list several inputs.
class ShapeList {
 public:
  ShapeList(const std::string& flag, const std::string& argument,
            const std::function<bool(const std::string&)>& is_input)
      : flag_(flag),
        where_(flag + " " + argument),
        is_input_(is_input),
        words_(split(argument, ',')) {}

  void add_to(TypedShapes& shapes) const {
    for (size_t first = 0; first < words_.size();) {
      const size_t head = next_head(first);
      if (head == words_.size()) refuse();
      std::vector<std::string> axes{words_[head].substr(separator_of(words_[head]) + 1)};
      const std::string name = name_from(first, head);
      for (first = head + 1; first < words_.size() && is_axis(first); ++first) {
        axes.push_back(words_[first]);
      }
      if (!shapes.emplace(name, parse_axes(std::move(axes))).second) {
        throw InputError(flag_ + " names '" + name + "' twice");
      }
    }
  }

 private:
  [[noreturn]] void refuse() const {
    throw InputError(
        where_ + " is malformed; write it as NAME=1x3x224x224" +
        (flag_ == "--shape" ? ", or with names or ranges as NAME=N,3,48,32..640" : ""));
  }

  /// The last '=' or ':' that does not start a range's step.
  static size_t separator_of(const std::string& word) {
    size_t separator = word.find_last_of("=:");
    while (separator != None && separator > 0 && word[separator] == ':') {
      const size_t before = word.find_last_not_of("0123456789", separator - 1);
      if (before == None || before == 0 || word.compare(before - 1, 2, "..") != 0) break;
      separator = word.find_last_of("=:", separator - 1);
    }
    return separator;
  }

  /// The next word in which a name ends and a shape starts.
  size_t next_head(size_t word) const {
    while (word < words_.size() && separator_of(words_[word]) == None) ++word;
    return word;
  }

  std::string name_from(size_t first, size_t head) const {
    std::string name;
    for (size_t word = first; word < head; ++word) name += words_[word] + ",";
    name += words_[head].substr(0, separator_of(words_[head]));
    const bool is_quoted = name.size() > 2 && name.starts_with('\'') && name.ends_with('\'');
    return is_quoted ? name.substr(1, name.size() - 2) : name;
  }

  bool is_axis(size_t word) const {
    const size_t head = next_head(word);
    if (head == word) return false;
    return head == words_.size() || parse_size(words_[word]) || !is_input_(name_from(word, head));
  }

  std::vector<Axis> parse_axes(std::vector<std::string> words) const {
    if (words[0] == "scalar") {
      words.erase(words.begin());
    } else if (words.size() == 1 || !is_dimension_name(words[0])) {
      const std::vector<std::string> first = split_axes(words[0]);
      words.insert(words.erase(words.begin()), first.begin(), first.end());
    }
    std::vector<Axis> axes;
    for (const std::string& word : words) {
      if (const auto size = parse_size(word)) {
        axes.emplace_back(*size);
      } else if (const auto range = parse_range(word, where_)) {
        axes.push_back(range->low < range->high ? Axis(*range) : Axis(range->low));
      } else if (is_dimension_name(word)) {
        axes.emplace_back(word);
      } else {
        refuse();
      }
    }
    return axes;
  }

  const std::string flag_, where_;
  const std::function<bool(const std::string&)>& is_input_;
  const std::vector<std::string> words_;
};

}  // namespace

DimSizes parse_dim(const std::string& argument) {
  const std::string where = "--dim " + argument;
  const size_t equals = argument.rfind('=');
  DimSizes dim{argument.substr(0, equals)};
  for (const std::string& word : split(equals == None ? "" : argument.substr(equals + 1), ',')) {
    if (const auto size = parse_size(word)) {
      if (std::ranges::count(dim.sizes, *size) > 0) throw InputError(where + " lists a size twice");
      dim.sizes.push_back(*size);
    } else if (const auto range = parse_range(word, where)) {
      if (dim.range) throw InputError(where + " has two ranges; give one that spans both");
      dim.range = range;
    } else {
      throw InputError(where +
                       " is malformed; write it as NAME=N, NAME=N,N or NAME=LOW..HIGH[:STEP]");
    }
  }
  if (dim.range && dim.range->low == dim.range->high) {
    if (std::ranges::count(dim.sizes, dim.range->low) == 0) {
      dim.sizes.insert(dim.sizes.begin(), dim.range->low);
    }
    dim.range.reset();
  }
  return dim;
}

TypedShapes parse_shapes(const std::string& flag, const std::vector<std::string>& arguments,
                         const std::function<bool(const std::string&)>& is_input) {
  TypedShapes shapes;
  for (const std::string& argument : arguments) ShapeList(flag, argument, is_input).add_to(shapes);
  return shapes;
}

}  // namespace ingot
