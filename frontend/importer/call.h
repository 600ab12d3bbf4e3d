// What the function that imports an operator sees of one node, and what it gives back.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "frontend/importer/message.h"
#include "frontend/onnx/model.h"
#include "ir/graph/builder.h"

namespace ingot::frontend {

/// A loop of up to this many steps is unrolled, so that its steps can fuse.
inline constexpr int64_t kAlwaysUnrolledSteps = 32;
/// The most steps that are unrolled of a loop that cannot run on the device.
inline constexpr int64_t kMaxUnrolledSteps = 1024;

using Integers = std::vector<int64_t>;

struct Extent;

/// An ONNX value. An optional is its element, or Absent.
struct Operand {
  enum class Kind : uint8_t { Absent, Tensor, Sequence };

  Operand() = default;
  Operand(Value tensor) : kind(Kind::Tensor), value(tensor) {}
  static Operand sequence(std::vector<Operand> items);

  /// These refuse any other kind of value.
  Value tensor() const;
  const std::vector<Operand>& elements() const;

  Kind kind = Kind::Absent;
  Value value;
  std::vector<Operand> items;
  /// For each axis whose size varies, that size. `value` has its capacity. See sizes/sized.h.
  std::map<int, Value> sizes;
  /// All its axes, if one has padding between its true elements.
  std::shared_ptr<const std::vector<Extent>> scattered_axes;
  /// Set by a size rule, which then sees to the padding of what an operator makes of tensor().
  bool stands_at_capacity = false;
};

/// A node's results. Results beyond those that the node names are dropped.
struct Outputs : std::vector<Operand> {
  using std::vector<Operand>::vector;
  Outputs() = default;
  Outputs(Value only) : Outputs{Operand(only)} {}
};

class Scope;

/// It records what is read, and a node with an attribute or an input that nothing read is refused.
/// has(), has_input() and operands() only look, and do not count as reading.
class Call {
 public:
  /// The same node with other values in its inputs' places. Whoever gets the copy must read them.
  Call with_operands(std::vector<Operand> operands) const;
  /// The same attributes with the inputs of another operator, made from inputs that were read.
  Call renumbered(std::vector<Operand> operands) const;
  /// Says that these, if the node has them, cannot change its results.
  void ignore(std::initializer_list<std::string_view> attributes) const;
  void ignore_inputs(std::initializer_list<size_t> inputs) const;
  void refuse_unread() const;

  Builder& builder() const;
  Scope& scope() const { return scope_; }
  const ModelNode& node() const { return node_; }
  const std::vector<Operand>& operands() const { return operands_; }
  int64_t opset() const { return opset_; }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t i) const { return i < output_count() && !node_.outputs[i].empty(); }
  /// Tells the user something about this node.
  void notice(std::string_view text) const;

  size_t input_count() const { return operands_.size(); }
  bool has_input(size_t i) const;
  const Operand& operand(size_t i) const;
  Value input(size_t i) const;
  Value input(size_t i, int rank) const;
  std::vector<Value> inputs() const;

  /// A value that must be known while compiling. The inputs that decide it are frozen if a sample
  /// gives them; `what` names it in the error otherwise.
  Tensor known(Value value, std::string_view what) const;
  Integers known_integers(size_t i, std::string_view what) const;
  int64_t known_integer(size_t i, std::string_view what) const;
  double known_real(size_t i, std::string_view what) const;
  /// The attribute `name`, or else input i: many attributes became inputs in later opsets.
  std::optional<Integers> attribute_or_input(std::string_view name, size_t i) const;

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, std::string_view otherwise) const;
  /// One of `choices`, the first being the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// Empty if the attribute is missing.
  Integers integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  /// Exactly `count` values, each `otherwise` if the attribute is missing.
  Integers integers(std::string_view name, size_t count, int64_t otherwise) const;
  /// The attribute "axis", in [0, rank).
  int axis(int rank, std::optional<int64_t> otherwise) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  Operand tensor(std::string_view name) const;

  const ModelGraph& graph(std::string_view name) const;
  /// Imports a nested graph, which may read the values around this node.
  Outputs run(const ModelGraph& graph, std::vector<Operand> arguments) const;

 private:
  friend class Scope;
  Call(Scope& scope, const ModelNode& node, int64_t opset, std::vector<Operand> operands);

  const Attribute& attribute(std::string_view name) const;

  Scope& scope_;
  const ModelNode& node_;
  int64_t opset_;
  std::vector<Operand> operands_;
  std::shared_ptr<std::set<std::string_view>> read_attributes_;
  std::shared_ptr<std::set<size_t>> read_inputs_;
};

/// Refuses an attribute that the importer does not know. ONNX leaves names with "__" to tools.
void refuse_unknown_attribute(const ModelNode& node, std::string_view name);

}  // namespace ingot::frontend
