// The data of a request or a chat template: JSON's types, and those that Jinja adds. Copies share
// their text and items.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ingot::rt {

class Value {
 public:
  enum class Kind : uint8_t {
    Undefined,  ///< Its chars() say what is missing.
    None,
    Boolean,
    Integer,
    Real,
    Text,
    Markup,  ///< A text that the filter `safe` has marked.
    List,
    Tuple,
    Generator,  ///< A list that is always true, and can be read only once.
    Dict,       ///< Its items() are keys and values in turn, in the order in which they came.
    Namespace,  ///< This and the next two are numbers that the renderer gives out.
    Macro,
    Method,
  };
  using Items = std::vector<Value>;

  /// Walks through a value recurse this deep at most, and visit no more than its weight.
  static constexpr size_t DeepestNesting = 64, MostWeight = 128 << 20;
  /// What an item weighs, where a byte of text weighs 1.
  static constexpr size_t ItemWeight = 32;

  Value() = default;
  static Value none() { return numbered(Kind::None, 0); }
  static Value boolean(bool truth) { return numbered(Kind::Boolean, truth ? 1 : 0); }
  static Value integer(int64_t number) { return numbered(Kind::Integer, number); }
  static Value numbered(Kind kind, int64_t number);
  static Value real(double number);
  /// These two throw Failure past the limits above.
  static Value string(std::string chars, Kind kind = Kind::Text);
  static Value of(Kind kind, Items items);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_absent() const { return kind_ <= Kind::None; }
  bool is_text() const { return is(Kind::Text) || is(Kind::Markup); }
  /// As in Python, true and false count as numbers.
  bool is_whole() const { return is(Kind::Boolean) || is(Kind::Integer); }
  bool is_number() const { return is_whole() || is(Kind::Real); }
  bool is_list() const { return is(Kind::List) || is(Kind::Tuple); }

  int64_t whole() const { return number_; }
  double number() const;
  /// These two are empty for a value of another kind.
  const std::string& chars() const;
  std::span<const Value> items() const;
  size_t weight() const { return weight_; }

  /// A dict's value for this key, or null. It looks at each key.
  const Value* find(std::string_view key) const;
  /// Takes up to `most` items from a generator, and from all its copies.
  Items draw(size_t most) const;

 private:
  bool has_chars() const { return is_text() || is(Kind::Undefined); }

  Kind kind_ = Kind::Undefined;
  uint8_t depth_ = 0;
  uint32_t weight_ = ItemWeight;
  int64_t number_ = 0;
  std::shared_ptr<void> contents_;  ///< A std::string or Items.
};

/// Gives a key of a dict's items this value, adding it if it is new. It looks at each key.
void set_member(Value::Items& members, std::string_view key, Value value);

}  // namespace ingot::rt
