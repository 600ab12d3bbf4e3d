#include "runtime/server/openai/json_reader.h"

#include <map>
#include <nlohmann/json.hpp>

#include "runtime/host/text.h"

namespace ingot::rt {
namespace {

/// nlohmann's own trees either sort their keys, which templates show, or have no limits.
class ValueBuilder {
 public:
  bool null() { return add(Value::none()); }
  bool boolean(bool truth) { return add(Value::boolean(truth)); }
  bool number_integer(int64_t number) { return add(Value::integer(number)); }
  bool number_unsigned(uint64_t number) {
    if (number > INT64_MAX) return add(Value::real(static_cast<double>(number)));
    return number_integer(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string& /*text*/) { return add(Value::real(number)); }
  bool string(std::string& chars) { return add(Value::string(chars)); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Value::Kind::List); }
  bool start_object(size_t /*size*/) { return open(Value::Kind::Dict); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool key(std::string& name) {
    Container& object = open_.back();
    const auto [known, is_new] = object.places.try_emplace(name, object.items.size() + 1);
    if (is_new) object.items.insert(object.items.end(), {Value::string(name), {}});
    object.place = known->second;
    return true;
  }

  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    const std::string message = error.what();
    fail(BadInput, "the body is not JSON in UTF-8: %s",
         printable(message.substr(message.find("] ") + 2, 200)).c_str());
  }

  Value result() const { return open_[0].items[0]; }

 private:
  struct Container {
    Value::Kind kind;
    Value::Items items;
    /// Where each key's value is among the items, and the last key's.
    std::map<std::string, size_t> places;
    size_t place = 0;
  };

  bool add(Value value) {
    Container& into = open_.back();
    if (into.kind == Value::Kind::Dict) {
      into.items[into.place] = std::move(value);
    } else {
      into.items.push_back(std::move(value));
    }
    if (++count_ <= Value::MostWeight / Value::ItemWeight) return true;
    fail(BadInput, "the body has more than %zu values", count_ - 1);
  }

  bool open(Value::Kind kind) {
    if (open_.size() > Value::DeepestNesting) fail(BadInput, "the body nests too deeply");
    open_.push_back({kind});
    return true;
  }

  bool close() {
    Value finished = Value::of(open_.back().kind, std::move(open_.back().items));
    open_.pop_back();
    return add(std::move(finished));
  }

  std::vector<Container> open_{{Value::Kind::List}};
  size_t count_ = 0;
};

}  // namespace

Value read_json(std::string_view json) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace ingot::rt
