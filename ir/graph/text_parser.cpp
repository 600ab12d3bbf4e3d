// Reads the text form of a Graph.
#include <algorithm>
#include <cctype>
#include <charconv>

#include "ir/error.h"
#include "ir/graph/text.h"

namespace ingot {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  Graph parse() {
    std::vector<std::pair<size_t, GraphInput>> frozen;
    while (skip_space(), !rest_.empty()) {
      if (accept("output")) {
        graph_.outputs.push_back({quoted(), reference()});
      } else if (accept("frozen")) {
        auto& [position, input] = frozen.emplace_back();
        position = number<size_t>();
        input.name = quoted();
        input.frozen = values(typed_node());
      } else {
        parse_node();
      }
    }
    for (const auto& [position, input] : frozen) {
      if (position > graph_.inputs.size()) fail("a frozen input's position to be in range");
      graph_.inputs.insert(graph_.inputs.begin() + static_cast<int>(position), input);
    }
    verify(graph_);
    return std::move(graph_);
  }

 private:
  [[noreturn]] void fail(const std::string& expected) const {
    const auto line = std::count(text_.data(), rest_.data(), '\n') + 1;
    throw InputError("line " + std::to_string(line) + " of the graph's text: expected " + expected);
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(const std::string& token) {
    if (!accept(token)) fail("'" + token + "'");
  }

  template <class T>
  T number() {
    skip_space();
    T value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) fail("a number");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  /// The enumerator, up to `last`, whose name comes next.
  template <class Enum>
  std::optional<Enum> accept_name(Enum last) {
    skip_space();
    const std::string_view word(rest_.begin(), std::ranges::find_if(rest_, [](unsigned char c) {
                                  return std::isalnum(c) == 0 && c != '_';
                                }));
    for (int i = 0; i <= static_cast<int>(last); ++i) {
      if (word == name_of(static_cast<Enum>(i)) && accept(word)) return static_cast<Enum>(i);
    }
    return std::nullopt;
  }

  template <class Enum>
  Enum name(Enum last, const std::string& what) {
    const std::optional<Enum> value = accept_name(last);
    if (!value) fail(what);
    return *value;
  }

  std::string quoted() {
    expect("\"");
    std::string text;
    while (!rest_.empty() && rest_[0] != '"') {
      auto code = static_cast<unsigned char>(rest_[0]);
      const bool escaped = rest_.starts_with("\\x") && rest_.size() >= 4;
      if (escaped) std::from_chars(rest_.data() + 2, rest_.data() + 4, code, 16);
      text += static_cast<char>(code);
      rest_.remove_prefix(escaped ? 4 : 1);
    }
    expect("\"");
    return text;
  }

  NodeId reference() {
    expect("%");
    const auto id = number<NodeId>();
    if (id < 0 || id >= graph_.size()) fail("an earlier node");
    return id;
  }

  Shape sizes() {
    Shape shape;
    for (expect("["); !accept("]"); accept(",")) shape.push_back(number<int64_t>());
    return shape;
  }

  Node typed_node() {
    Node node;
    expect(":");
    node.dtype = name(kLastDType, "an element type");
    node.shape = sizes();
    expect("=");
    return node;
  }

  Scalar scalar(DType dtype) {
    return is_float(dtype) ? Scalar::of(dtype, number<double>())
                           : Scalar::of_integer(dtype, number<int64_t>());
  }

  Tensor values(const Node& node) {
    Tensor tensor = Tensor::zeros(node.dtype, node.shape);
    expect("{");
    for (int64_t i = 0; i < tensor.count(); ++i, accept(",")) tensor.set(i, scalar(node.dtype));
    expect("}");
    return tensor;
  }

  Index factor(const Shape& space) {
    if (accept("(")) {
      Index inner = index(space);
      expect(")");
      return inner;
    }
    if (!accept("d")) return number<int64_t>();
    const auto id = number<int>();
    if (id < 0 || id >= std::ssize(space)) fail("one of the node's variables");
    return Index::variable(id, space[id]);
  }

  int64_t divisor() {
    const auto value = number<int64_t>();
    if (value <= 0) fail("a positive divisor");
    return value;
  }

  Index term(const Shape& space) {
    Index value = factor(space);
    for (;;) {
      if (accept("*"))
        value = value * number<int64_t>();
      else if (accept("/"))
        value = value / divisor();
      else if (accept("% "))
        value = value % divisor();  // Without the space it starts a node.
      else
        return value;
    }
  }

  Index index(const Shape& space) {
    Index sum = term(space);
    for (;;) {
      if (accept("+"))
        sum = sum + term(space);
      else if (accept("-"))
        sum = sum - term(space);
      else
        return sum;
    }
  }

  /// Appends an operand, its map, and any indices in that map.
  void access(Node& node, const Shape& space) {
    node.inputs.push_back(reference());
    IndexMap& map = node.maps.emplace_back();
    for (expect("["); !accept("]"); accept(",")) {
      if (accept("if")) {
        Guard& guard = map.guards.emplace_back();
        guard.low = number<int64_t>();
        expect("<=");
        guard.index = index(space);
        expect("<");
        guard.high = number<int64_t>();
      } else if (rest_.starts_with("%")) {
        node.indexed_axes.push_back(static_cast<int>(map.coords.size()));
        node.inputs.push_back(reference());
        map.coords.emplace_back(0);
      } else {
        map.coords.push_back(index(space));
      }
    }
  }

  void operands_on_line(Node& node) {
    while (rest_.starts_with(" %")) node.inputs.push_back(reference());
  }

  void parse_operation(Node& node) {
    switch (node.op) {
      case Op::Input:
        node.origin = quoted();
        return graph_.inputs.push_back({node.origin, graph_.size(), std::nullopt});
      case Op::Constant:
        node.value = values(node);
        return;
      case Op::Iota:
        return node.maps.push_back({{index(node.shape)}, {}});
      case Op::View:
        access(node, node.shape);
        node.fill = accept("else") ? scalar(node.dtype) : Scalar::of(node.dtype, 0);
        return;
      case Op::Concat:
        node.axis = number<int>();
        return operands_on_line(node);
      case Op::Gather:
        return access(node, node.shape);
      case Op::Contract: {
        node.reduced = sizes();
        const Shape space = node.space();
        access(node, space);
        return access(node, space);
      }
      default:
        node.scalar = name(ScalarOp::Select, "an operation");
    }
    operands_on_line(node);
    if (node.inputs.empty()) fail("an operand");
    const Shape& first = graph_[node.inputs[0]].shape;
    if (node.op == Op::Scatter) {
      expect("into");
      access(node, first);
      std::swap(node.inputs[0], node.inputs[1]);
    } else if ((node.op == Op::Reduce || node.op == Op::ArgReduce) &&
               first.size() > node.shape.size()) {
      node.reduced.assign(first.begin() + node.rank(), first.end());
    }
  }

  void parse_node() {
    expect("%");
    if (number<NodeId>() != graph_.size()) fail("%" + std::to_string(graph_.size()));
    Node node = typed_node();
    node.op = accept_name(Op::Suppress).value_or(Op::Map);
    parse_operation(node);
    if (accept("#")) node.origin = quoted();
    graph_.nodes.push_back(std::move(node));
  }

  std::string_view text_;
  std::string_view rest_;
  Graph graph_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).parse(); }

}  // namespace ingot
