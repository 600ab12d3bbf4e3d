#include "passes/analysis/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/graph/elements.h"
#include "passes/analysis/patterns.h"

namespace ingot {
namespace {

using enum ScalarOp;

constexpr double kInputSlack = 0x1p16, kIntegerSlack = 0x1p32;
/// An estimate must pass the limit by this factor to count as large, as each channel's largest
/// factors seldom meet. What has been large must come as far down as this, to be ordinary again.
constexpr double kMargin = 8, kOrdinary = 256;
/// Keeps the estimates of a long chain finite.
constexpr double kLargestEstimate = 1e100;

/// Whether the result's size says little about the operand's.
bool squashes(const Node& node) {
  return node.op == Op::Map &&
         (node.scalar == Sign || (node.scalar >= Exp && node.scalar <= Sigmoid));
}

/// Whether a tiny operand comes out as it went in.
bool is_linear_near_zero(ScalarOp op) {
  return op == Expm1 || op == Log1p || op == Sin || op == Tan || op == Asin || op == Atan ||
         op == Sinh || op == Tanh || op == Asinh || op == Atanh || op == Erf;
}

}  // namespace

void Range::include(float value) {
  const float size = std::abs(value);
  if (size == 0 || !std::isfinite(size)) return;
  smallest = std::min(smallest, size);
  largest = std::max(largest, size);
}

Range range_of(const Tensor& values) {
  Range range;
  for (int64_t i = 0, count = values.count(); i < count; ++i)
    range.include(load_element<float>(values.data(), i));
  return range;
}

Magnitudes::Magnitudes(const Graph& graph, DType half)
    : smallest(half == DType::F16 ? 0x1p-14F : 0x1p-126F),
      largest(half == DType::F16 ? 65504 : 0x1.FEp127F),
      graph_(graph),
      nodes_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Range& constants = nodes_[id].constants;
    if (node.dtype == DType::F32 && node.op == Op::Constant) constants = range_of(node.value);
    if (node.dtype != DType::F32 || node.op != Op::View) continue;
    constants = nodes_[node.inputs[0]].constants;
    constants.include(static_cast<float>(node.fill.real));
  }
  const std::vector<bool> activations = find_activations();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].dtype != DType::F32) continue;
    Estimate own = estimate(id, activations[id]);
    own.constants = nodes_[id].constants;
    own.size = std::min(own.size, kLargestEstimate);
    own.large = own.constants.largest > largest || own.size > largest * kMargin ||
                (own.large && own.size > kOrdinary);
    nodes_[id] = own;
  }
}

bool Magnitudes::is_idle_bound(const Node& node, NodeId operand) const {
  const Node& source = graph_[behind_views(graph_, operand)];
  if (source.op != Op::Constant || source.count() != 1 || source.dtype != DType::F32) return false;
  const double bound = source.value.at(0).real;
  return (is_map(node, Min) && bound > largest) || (is_map(node, Max) && bound < -largest);
}

/// The values that reach a product before they meet another's result, or only lie beside it as a
/// cache does. The product rounds them to 16 bits in any case.
std::vector<bool> Magnitudes::find_activations() const {
  std::vector<bool> follows_product(graph_.size()), activations(graph_.size());
  for (NodeId id = 0; id < graph_.size(); ++id) {
    follows_product[id] =
        graph_[id].op == Op::Contract || std::ranges::any_of(graph_[id].inputs, [&](NodeId input) {
          return follows_product[input] && graph_[input].op != Op::Loop;
        });
  }
  const auto is_constant = [&](NodeId input) { return constants(input).largest > 0; };
  const auto is_extreme = [&](NodeId input) {
    return is_constant(input) &&
           (constants(input).largest > largest || constants(input).largest < smallest);
  };
  for (NodeId id = graph_.size(); id-- > 0;) {
    const Node& node = graph_[id];
    const bool scales =
        (is_map(node, Mul) || is_map(node, Div)) && std::ranges::any_of(node.inputs, is_constant);
    const bool passes = scales ? std::ranges::none_of(node.inputs, is_extreme)
                               : node.op != Op::Map || (!follows_product[id] && !squashes(node));
    if (node.op != Op::Contract && !(activations[id] && passes)) continue;
    for (const NodeId input : node.inputs) activations[input] = true;
  }
  return activations;
}

Magnitudes::Estimate Magnitudes::estimate(NodeId id, bool is_activation) const {
  const Node& node = graph_[id];
  const DType from = is_map(node, Cast) ? graph_[node.inputs[0]].dtype : DType::Bool;
  if (node.op == Op::Input || node.op == Op::Result || from == DType::F64 || from == DType::BF16)
    return {.slack = kInputSlack, .unbounded = !is_activation};
  if (is_map(node, Cast))
    return {.slack = is_float(from) ? kInputSlack : kIntegerSlack,
            .integer = !is_float(from) && size_of(from) > 1};
  switch (node.op) {
    case Op::Constant:
      return {.size = constants(id).largest};
    case Op::Iota: {
      const Index& index = node.maps[0].coords[0];
      const auto size = static_cast<double>(std::max(index.max(), -index.min()));
      return {.size = size, .large = size > largest};
    }
    case Op::Contract:
      return of_product(node);
    case Op::Map:
      return of_map(node);
    case Op::View: {
      Estimate own = hull(node);
      own.size = std::max<double>(own.size, constants(id).largest);
      return own;
    }
    case Op::Reduce: {
      Estimate own = hull(node);
      if (node.scalar == Add) {
        own.slack *= static_cast<double>(element_count(node.reduced));
        own.statistic = true;
      }
      return own;
    }
    default:
      return hull(node);
  }
}

/// For a result that is about as large as its largest operand.
Magnitudes::Estimate Magnitudes::hull(const Node& node) const {
  Estimate all{.size = 0};
  for (const NodeId input : node.inputs) {
    if (graph_[input].dtype != DType::F32 || is_idle_bound(node, input)) continue;
    const Estimate& each = nodes_[input];
    all.size = std::max(all.size, each.size);
    all.slack = std::max(all.slack, each.slack);
    all.large |= each.large;
    all.unbounded |= each.unbounded;
    all.integer |= each.integer;
    all.statistic |= each.statistic;
  }
  return all;
}

Magnitudes::Estimate Magnitudes::of_product(const Node& node) const {
  const NodeId a = node.inputs[0], b = node.inputs[1];
  if (graph_[a].dtype != DType::F32) return {.slack = kIntegerSlack};
  if (!is_large(a) && !is_large(b) && !is_tiny(a) && !is_tiny(b)) return {};
  // The largest weight is some four times the usual one, and the terms have either sign.
  const double growth = std::sqrt(static_cast<double>(element_count(node.reduced))) / 4;
  return {.size = nodes_[a].size * nodes_[b].size * std::max(growth, 1.0),
          .large = is_large(a) || is_large(b)};
}

Magnitudes::Estimate Magnitudes::of_map(const Node& node) const {
  if (node.scalar == Mul || node.scalar == Div) return of_scaling(node);
  if (graph_[node.inputs.back()].dtype != DType::F32) return {};
  Estimate own = hull(node);
  const double operand = nodes_[node.inputs[0]].size;
  if (squashes(node)) {
    return {.size = is_linear_near_zero(node.scalar) ? std::min(operand, 1.0) : 1,
            .slack = own.slack};
  }
  if (node.scalar == Sqrt || node.scalar == Rsqrt) {
    own.size = operand > 0 ? std::pow(operand, node.scalar == Sqrt ? 0.5 : -0.5) : 1;
  } else if (node.scalar == Pow) {
    const Node& exponent = graph_[behind_views(graph_, node.inputs[1])];
    const bool is_known = exponent.op == Op::Constant && exponent.count() == 1 && operand > 0;
    own.size = is_known ? std::pow(operand, exponent.value.at(0).real) : 1;
  }
  return own;
}

Magnitudes::Estimate Magnitudes::of_scaling(const Node& node) const {
  const auto is_constant = [&](NodeId id) {
    return graph_[behind_views(graph_, id)].op == Op::Constant;
  };
  NodeId x = node.inputs[0], by = node.inputs[1];
  if (node.scalar == Mul && is_constant(x)) std::swap(x, by);
  double factor = nodes_[by].size;
  if (node.scalar == Div)
    factor = factor == 0 ? 1 : 1 / (is_constant(by) ? constants(by).smallest : factor);

  Estimate own = hull(node);
  own.integer = false;
  if (is_constant(by) && factor > 0 && factor < 1) {
    const double taken_up = std::min(own.slack, 1 / factor);
    factor *= taken_up;
    own.slack /= taken_up;
  }
  own.size = nodes_[x].size * factor;
  // A norm gives ordinary values, whatever it is given.
  for (const NodeId input : node.inputs) {
    if (nodes_[input].statistic && graph_[behind_views(graph_, input)].count() < node.count())
      return {.size = own.size};
  }
  return own;
}

}  // namespace ingot
