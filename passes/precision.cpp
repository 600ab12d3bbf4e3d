// 16-bit values start at products and embedding tables, and spread forwards from there. What is
// computed from the inputs alone, and what needs range or digits, stays in float32.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ir/elements.h"
#include "ir/error.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "passes/graph_passes.h"
#include "passes/patterns.h"

namespace ingot {
namespace {

constexpr int64_t kSmallestEmbedding = 4096;
/// Products this shallow transform coordinates or angles; they are not layers.
constexpr int64_t kDeepestGeometry = 4;

/// For each node, whether it leads to an integer, a rounding or an angle, and so needs all digits.
std::vector<bool> find_exact(const Graph& graph) {
  using enum ScalarOp;
  std::vector<bool> exact(graph.nodes.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op == Op::Contract && element_count(node.reduced) > kDeepestGeometry)
      exact[id] = false;
    const ScalarOp op = node.scalar;
    const bool to_integer = op == Cast && !is_float(node.dtype) && node.dtype != DType::Bool;
    if (node.op == Op::Map && (to_integer || op == Bitcast || (op >= Floor && op <= Round) ||
                               (op >= Sin && op <= Tan) || op == Mod || op == Rem)) {
      // The result of a sine needs no more digits than any other activation.
      exact[id] = exact[id] || op < Sin || op > Tan;
    } else if (!exact[id]) {
      continue;
    }
    for (const NodeId input : node.inputs)
      exact[input] = exact[input] || is_float(graph[input].dtype);
  }
  return exact;
}

bool is_sum(const Node& node) {
  return (node.op == Op::Reduce || node.op == Op::Scan || node.op == Op::Scatter) &&
         (node.scalar == ScalarOp::Add || node.scalar == ScalarOp::Mul);
}

/// Sums, the squares and exponentials that they add up, and the centring inside those.
std::vector<bool> find_statistics(const Graph& graph) {
  using enum ScalarOp;
  const std::vector<std::vector<NodeId>> users = graph.users();
  std::vector<bool> statistic(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_sum(graph[id])) continue;
    statistic[id] = true;
    const NodeId term = behind_views(graph, graph[id].inputs[0]);
    const Node& node = graph[term];
    if (!is_map(node, Exp) && !is_map(node, Pow) &&
        !(is_map(node, Mul) && (users[term].size() == 1 || node.inputs[0] == node.inputs[1])))
      continue;
    statistic[term] = true;
    if (!is_map(graph[node.inputs[0]], Sub)) continue;
    statistic[node.inputs[0]] = true;
    const NodeId centre = behind_views(graph, graph[node.inputs[0]].inputs[1]);
    if (graph[centre].op == Op::Reduce) statistic[centre] = true;
  }
  return statistic;
}

/// The extreme magnitudes among finite values that are not zero.
struct Range {
  float smallest = std::numeric_limits<float>::infinity();
  float largest = 0;

  void include(float value) {
    const float size = std::abs(value);
    if (size == 0 || !std::isfinite(size)) return;
    smallest = std::min(smallest, size);
    largest = std::max(largest, size);
  }
};

class Lowering {
 public:
  Lowering(const Graph& graph, DType half)
      : graph_(graph),
        half_(half),
        largest_(half == DType::F16 ? 65504.0F : 0x1.FEp127F),
        smallest_(half == DType::F16 ? 0x1p-14F : 0x1p-126F),
        exact_(find_exact(graph)),
        statistic_(find_statistics(graph)),
        kinds_(graph.nodes.size()),
        ranges_(graph.nodes.size()),
        huge_(graph.nodes.size()) {}

  /// Every replacement is float32 again, so the other nodes need no change; narrow() takes off the
  /// widening cast, which is left dead wherever all readers are narrow.
  std::optional<Value> visit(Builder& builder, NodeId id, Node node) {
    if (node.dtype != DType::F32) return std::nullopt;
    measure(id);
    kinds_[id] = classify(id);
    if (kinds_[id] != Kind::Narrow || node.op == Op::View) return std::nullopt;
    if (node.op == Op::Contract || node.op == Op::Gather) require_weights_in_range(graph_[id]);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value operand{&builder, node.inputs[i]};
      if (operand.dtype() == DType::F32)
        node.inputs[i] = narrow(operand, huge_[graph_[id].inputs[i]]).id;
    }
    huge_[id] = false;
    node.dtype = half_;
    return builder.cast(builder.add(std::move(node)), DType::F32);
  }

 private:
  enum class Kind : uint8_t { Untouched, Narrow, Statistic };

  void measure(NodeId id) {
    const Node& node = graph_[id];
    Range& range = ranges_[id];
    if (node.op == Op::Constant) {
      for (int64_t i = 0, count = node.count(); i < count; ++i)
        range.include(load_element<float>(node.value.data(), i));
    } else if (node.op == Op::View) {
      range = ranges_[node.inputs[0]];
      range.include(static_cast<float>(node.fill.real));
    }
    huge_[id] = range.largest > largest_ ||
                std::ranges::any_of(node.inputs, [&](NodeId input) { return huge_[input]; });
  }

  bool any_input(const Node& node, Kind kind) const {
    return std::ranges::any_of(node.inputs, [&](NodeId input) { return kinds_[input] == kind; });
  }

  Kind classify(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::View) return kinds_[node.inputs[0]];
    if (exact_[id]) return Kind::Untouched;
    if (statistic_[id]) return Kind::Statistic;
    if (node.op == Op::Contract) {
      const auto vanishes = [&](NodeId input) {
        return ranges_[input].largest > 0 && ranges_[input].largest < smallest_;
      };
      return std::ranges::any_of(node.inputs, vanishes) ? Kind::Untouched : Kind::Narrow;
    }
    if (node.op == Op::Gather) {
      const Node& table = graph_[behind_views(graph_, node.inputs[0])];
      if (table.op == Op::Constant && table.count() >= kSmallestEmbedding) return Kind::Narrow;
    }
    if (!any_input(node, Kind::Narrow))
      return any_input(node, Kind::Statistic) ? Kind::Statistic : Kind::Untouched;
    const auto needs_width = [&](NodeId input) {
      return normalizes(input) || is_unfit_constant(node, input);
    };
    return node.op == Op::Map && std::ranges::any_of(node.inputs, needs_width) ? Kind::Statistic
                                                                               : Kind::Narrow;
  }

  /// Whether `operand` is a statistic that is broadcast back, as a mean is. One of full size is a
  /// norm's result, which ends at the first residual that it meets.
  bool normalizes(NodeId operand) const {
    return kinds_[operand] == Kind::Statistic &&
           graph_[behind_views(graph_, operand)].count() < graph_[operand].count();
  }

  /// A huge mask may saturate, but neither a factor nor an epsilon may change.
  bool is_unfit_constant(const Node& map, NodeId operand) const {
    const Range& range = ranges_[operand];
    if (map.scalar == ScalarOp::Mul || map.scalar == ScalarOp::Div || map.scalar == ScalarOp::Pow) {
      return range.largest > largest_ || range.smallest < smallest_;
    }
    return range.largest > 0 && range.largest < smallest_;
  }

  void require_weights_in_range(const Node& node) const {
    for (const NodeId input : node.inputs) {
      if (ranges_[input].largest <= largest_) continue;
      throw InputError(describe_origin(node) + " has a weight of size " +
                       std::to_string(ranges_[input].largest) + ", which " + name_of(half_) +
                       " cannot hold; use --precision " + (half_ == DType::F16 ? "bf16" : "tf32") +
                       " or model");
    }
  }

  float saturated(float value) const {
    return std::isfinite(value) ? std::clamp(value, -largest_, largest_) : value;
  }

  Value narrow_constant(Value x, bool huge) {
    const auto [entry, is_new] = narrowed_constants_.try_emplace(x.id);
    if (is_new) {
      const Tensor& wide = x.node().value;
      Tensor tensor = cast_tensor(wide, half_);
      for (int64_t i = 0, count = huge ? wide.count() : 0; i < count; ++i) {
        const auto value = load_element<float>(wide.data(), i);
        if (std::abs(value) > largest_) tensor.set(i, Scalar::of(half_, saturated(value)));
      }
      entry->second = x.builder->constant(std::move(tensor));
    }
    return entry->second;
  }

  /// Casts before any View, so that all readers of a value share one 16-bit copy.
  Value narrow(Value x, bool huge) {
    Builder& builder = *x.builder;
    const Node& node = x.node();
    if (node.op == Op::Constant) return narrow_constant(x, huge);
    if (node.op == Op::View) {
      return builder.view(narrow({&builder, node.inputs[0]}, huge), node.shape, node.maps[0],
                          Scalar::of(half_, saturated(static_cast<float>(node.fill.real))));
    }
    if (is_map(node, ScalarOp::Cast) && builder.node(node.inputs[0]).dtype == half_)
      return {&builder, node.inputs[0]};
    if (huge) {
      using enum ScalarOp;
      const Value clamped = builder.map(
          Max, {builder.map(Min, {x, builder.like(x, largest_)}), builder.like(x, -largest_)});
      const Value finite = builder.map(
          Less, {builder.map(Abs, {x}), builder.like(x, std::numeric_limits<double>::infinity())});
      x = builder.select(finite, clamped, x);
    }
    return builder.cast(x, half_);
  }

  const Graph& graph_;
  DType half_;
  float largest_, smallest_;  ///< The normal numbers of `half_`.
  std::vector<bool> exact_, statistic_;
  std::vector<Kind> kinds_;
  std::vector<Range> ranges_;  ///< Of constants and their Views.
  std::vector<bool> huge_;     ///< Made from a constant that is finite only in float32: a mask.
  std::unordered_map<NodeId, Value> narrowed_constants_;
};

}  // namespace

Graph lower_precision(const Graph& graph, DType half) {
  Lowering lowering(graph, half);
  return rewrite(graph, [&](Builder& builder, NodeId id, const Node& node) {
    return lowering.visit(builder, id, node);
  });
}

}  // namespace ingot
