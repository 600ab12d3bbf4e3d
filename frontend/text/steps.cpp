// Normalisers, pre-tokenisers and decoders, as steps.
#include "frontend/text/regex.h"
#include "frontend/text/stages.h"
#include "frontend/text/unicode.h"
#include "ir/error.h"
#include "runtime/text/characters.h"

namespace ingot {
namespace {

using rt::Delimiter;
using rt::TextStep;

constexpr size_t LongestSequence = 64;

constexpr const char* ByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* Punctuation = R"([\p{P}!-/:-@\[-`{-~])";
constexpr const char* Ideographs =
    R"([\x{4e00}-\x{9fff}\x{3400}-\x{4dbf}\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f})"
    R"(\x{2b920}-\x{2ceaf}\x{f900}-\x{faff}\x{2f800}-\x{2fa1f}])";

std::string decode_base64(const Field& field) {
  constexpr std::string_view Digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view text = field.text();
  std::string bytes;
  size_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = Digits.find(digit);
    if (value == std::string::npos) field.refuse("is not base64");
    bits = bits << 6 | value;
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

Delimiter delimiter_of(const Field& behavior) {
  const std::string& name = behavior.text();
  if (name == "Removed") return Delimiter::Removed;
  if (name == "Isolated") return Delimiter::Isolated;
  if (name == "MergedWithPrevious") return Delimiter::WithPrevious;
  if (name == "MergedWithNext") return Delimiter::WithNext;
  if (name == "Contiguous") return Delimiter::Contiguous;
  behavior.refuse_value();
}

struct Metaspace {
  std::string replacement, scheme;
  bool splits;

  explicit Metaspace(Field& part)
      : replacement(part["replacement"].character()),
        scheme(part["prepend_scheme"].text_or("always")),
        splits(part["split"].flag(true)) {
    if (scheme != "always" && scheme != "first" && scheme != "never") {
      part["prepend_scheme"].refuse_value();
    }
    if (!part["add_prefix_space"].flag(true)) scheme = "never";
    part.skip({"str_rep"});
  }
};

class StepList {
 public:
  explicit StepList(BlockWriter& block) : block_(block) {}

  rt::Table<TextStep> finish() { return block_.add(steps_); }

  void add_normalizer(Field& part) {
    const std::string type = part["type"].text();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      normal_form(type[2] == 'K', type.back() == 'C');
    } else if (type == "Lowercase") {
      steps_.push_back(lowercase_step(block_));
    } else if (type == "StripAccents") {
      map(R"(\p{M})", "");
    } else if (type == "Strip") {
      if (part["strip_left"].flag(true)) replace(R"(\A\s+)", "");
      if (part["strip_right"].flag(true)) replace(R"(\s+\z)", "");
    } else if (type == "Replace") {
      replace(part);
    } else if (type == "Prepend") {
      put_before(TextStep::Prepend, part["prepend"].text());
    } else if (type == "BertNormalizer") {
      bert_normalizer(part);
    } else if (type == "Precompiled") {
      precompiled(part["precompiled_charsmap"]);
    } else if (type == "Nmt") {
      map(R"([\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f])", "");
      map(R"([\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}])", " ");
    } else if (type == "ByteLevel") {
      steps_.push_back({.kind = TextStep::ToByteLevel});
    } else {
      part["type"].refuse_value();
    }
  }

  void add_pre_tokenizer(Field& part) {
    const std::string type = part["type"].text();
    if (type == "ByteLevel") {
      if (part["add_prefix_space"].flag(true)) put_before(TextStep::Introduce, " ");
      if (part["use_regex"].flag(true)) split(ByteLevelWords, Delimiter::Isolated);
      steps_.push_back({.kind = TextStep::ToByteLevel});
      part.skip({"trim_offsets"});
    } else if (type == "Metaspace") {
      metaspace(Metaspace(part));
    } else if (type == "BertPreTokenizer" || type == "WhitespaceSplit") {
      split(R"(\s+)", Delimiter::Removed);
      if (type == "BertPreTokenizer") split(Punctuation, Delimiter::Isolated);
    } else if (type == "Whitespace") {
      split(R"(\w+|[^\w\s]+)", Delimiter::Removed);
      steps_.back().inverted = 1;
    } else if (type == "Punctuation") {
      const Field behavior = part["behavior"];
      split(Punctuation, behavior.is_null() ? Delimiter::Isolated : delimiter_of(behavior));
    } else if (type == "Digits") {
      split(part["individual_digits"].flag(false) ? R"(\p{N})" : R"(\p{N}+)", Delimiter::Isolated);
    } else if (type == "CharDelimiterSplit") {
      split(literal_pattern(part["delimiter"].character()), Delimiter::Removed);
    } else if (type == "Split") {
      steps_.push_back({.kind = TextStep::Split,
                        .regex = pattern(part["pattern"]),
                        .delimiter = delimiter_of(part["behavior"]),
                        .inverted = part["invert"].flag(false)});
    } else {
      part["type"].refuse_value();
    }
  }

  /// A decoder that changes each token by itself.
  void add_decoder(Field& part) {
    const std::string type = part["type"].text();
    if (type == "Replace") {
      replace(part);
    } else if (type == "Metaspace") {
      const Metaspace settings(part);
      if (settings.scheme != "never") {
        replace(literal_pattern(settings.replacement), "", TextStep::AtStart);
      }
      replace(literal_pattern(settings.replacement), " ");
    } else if (type == "WordPiece") {
      word_piece_decoder(part);
    } else {
      part["type"].refuse_value();
    }
  }

  void space_tokens() { put_before(TextStep::Prepend, " ", TextStep::AfterStart); }

 private:
  void map(const std::string& characters, const std::string& replacement) {
    steps_.push_back(map_step(block_, characters, replacement));
  }

  void put_before(TextStep::Kind kind, const std::string& text,
                  TextStep::Scope scope = TextStep::Everywhere) {
    steps_.push_back({.kind = kind, .scope = scope, .text = block_.add(text)});
  }

  void replace(const std::string& regex, const std::string& content,
               TextStep::Scope scope = TextStep::Everywhere) {
    steps_.push_back({.kind = TextStep::Replace,
                      .scope = scope,
                      .text = block_.add(content),
                      .regex = compile_regex(block_, regex)});
  }

  void replace(Field& part) {
    steps_.push_back({.kind = TextStep::Replace,
                      .text = block_.add(part["content"].text()),
                      .regex = pattern(part["pattern"])});
  }

  void split(const std::string& regex, Delimiter delimiter) {
    steps_.push_back(
        {.kind = TextStep::Split, .regex = compile_regex(block_, regex), .delimiter = delimiter});
  }

  rt::Table<rt::RegexInstruction> pattern(Field choice) {
    const bool is_regex = choice.json().contains("Regex");
    const Field source = choice[is_regex ? "Regex" : "String"];
    const std::string regex = is_regex ? source.text() : literal_pattern(source.text());
    choice.finish();
    try {
      return compile_regex(block_, regex);
    } catch (const InputError& error) {
      source.refuse(error.what());
    }
  }

  void normal_form(bool compatible, bool composes) {
    for (const TextStep& step : normal_form_steps(block_, compatible, composes)) {
      steps_.push_back(step);
    }
  }

  void bert_normalizer(Field& part) {
    if (part["clean_text"].flag(true)) {
      map(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{fffd}])", "");
      map(R"(\p{White_Space})", " ");
    }
    if (part["handle_chinese_chars"].flag(true)) map(Ideographs, {' ', rt::SameCharacter, ' '});
    const bool lowers = part["lowercase"].flag(true);
    if (part["strip_accents"].flag(lowers)) {
      normal_form(false, false);
      map(R"(\p{Mn})", "");
    }
    if (lowers) steps_.push_back(lowercase_step(block_));
  }

  /// The trie's size in bytes, the trie, and then the replacements.
  void precompiled(const Field& field) {
    const std::string bytes = field.is_null() ? "" : decode_base64(field);
    if (bytes.empty()) return;
    uint32_t size = 0;
    std::memcpy(&size, bytes.data(), std::min(bytes.size(), sizeof(size)));
    if (size == 0 || size % 4 != 0 || size + sizeof(size) > bytes.size())
      field.refuse("is damaged");
    std::vector<uint32_t> trie(size / 4);
    std::memcpy(trie.data(), bytes.data() + sizeof(size), size);
    const std::string values = bytes.substr(sizeof(size) + size);
    if (rt::valid_length(values) < values.size()) field.refuse("is damaged");
    steps_.push_back(
        {.kind = TextStep::Precompiled, .text = block_.add(values), .trie = block_.add(trie)});
    add_graphemes(block_, steps_.back());
  }

  void metaspace(const Metaspace& settings) {
    replace(" ", settings.replacement);
    if (settings.scheme != "never") {
      put_before(TextStep::Introduce, settings.replacement,
                 settings.scheme == "first" ? TextStep::AtStart : TextStep::Everywhere);
    }
    if (settings.splits) split(literal_pattern(settings.replacement), Delimiter::WithNext);
  }

  void word_piece_decoder(Field& part) {
    space_tokens();
    replace(R"(\A )" + literal_pattern(part["prefix"].text_or("##")), "", TextStep::AfterStart);
    if (!part["cleanup"].flag(true)) return;
    for (const std::string spaced :
         {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're"}) {
      const std::string joined = spaced == " do not" ? " don't" : spaced.substr(1);
      replace(literal_pattern(spaced), spaced == " ' " ? "'" : joined);
    }
  }

  BlockWriter& block_;
  std::vector<TextStep> steps_;
};

}  // namespace

std::vector<Field> flattened(Field part, const char* key) {
  if (part.is_null()) return {};
  if (part["type"].text() != "Sequence") return {part};
  std::vector<Field> parts;
  const Field members = part[key];
  for (size_t i = 0; i < members.size(); ++i) {
    for (Field& member : flattened(members.item(i), key)) parts.push_back(std::move(member));
    if (parts.size() > LongestSequence) {
      members.refuse("has more than " + std::to_string(LongestSequence) + " steps");
    }
  }
  part.finish();
  return parts;
}

rt::Table<TextStep> compile_normalizer(BlockWriter& block, const Field& normalizer) {
  StepList steps(block);
  for (Field& part : flattened(normalizer, "normalizers")) {
    steps.add_normalizer(part);
    part.finish();
  }
  return steps.finish();
}

rt::Table<TextStep> compile_pre_tokenizer(BlockWriter& block, const Field& pre_tokenizer) {
  StepList steps(block);
  for (Field& part : flattened(pre_tokenizer, "pretokenizers")) {
    steps.add_pre_tokenizer(part);
    part.finish();
  }
  return steps.finish();
}

/// Text streams only if the decoders come in this order: those of single tokens, one of bytes,
/// Fuse, and a Strip of the start.
void compile_decoder(BlockWriter& block, const Field& decoder, rt::TextTables& tables) {
  enum Stage { Tokens, Bytes, Fused, Stripped } stage = Tokens;
  StepList steps(block);
  if (decoder.is_null()) steps.space_tokens();
  for (Field& part : flattened(decoder, "decoders")) {
    const std::string type = part["type"].text();
    if (type == "Fuse") {
      stage = std::max(stage, Fused);
    } else if (type == "Strip" && stage == Fused) {
      tables.stripped = block.add(part["content"].character());
      tables.strip_count = part["start"].whole(INT32_MAX);
      if (part["stop"].whole(INT32_MAX) != 0) part["stop"].refuse_value();
      stage = Stripped;
    } else if (stage != Tokens) {
      part["type"].refuse("is " + type + ", which is not supported after tokens are joined");
    } else if (type == "ByteLevel") {
      tables.bytes = rt::TextTables::ByteLevel;
      part.skip({"add_prefix_space", "trim_offsets", "use_regex"});
      stage = Fused;
    } else if (type == "ByteFallback") {
      tables.bytes = rt::TextTables::ByteFallback;
      stage = Bytes;
    } else {
      steps.add_decoder(part);
    }
    part.finish();
  }
  tables.decoder = steps.finish();
}

}  // namespace ingot
