#include "ir/graph/graph.h"

#include <iterator>

namespace ingot {

const char* name_of(ScalarOp op) {
  static constexpr const char* kNames[]{
      "cast",    "bitcast",    "quantize",    "neg",   "abs",   "sign",       "floor",
      "ceil",    "round",      "sqrt",        "rsqrt", "exp",   "expm1",      "log",
      "log1p",   "sin",        "cos",         "tan",   "asin",  "acos",       "atan",
      "sinh",    "cosh",       "tanh",        "asinh", "acosh", "atanh",      "erf",
      "sigmoid", "not",        "is_nan",      "add",   "sub",   "mul",        "div",
      "mod",     "rem",        "pow",         "min",   "max",   "and",        "or",
      "xor",     "shift_left", "shift_right", "equal", "less",  "less_equal", "select"};
  static_assert(std::size(kNames) == static_cast<size_t>(ScalarOp::Select) + 1);
  return kNames[static_cast<int>(op)];
}

int operand_count(ScalarOp op) {
  if (op == ScalarOp::Select) return 3;
  return op < ScalarOp::Add ? 1 : 2;
}

bool is_predicate(ScalarOp op) {
  return op == ScalarOp::IsNan || (op >= ScalarOp::Equal && op <= ScalarOp::LessEqual);
}

bool is_bitwise(ScalarOp op) {
  return op == ScalarOp::Not || (op >= ScalarOp::And && op <= ScalarOp::ShiftRight);
}

const char* name_of(Op op) {
  static constexpr const char* kNames[]{
      "input",      "constant", "iota", "map",  "view",     "concat", "gather", "scatter", "reduce",
      "arg_reduce", "contract", "scan", "sort", "suppress", "check",  "loop",   "result"};
  static_assert(std::size(kNames) == static_cast<size_t>(Op::Result) + 1);
  return kNames[static_cast<int>(op)];
}

Shape Node::space() const {
  Shape extents = shape;
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  return extents;
}

void Node::add_reduced_axes(Coords& point) const {
  for (const Index& index : variables(reduced, rank())) point.push_back(index);
}

Node make_node(Op op, DType dtype, Shape shape, std::vector<NodeId> inputs) {
  Node node;
  node.op = op;
  node.dtype = dtype;
  node.shape = std::move(shape);
  node.inputs = std::move(inputs);
  return node;
}

std::vector<std::vector<NodeId>> Graph::users() const {
  std::vector<std::vector<NodeId>> users(nodes.size());
  for (NodeId id = 0; id < size(); ++id) {
    for (const NodeId input : nodes[id].inputs) {
      if (users[input].empty() || users[input].back() != id) users[input].push_back(id);
    }
  }
  return users;
}

std::vector<bool> Graph::output_flags() const {
  std::vector<bool> flags(nodes.size());
  for (const GraphOutput& output : outputs) flags[output.node] = true;
  return flags;
}

}  // namespace ingot
