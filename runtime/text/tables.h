// A tokenizer as frontend/text compiles it: arrays in one block of bytes, used where they lie.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace ingot::rt {

/// Where an array is in the block.
template <class T>
struct Table {
  uint32_t offset = 0, count = 0;
};

/// The code points from `low` to `high` have `value`. Tables of these are sorted.
struct CodeRange {
  char32_t low, high;
  uint32_t value;
};

struct RegexInstruction {
  enum Kind : uint32_t { Take, Ahead, NotAhead, Behind, NotBehind, Fork, Jump, Accept };
  Kind kind;
  Table<CodeRange> characters = {};
  uint32_t first = 0, second = 0;  ///< Where a Jump goes; what a Fork tries, in order.
  uint32_t ascii[4] = {};          ///< A bit for each of the first 128 of `characters`.
};

struct Composition {
  char32_t first, second, composed;
};

/// What becomes of the matches that split a text.
enum class Delimiter : uint32_t { Removed, Isolated, WithPrevious, WithNext, Contiguous };

/// In a replacement, stands for the character that it replaces. UTF-8 has no such byte.
constexpr char SameCharacter = '\xff';

/// Normalisers, pre-tokenisers and decoders all come down to these.
struct TextStep {
  enum Kind : uint32_t {
    Map,          ///< `ranges` give places in `text`, where a replacement ends with a zero byte.
    Replace,      ///< Matches of `regex` become `text`.
    Prepend,      ///< `text` goes before a piece.
    Introduce,    ///< The same, unless the piece starts with it.
    Split,        ///< At matches of `regex`.
    Reorder,      ///< Decomposes Hangul, and sorts marks by their classes in `ranges`.
    Compose,      ///< By `compositions`, with the same classes.
    Precompiled,  ///< SentencePiece's map: `trie` gives places in `text`.
    ToByteLevel,  ///< Each byte becomes a printable character.
  };
  enum Scope : uint32_t { Everywhere, AtStart, AfterStart };
  Kind kind;
  Scope scope = Everywhere;
  Table<char> text = {};
  Table<CodeRange> ranges = {};
  Table<RegexInstruction> regex = {};
  Delimiter delimiter = Delimiter::Removed;
  uint32_t inverted = 0;  ///< For Split: the delimiters are what does not match.
  Table<Composition> compositions = {};
  Table<uint32_t> trie = {};
  /// For Precompiled, the automaton that finds graphemes. `ranges` give a character's column; an
  /// entry is twice the place of the next row, plus one if a grapheme starts.
  Table<uint32_t> graphemes = {};
};

struct Word {
  Table<char> text;
  int32_t id;
};

struct AddedToken {
  int32_t id;
  uint32_t single_word, strips_left, strips_right;
};

struct Merge {
  int32_t left, right, rank, merged;
};

/// A statement or an expression of a chat template. An expression among statements is printed.
struct TemplateNode {
  enum Kind : uint32_t {
    Block,
    If,     ///< Conditions and their blocks, in turn.
    For,    ///< The target, the items, a condition, the body and `else`. `number` looks ahead.
    Set,    ///< The target and the value.
    Macro,  ///< The body, then a Keyword with the default of each parameter.
    Break,
    Continue,
    Undefined,
    None,
    Boolean,
    Integer,
    Real,  ///< `number` has its bits.
    Text,
    Name,
    List,
    Tuple,
    Dict,
    Attribute,
    Item,
    Slice,
    Choose,  ///< The condition and the two values.
    And,
    Or,
    Compare,  ///< A value, then for each comparison a Builtin with its right side.
    Builtin,  ///< `number` is from find_builtin().
    Call,     ///< What is called, then its arguments.
    Keyword,  ///< An argument with a name or, without one, a dict of those.
    Capture,  ///< What a block prints.
  };
  Kind kind;
  uint32_t line;
  Table<char> text;
  Table<TemplateNode> parts;
  int64_t number;
};

struct NamedText {
  Table<char> name, text;
};

struct ChatTables {
  Table<TemplateNode> statements;  ///< The offset is zero if there is no template.
  Table<NamedText> special_tokens;
  TextStep to_lower = {}, to_upper = {}, to_title = {};
  Table<CodeRange> unprintable;  ///< What Python's repr() escapes.
};

/// A token of the post-processor's frame for two texts, or the place of one of them.
struct PairPiece {
  enum : int32_t { First = -1, Second = -2 };
  int32_t id, type;
};

/// The block starts with this.
struct TextTables {
  enum Model : uint32_t { Bpe, WordPiece, Unigram };
  enum Bytes : uint32_t { NoBytes, ByteLevel, ByteFallback };

  Table<AddedToken> added;
  Table<Word> raw_added, normalized_added;  ///< Sorted by text. Their ids are places in `added`.
  Table<CodeRange> spaces, word_characters;
  Table<TextStep> normalizer, pre_tokenizer;

  Model model = Bpe;
  Table<Word> words;        ///< Sorted by text.
  Table<Merge> merges;      ///< Sorted by pair.
  Table<double> scores;     ///< By id, and last that of an unknown character.
  Table<int32_t> byte_ids;  ///< With byte fallback, each byte's token or -1.
  Table<char> continuing_prefix, word_suffix;
  int32_t unknown = -1;
  uint32_t fuses_unknown = 0, ignores_merges = 0, longest_word = 0;

  Table<int32_t> before, after;  ///< What the post-processor puts around a text.
  Table<PairPiece> pair;

  Table<Table<char>> spellings;  ///< By id. The offset is zero if decoding skips the token.
  Table<TextStep> decoder;       ///< For each token.
  Bytes bytes = NoBytes;
  Table<char> stripped;  ///< The decoded text loses up to `strip_count` of these at its start.
  uint32_t strip_count = 0;

  ChatTables chat;
};

// Padding would put stray bytes in the block, and two builds would differ.
static_assert(std::has_unique_object_representations_v<TextTables> &&
              std::has_unique_object_representations_v<TextStep> &&
              std::has_unique_object_representations_v<TemplateNode>);

class WordCache;

/// Reads a block that is aligned to 8 bytes. A cache serves only one block.
class TextBlock {
 public:
  explicit TextBlock(const char* bytes, WordCache* cache = nullptr)
      : bytes_(bytes), cache_(cache) {}

  WordCache* cache() const { return cache_; }

  const TextTables* operator->() const { return reinterpret_cast<const TextTables*>(bytes_); }
  template <class T>
  std::span<const T> operator[](Table<T> table) const {
    return {reinterpret_cast<const T*>(bytes_ + table.offset), table.count};
  }
  std::string_view operator[](Table<char> table) const {
    return {bytes_ + table.offset, table.count};
  }

 private:
  const char* bytes_;
  WordCache* cache_;
};

}  // namespace ingot::rt
