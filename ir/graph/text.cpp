#include "ir/graph/text.h"

#include <algorithm>
#include <charconv>

namespace ingot {
namespace {

constexpr int64_t kMostShownElements = 32;

std::string in_quotes(const std::string& name) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "\"";
  for (const unsigned char c : name) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\')
      text += static_cast<char>(c);
    else
      text += {'\\', 'x', kDigits[c / 16], kDigits[c % 16]};
  }
  return text + '"';
}

template <class Items, class Print>
std::string listed(const Items& items, Print print) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + print(item);
  return text;
}

std::string sizes_text(const Shape& shape) {
  return "[" + listed(shape, [](int64_t size) { return std::to_string(size); }) + "]";
}

std::string scalar_text(const Scalar& value) {
  if (!is_float(value.dtype)) return std::to_string(value.integer);
  char digits[32];
  char* end = value.dtype == DType::F64
                  ? std::to_chars(digits, std::end(digits), value.real).ptr
                  : std::to_chars(digits, std::end(digits), static_cast<float>(value.real)).ptr;
  return {digits, end};
}

std::string values_text(const Tensor& tensor) {
  if (tensor.count() > kMostShownElements) return "{...}";
  std::string text;
  for (int64_t i = 0; i < tensor.count(); ++i)
    text += (i > 0 ? ", " : "") + scalar_text(tensor.at(i));
  return "{" + text + "}";
}

std::string reference(NodeId id) { return "%" + std::to_string(id); }

/// Operand `position` at its map. A Gather's or Scatter's indices stand at the axes that they
/// index.
std::string access_text(const Node& node, size_t position) {
  const IndexMap& map = node.maps[position];
  std::vector<std::string> coords(map.coords.size());
  std::ranges::transform(map.coords, coords.begin(),
                         [](const Index& index) { return to_string(index); });
  const size_t first_index = node.inputs.size() - node.indexed_axes.size();
  for (size_t i = 0; i < node.indexed_axes.size(); ++i)
    coords[node.indexed_axes[i]] = reference(node.inputs[first_index + i]);
  std::string text = listed(coords, std::identity{});
  for (const Guard& guard : map.guards) {
    text += (text.empty() ? "if " : " if ") + std::to_string(guard.low) +
            " <= " + to_string(guard.index) + " < " + std::to_string(guard.high);
  }
  return reference(node.inputs[position]) + "[" + text + "]";
}

std::string indented(const std::string& lines) {
  std::string text;
  for (const char c : lines) {
    if (text.empty() || text.back() == '\n') text += "  ";
    text += c;
  }
  return text;
}

std::string operation_text(const Node& node) {
  const std::string name = std::string(name_of(node.op)) + " ";
  std::string operands;
  for (const NodeId input : node.inputs) operands += " " + reference(input);
  switch (node.op) {
    case Op::Constant:
      return name + values_text(node.value);
    case Op::Iota:
      return name + to_string(node.maps[0].coords[0]);
    case Op::Map:
      return name_of(node.scalar) + operands;
    case Op::View:
      return name + access_text(node, 0) +
             (node.maps[0].guards.empty() ? "" : " else " + scalar_text(node.fill));
    case Op::Concat:
      return name + std::to_string(node.axis) + operands;
    case Op::Gather:
      return name + access_text(node, 0);
    case Op::Scatter:
      return name + name_of(node.scalar) + " " + reference(node.inputs[1]) + " into " +
             access_text(node, 0);
    case Op::Contract:
      return name + sizes_text(node.reduced) + " " + access_text(node, 0) + " " +
             access_text(node, 1);
    case Op::Check:
      return name + in_quotes(node.complaint) + operands;
    case Op::Loop:
      return name + (node.body->steps ? std::to_string(*node.body->steps) : "while") + operands +
             " {\n" + indented(to_text(node.body->graph)) + "}";
    case Op::Result:
      return name + std::to_string(node.axis) + operands;
    default:
      return name + name_of(node.scalar) + operands;
  }
}

}  // namespace

std::string describe_origin(const Node& node) { return "node " + in_quotes(node.origin); }

std::string to_text(const Graph& graph) {
  std::string text;
  std::vector<std::string> input_names(graph.nodes.size());
  for (size_t position = 0; position < graph.inputs.size(); ++position) {
    const GraphInput& input = graph.inputs[position];
    if (input.frozen) {
      text += "frozen " + std::to_string(position) + " " + in_quotes(input.name) + ": " +
              name_of(input.frozen->dtype) + sizes_text(input.frozen->shape) + " = " +
              values_text(*input.frozen) + "\n";
    } else {
      input_names[input.node] = input.name;
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += reference(id) + ": " + name_of(node.dtype) + sizes_text(node.shape) + " = ";
    if (node.op == Op::Input)
      text += "input " + in_quotes(input_names[id]);
    else
      text += operation_text(node) + (node.origin.empty() ? "" : "  # " + in_quotes(node.origin));
    text += "\n";
  }
  for (const GraphOutput& output : graph.outputs)
    text += "output " + in_quotes(output.name) + " " + reference(output.node) + "\n";
  return text;
}

}  // namespace ingot
