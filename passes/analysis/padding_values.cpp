#include "passes/analysis/padding_values.h"

#include <algorithm>
#include <cmath>

#include "ir/interpreter/interpreter.h"
#include "passes/analysis/index_values.h"
#include "passes/analysis/patterns.h"
#include "passes/lowering/slopes.h"

namespace ingot {
namespace {

using Kind = PaddingValue::Kind;
using enum ScalarOp;

constexpr int kMostVisits = 1024;
/// A larger number may be part of a mask. No bias has more elements.
constexpr double kLargestOrdinary = 1000;
constexpr int64_t kLargestBias = 1 << 22;
const PaddingValue kUnknown{}, kOrdinary{Kind::Ordinary}, kHidden{Kind::Hidden};

PaddingValue number(DType dtype, double value) { return {Kind::Number, Scalar::of(dtype, value)}; }

PaddingValue either(const PaddingValue& a, const PaddingValue& b) {
  if (a.kind == Kind::Number && b.kind == Kind::Number && a.number == b.number) return a;
  if (a.is_hidden() && b.is_hidden()) return kHidden;
  return a.is_ordinary() && b.is_ordinary() ? kOrdinary : kUnknown;
}

PaddingValue of_constant(const Tensor& tensor) {
  if (tensor.count() == 1) return {Kind::Number, tensor.at(0)};
  if (!is_float(tensor.dtype) || tensor.count() > kLargestBias) return kUnknown;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (!(std::abs(tensor.at(i).as_double()) <= kLargestOrdinary)) return kUnknown;
  }
  return kOrdinary;
}

/// Of an operation whose operands are not all numbers.
PaddingValue combined(const Node& node, const PaddingValue& a, const PaddingValue& b) {
  const ScalarOp op = node.scalar;
  if ((op == Mul || op == And) && (a.is(0) || b.is(0))) return number(node.dtype, 0);
  if (op == Div && a.is(0)) return a;
  if (op == Or && node.dtype == DType::Bool && (a.is(1) || b.is(1))) return number(node.dtype, 1);
  if (!is_float(node.dtype)) return kUnknown;
  if (op == Cast) return a;
  if (op == Max && ((a.is_ordinary() && b.is_hidden()) || (a.is_hidden() && b.is_ordinary())))
    return kOrdinary;
  if (op == Max || op == Min) return either(a, b);
  const bool are_ordinary = a.is_ordinary() && b.is_ordinary();
  if (op == Tanh || ((op == Add || op == Sub || op == Mul || op == Div) && are_ordinary))
    return kOrdinary;
  const auto lowers = [](const PaddingValue& mask, const PaddingValue& other) {
    return mask.is_hidden() && (other.is_hidden() || other.is_ordinary());
  };
  return op == Add && (lowers(a, b) || lowers(b, a)) ? kHidden : kUnknown;
}

}  // namespace

int PaddedDimension::axis_of(NodeId input) const {
  const auto port = static_cast<size_t>(std::ranges::find(graph_.inputs, input, &GraphInput::node) -
                                        graph_.inputs.begin());
  if (port >= graph_.varying.input_axes.size()) return -1;
  const std::vector<int>& axes = graph_.varying.input_axes[port];
  const auto found = std::ranges::find(axes, dimension_);
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

bool PaddedDimension::is_size(NodeId id) const {
  if (graph_[id].dtype != DType::I32 && graph_[id].dtype != DType::I64) return false;
  const auto [source, at] = element_behind(graph_, id, variables(graph_[id].shape));
  const Node& node = graph_[source];
  if (is_map(node, Cast)) return is_size(node.inputs[0]);
  return source == graph_.inputs.back().node && at[0] == Index(dimension_);
}

std::optional<Index> PaddedDimension::tested_position(NodeId id, const Coords& coords) const {
  const Node& node = graph_[id];
  if (!is_map(node, Less) || !is_size(node.inputs[1])) return {};
  return value_as_index(graph_, node.inputs[0], coords);
}

bool PaddingValue::is_hidden() const {
  return kind == Kind::Hidden ||
         (kind == Kind::Number && is_float(number.dtype) && number.real <= kLowestHalf);
}

bool PaddingValue::is_ordinary() const {
  return kind == Kind::Ordinary ||
         (kind == Kind::Number && std::abs(number.as_double()) <= kLargestOrdinary);
}

PaddingValue PaddingValues::of(NodeId id, const Coords& coords) {
  const Node& node = graph_[id];
  if (++visits_ > kMostVisits) return kUnknown;
  switch (node.op) {
    case Op::Input:
      return of_input(id, coords);
    case Op::Constant:
      return of_constant(node.value);
    case Op::Map:
      return of_map(id, coords);
    case Op::View: {
      const IndexMap map = node.maps[0].at(coords);
      const PaddingValue inside = of(node.inputs[0], map.coords);
      return map.guards.empty() ? inside : either(inside, {Kind::Number, node.fill});
    }
    case Op::Gather: {
      const Node& table = graph_[node.inputs[0]];
      return table.op == Op::Constant ? of_constant(table.value) : kUnknown;
    }
    case Op::Contract:
      return is_float(node.dtype) ? kOrdinary : kUnknown;
    default:
      return kUnknown;
  }
}

PaddingValue PaddingValues::of_input(NodeId id, const Coords& coords) const {
  const int axis = dimension_.axis_of(id);
  if (axis < 0 || coords[axis] != position_) return kUnknown;
  if (place_ == Place::Added) return number(graph_[id].dtype, 0);
  return place_ == Place::First && id == mask_ ? number(graph_[id].dtype, 1) : kUnknown;
}

/// As a causal mask has them.
std::optional<bool> PaddingValues::compared_positions(const Node& node,
                                                      const Coords& coords) const {
  if (node.scalar != Less && node.scalar != LessEqual) return {};
  const auto a = value_as_index(graph_, node.inputs[0], coords),
             b = value_as_index(graph_, node.inputs[1], coords);
  if (!a || !b) return {};
  const Index margin = *b - *a - (node.scalar == Less ? 1 : 0);
  if (margin.min() < 0 && margin.max() >= 0) return {};
  return margin.min() >= 0;
}

/// Whether the node is a softmax's hidden score, less the largest one.
bool PaddingValues::is_below_its_peak(NodeId id, const Coords& coords) {
  const Node& node = graph_[id];
  if (!is_map(node, Sub)) return false;
  const NodeId peak = behind_views(graph_, node.inputs[1]);
  return peaks_.contains(peak) && of(node.inputs[0], coords).is_hidden();
}

PaddingValue PaddingValues::of_map(NodeId id, const Coords& coords) {
  const Node& node = graph_[id];
  if (dimension_.tested_position(id, coords) == position_)
    return number(DType::Bool, place_ == Place::Beyond ? 0 : 1);
  if (const std::optional<bool> holds = compared_positions(node, coords))
    return number(DType::Bool, *holds ? 1 : 0);
  if (node.scalar == Exp && is_below_its_peak(node.inputs[0], coords)) return number(node.dtype, 0);
  if (node.scalar == Select) {
    const PaddingValue test = of(node.inputs[0], coords);
    if (test.kind == Kind::Number) return of(node.inputs[test.is(0) ? 2 : 1], coords);
    return either(of(node.inputs[1], coords), of(node.inputs[2], coords));
  }
  const PaddingValue a = of(node.inputs[0], coords);
  const PaddingValue b = node.inputs.size() > 1 ? of(node.inputs[1], coords) : a;
  if (a.kind != Kind::Number || b.kind != Kind::Number) return combined(node, a, b);
  std::vector operands{a.number, b.number};
  operands.resize(node.inputs.size());
  return {Kind::Number, evaluate_scalar(node.scalar, node.dtype, operands)};
}

}  // namespace ingot
