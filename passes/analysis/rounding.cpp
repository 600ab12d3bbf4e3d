#include "passes/analysis/rounding.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "passes/analysis/patterns.h"

namespace ingot {
namespace {

using enum ScalarOp;

/// A smaller constant hardly moves the last digit of an ordinary activation.
constexpr double kSmallestRounder = 16;
/// A sum this short is a dot product in geometry, whose terms may well cancel.
constexpr int64_t kLongestVector = 4;

bool is_any_map(const Node& node, std::initializer_list<ScalarOp> ops) {
  return node.op == Op::Map && std::ranges::count(ops, node.scalar) > 0;
}

bool is_float_sum(const Node& node) { return is_any_map(node, {Add, Sub}) && is_float(node.dtype); }

bool moves_elements(const Node& node) {
  return node.op == Op::View || node.op == Op::Concat || node.op == Op::Gather ||
         node.op == Op::Scatter || (node.op == Op::Reduce && node.scalar >= Min);
}

/// The constant that is one of a Map's two operands, or null.
const Tensor* constant_operand(const Graph& graph, const Node& node) {
  for (const NodeId input : {node.inputs.back(), node.inputs[0]}) {
    const Node& source = graph[behind_views(graph, input)];
    if (source.op == Op::Constant) return &source.value;
  }
  return nullptr;
}

/// Flags the operands that `looks_at` picks, and the operands of each flagged node that `passes`.
template <class LooksAt, class Passes>
std::vector<bool> spread_back(const Graph& graph, LooksAt looks_at, Passes passes) {
  std::vector<bool> flags(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool hands_on = flags[id] && (moves_elements(node) || passes(node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (hands_on || looks_at(node, i)) flags[node.inputs[i]] = true;
    }
  }
  return flags;
}

/// Whether a node reaches a function that is steep at the end of its domain, as a root is at zero.
std::vector<bool> feeds_singularity(const Graph& graph) {
  return spread_back(
      graph,
      [](const Node& node, size_t i) {
        return is_any_map(node, {Sqrt, Rsqrt, Log, Log1p, Pow, Asin, Acos, Acosh, Atanh}) ||
               (is_map(node, Div) && i == 1);
      },
      [](const Node& node) {
        return is_any_map(node, {Cast, Neg, Abs, Add, Sub, Mul, Div, Min, Max, Select});
      });
}

/// Whether anything sees more than a 16-bit rounding of a node.
std::vector<bool> keeps_its_digits(const Graph& graph) {
  std::vector<bool> flags = graph.output_flags();
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool is_pointwise = node.op == Op::Map || node.op == Op::View || node.op == Op::Concat;
    if (is_half(node.dtype) || is_map(node, Quantize) || (is_pointwise && !flags[id])) continue;
    for (const NodeId input : node.inputs) flags[input] = true;
  }
  return flags;
}

/// Whether a node's last operation may be a multiplication that rounds.
std::vector<bool> ends_in_product(const Graph& graph, const std::vector<bool>& settled) {
  std::vector<bool> flags(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_float(node.dtype) || settled[id]) continue;
    if (is_map(node, Mul)) {
      const Tensor* factor = constant_operand(graph, node);
      int exponent = 0;
      flags[id] = factor == nullptr || factor->count() != 1 ||
                  std::abs(std::frexp(factor->at(0).real, &exponent)) != 0.5;
    } else if (node.op == Op::View || node.op == Op::Concat || is_any_map(node, {Neg, Select})) {
      flags[id] = std::ranges::any_of(node.inputs, [&](NodeId input) { return flags[input]; });
    }
  }
  return flags;
}

}  // namespace

bool cancels_constant(const Graph& graph, const Node& node) {
  const auto size_of_shift = [&](const Node& sum) {
    const Tensor* shift = is_float_sum(sum) ? constant_operand(graph, sum) : nullptr;
    return shift != nullptr && shift->count() > 0 ? std::abs(shift->at(0).real) : 0;
  };
  const double size = size_of_shift(node);
  return size >= kSmallestRounder && std::ranges::any_of(node.inputs, [&](NodeId input) {
           return size_of_shift(graph[behind_views(graph, input)]) == size;
         });
}

std::vector<bool> feeds_step_function(const Graph& graph) {
  return spread_back(
      graph,
      [&](const Node& node, size_t) {
        return (node.op == Op::Map && node.scalar != IsNan && node.scalar != Quantize &&
                !is_float(node.dtype)) ||
               is_any_map(node, {Sign, Floor, Ceil, Round, Mod, Rem}) ||
               cancels_constant(graph, node);
      },
      [](const Node& node) { return node.op == Op::Map; });
}

std::vector<bool> shows_sign_of_zero(const Graph& graph) {
  return spread_back(
      graph,
      [&](const Node& node, size_t i) {
        const Tensor* exponent = is_map(node, Pow) ? constant_operand(graph, node) : nullptr;
        const bool is_square = exponent && exponent->count() == 1 && exponent->at(0).real > 0;
        return is_any_map(node, {Bitcast, Rsqrt}) || (is_map(node, Pow) && !is_square) ||
               (is_map(node, Div) && i == 1);
      },
      [](const Node& node) {
        return node.op == Op::Map && !is_any_map(node, {Abs, Exp, Sigmoid, Cos, Cosh, Log});
      });
}

std::vector<bool> needs_rounded_terms(const Graph& graph, const std::vector<bool>& settled) {
  const std::vector<bool> product = ends_in_product(graph, settled),
                          steps = feeds_step_function(graph), steep = feeds_singularity(graph),
                          wide = keeps_its_digits(graph);
  const auto is_scaled = [&](NodeId term) {
    const Node& node = graph[behind_views(graph, term)];
    return is_map(node, Mul) && constant_operand(graph, node) != nullptr;
  };
  std::vector<bool> flags(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Reduce && node.scalar == Add && !is_half(node.dtype)) {
      flags[id] = product[node.inputs[0]] && !is_scaled(node.inputs[0]) &&
                  element_count(node.reduced) <= kLongestVector;
    }
    if (!is_float_sum(node)) continue;
    const NodeId a = node.inputs[0], b = node.inputs[1];
    if (!product[a] && !product[b]) {
      flags[id] = is_half(node.dtype) && cancels_constant(graph, node);
      continue;
    }
    const bool may_cancel = node.scalar == Sub || (product[a] && product[b]);
    if (is_half(node.dtype)) {
      flags[id] = may_cancel && (steps[id] || steep[id]);
      continue;
    }
    // A layer's scale, bias or epsilon keeps its fused multiply-add.
    const bool is_shift = !may_cancel && constant_operand(graph, node) != nullptr;
    const bool is_layer = is_shift || (!may_cancel && is_scaled(product[a] ? a : b));
    flags[id] = steps[id] || (steep[id] && !is_shift) || (wide[id] && !is_layer);
  }
  return flags;
}

}  // namespace ingot
