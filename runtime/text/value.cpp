#include "runtime/text/value.h"

#include <algorithm>
#include <bit>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

uint32_t checked_weight(size_t weight) {
  if (weight <= Value::MostWeight) return static_cast<uint32_t>(weight);
  fail(BadInput, "a value is larger than %zu MiB", Value::MostWeight >> 20);
}

size_t place_of_key(std::span<const Value> members, std::string_view key) {
  size_t at = 0;
  while (at < members.size() && !(members[at].is_text() && members[at].chars() == key)) at += 2;
  return at;
}

}  // namespace

Value Value::numbered(Kind kind, int64_t number) {
  Value value;
  value.kind_ = kind;
  value.number_ = number;
  return value;
}

Value Value::real(double number) { return numbered(Kind::Real, std::bit_cast<int64_t>(number)); }

Value Value::string(std::string chars, Kind kind) {
  Value value = numbered(kind, 0);
  value.weight_ = checked_weight(ItemWeight + chars.size());
  value.contents_ = std::make_shared<std::string>(std::move(chars));
  return value;
}

Value Value::of(Kind kind, Items items) {
  Value value = numbered(kind, 0);
  for (const Value& item : items) {
    value.weight_ = checked_weight(size_t{value.weight_} + item.weight_);
    value.depth_ = std::max(value.depth_, item.depth_);
  }
  if (++value.depth_ > DeepestNesting) {
    fail(BadInput, "a value nests more than %zu deep", DeepestNesting);
  }
  value.contents_ = std::make_shared<Items>(std::move(items));
  return value;
}

double Value::number() const {
  return is(Kind::Real) ? std::bit_cast<double>(number_) : static_cast<double>(number_);
}

const std::string& Value::chars() const {
  static const std::string empty;
  return has_chars() && contents_ ? *static_cast<const std::string*>(contents_.get()) : empty;
}

std::span<const Value> Value::items() const {
  if (has_chars() || !contents_) return {};
  return *static_cast<const Items*>(contents_.get());
}

const Value* Value::find(std::string_view key) const {
  if (!is(Kind::Dict)) return nullptr;
  const size_t at = place_of_key(items(), key);
  return at < items().size() ? &items()[at + 1] : nullptr;
}

Value::Items Value::draw(size_t most) const {
  Items& left = *static_cast<Items*>(contents_.get());
  const auto end = left.begin() + static_cast<ptrdiff_t>(std::min(most, left.size()));
  Items drawn(left.begin(), end);
  left.erase(left.begin(), end);
  return drawn;
}

void set_member(Value::Items& members, std::string_view key, Value value) {
  const size_t at = place_of_key(members, key);
  if (at == members.size()) members.insert(members.end(), {Value::string(std::string(key)), {}});
  members[at + 1] = std::move(value);
}

}  // namespace ingot::rt
