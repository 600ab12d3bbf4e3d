#include "frontend/importer/call.h"

#include <algorithm>

#include "frontend/importer/scope.h"
#include "frontend/sizes/scalars.h"

namespace ingot::frontend {
namespace {

/// A list of another type must not pass for an empty one.
template <typename List>
const List& list_in(const Attribute& attribute, List Attribute::* member, std::string_view name,
                    std::string_view type) {
  const List& list = attribute.*member;
  const bool is_empty = attribute.integers.empty() && attribute.reals.empty() &&
                        attribute.strings.empty() && !attribute.tensor && !attribute.graph;
  require(!list.empty() || is_empty, "the attribute '", name, "' must be a list of ", type);
  return list;
}

}  // namespace

Operand Operand::sequence(std::vector<Operand> items) {
  Operand operand;
  operand.kind = Kind::Sequence;
  operand.items = std::move(items);
  return operand;
}

Value Operand::tensor() const {
  require(sizes.empty() || stands_at_capacity,
          "its input has a size that varies, which this operator does not support");
  require(kind == Kind::Tensor, "expected a tensor, but found ",
          kind == Kind::Sequence ? "a sequence" : "no value");
  return value;
}

const std::vector<Operand>& Operand::elements() const {
  require(kind == Kind::Sequence, "expected a sequence");
  return items;
}

Call::Call(Scope& scope, const ModelNode& node, int64_t opset, std::vector<Operand> operands)
    : scope_(scope),
      node_(node),
      opset_(opset),
      operands_(std::move(operands)),
      read_attributes_(std::make_shared<std::set<std::string_view>>()),
      read_inputs_(std::make_shared<std::set<size_t>>()) {}

Call Call::with_operands(std::vector<Operand> operands) const {
  Call copy = *this;
  copy.operands_ = std::move(operands);
  std::erase_if(*read_inputs_, [&](size_t i) { return copy.has_input(i); });
  return copy;
}

Call Call::renumbered(std::vector<Operand> operands) const {
  Call copy(scope_, node_, opset_, std::move(operands));
  copy.read_attributes_ = read_attributes_;
  return copy;
}

void Call::ignore(std::initializer_list<std::string_view> attributes) const {
  for (const std::string_view name : attributes) {
    if (has(name)) attribute(name);
  }
}

void Call::ignore_inputs(std::initializer_list<size_t> inputs) const {
  read_inputs_->insert(inputs);
}

void refuse_unknown_attribute(const ModelNode& node, std::string_view name) {
  require(name.starts_with("__"), "the attribute ", quote(name), " is not supported for this ",
          printable(node.op_type), "; export the model without it");
}

void Call::refuse_unread() const {
  for (const auto& [name, value] : node_.attributes) {
    if (!read_attributes_->contains(name)) refuse_unknown_attribute(node_, name);
  }
  for (size_t i = 0; i < node_.inputs.size(); ++i) {
    if (has_input(i) && !read_inputs_->contains(i)) {
      refuse("its input ", i, ", ", quote(node_.inputs[i]), ", is not supported for this ",
             printable(node_.op_type), "; export the model without it");
    }
  }
}

Builder& Call::builder() const { return scope_.context().builder; }

void Call::notice(std::string_view text) const {
  scope_.context().notice(message(describe(node_), ": ", text));
}

bool Call::has_input(size_t i) const {
  return i < operands_.size() && operands_[i].kind != Operand::Kind::Absent;
}

const Operand& Call::operand(size_t i) const {
  require(i < operands_.size(), "input ", i, " is missing");
  read_inputs_->insert(i);
  return operands_[i];
}

Value Call::input(size_t i) const {
  require(has_input(i), "input ", i, " is missing");
  return operand(i).tensor();
}

Value Call::input(size_t i, int rank) const {
  const Value x = input(i);
  require(x.rank() == rank, "input ", i, " must have ", rank, " dimensions, but its shape is ",
          x.shape());
  return x;
}

std::vector<Value> Call::inputs() const {
  std::vector<Value> values{input(0)};
  for (size_t i = 1; i < operands_.size(); ++i) values.push_back(input(i));
  return values;
}

Tensor Call::known(Value value, std::string_view what) const {
  if (std::optional<Tensor> tensor = builder().evaluate(value)) return *tensor;
  require(!depends_on_step(value), what, " changes from step to step");
  scope_.context().inputs.demand_constant(value, what);
}

Integers Call::known_integers(size_t i, std::string_view what) const {
  return known(builder().cast(input(i), DType::I64), what).integers();
}

int64_t Call::known_integer(size_t i, std::string_view what) const {
  const Integers values = known_integers(i, what);
  require(values.size() == 1, what, " must be a single value");
  return values[0];
}

double Call::known_real(size_t i, std::string_view what) const {
  const Tensor tensor = known(input(i), what);
  require(tensor.count() == 1, what, " must be a single value");
  return tensor.at(0).as_double();
}

std::optional<Integers> Call::attribute_or_input(std::string_view name, size_t i) const {
  if (has(name)) return integers(name);
  if (has_input(i)) return known_integers(i, message("its '", name, "'"));
  return std::nullopt;
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  require(found != node_.attributes.end(), "the attribute '", name, "' is missing");
  read_attributes_->insert(found->first);
  return *found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  const Integers& values = attribute(name).integers;
  require(values.size() == 1, "the attribute '", name, "' must be an integer");
  return values[0];
}

bool Call::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Call::real(std::string_view name, double otherwise) const {
  if (!has(name)) return otherwise;
  const std::vector<double>& values = attribute(name).reals;
  require(values.size() == 1, "the attribute '", name, "' must be a float");
  return values[0];
}

std::string Call::text(std::string_view name, std::string_view otherwise) const {
  if (!has(name)) return std::string(otherwise);
  const std::vector<std::string>& values = attribute(name).strings;
  require(values.size() == 1, "the attribute '", name, "' must be a string");
  return values[0];
}

std::string Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> choices) const {
  std::string value = text(name, *choices.begin());
  if (value.empty()) return std::string(*choices.begin());
  if (std::ranges::find(choices, value) != choices.end()) return value;
  refuse("the attribute '", name, "' is ", quote(value), ", but must be one of ",
         join(choices, ", "));
}

Integers Call::integers(std::string_view name) const {
  return has(name) ? list_in(attribute(name), &Attribute::integers, name, "integers") : Integers{};
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!has(name)) return {};
  return list_in(attribute(name), &Attribute::reals, name, "floats");
}

std::vector<std::string> Call::texts(std::string_view name) const {
  if (!has(name)) return {};
  return list_in(attribute(name), &Attribute::strings, name, "strings");
}

Integers Call::integers(std::string_view name, size_t count, int64_t otherwise) const {
  Integers values = integers(name);
  if (values.empty()) values.assign(count, otherwise);
  require(values.size() == count, "the attribute '", name, "' has ", values.size(),
          " values, but needs ", count);
  return values;
}

int Call::axis(int rank, std::optional<int64_t> otherwise) const {
  return normalize_axis(integer("axis", otherwise), rank);
}

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  return supported_dtype(static_cast<ElementType>(integer(name)));
}

Operand Call::tensor(std::string_view name) const {
  if (const auto& stored = attribute(name).tensor) return scope_.context().constant(*stored);
  refuse("the attribute '", name, "' must be a tensor");
}

const ModelGraph& Call::graph(std::string_view name) const {
  const auto& graph = attribute(name).graph;
  require(graph != nullptr, "the attribute '", name, "' must be a graph");
  return *graph;
}

Outputs Call::run(const ModelGraph& graph, std::vector<Operand> arguments) const {
  return scope_.run_nested(graph, std::move(arguments));
}

}  // namespace ingot::frontend
