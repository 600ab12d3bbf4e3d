// 16-bit values start at products and embedding tables, and spread forwards from there. What is
// computed from the inputs alone, and what needs range or digits, stays in float32.
#include "passes/rewrites/precision.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/graph/elements.h"
#include "ir/interpreter/interpreter.h"
#include "passes/analysis/chosen_weights.h"
#include "passes/analysis/magnitudes.h"
#include "passes/analysis/patterns.h"
#include "passes/analysis/rounding.h"
#include "passes/quantization/quantized.h"

namespace ingot {
namespace {

constexpr float kLargestHalf = 65504;
constexpr int64_t kSmallestEmbedding = 4096;
/// Products this shallow transform coordinates or angles; they are not layers.
constexpr int64_t kDeepestGeometry = 4;

/// For each node, whether it needs all digits: it leads to an integer, a rounding, an angle or a
/// choice among boxes.
std::vector<bool> find_exact(const Graph& graph, const std::vector<bool>& quantizing) {
  using enum ScalarOp;
  std::vector<bool> exact(graph.nodes.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op == Op::Contract && element_count(node.reduced) > kDeepestGeometry)
      exact[id] = false;
    if (quantizing[id] && !exact[id]) continue;  // 16 bits are plenty for a level.
    const ScalarOp op = node.scalar;
    const bool to_integer = op == Cast && !is_float(node.dtype) && node.dtype != DType::Bool;
    if (node.op == Op::Map &&
        (to_integer || op == Bitcast || (op >= Floor && op <= Round) || (op >= Sin && op <= Tan) ||
         op == Mod || op == Rem || cancels_constant(graph, node))) {
      // The result of a sine needs no more digits than any other activation.
      exact[id] = exact[id] || op < Sin || op > Tan;
    } else if (!exact[id] && node.op != Op::Suppress) {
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
    const bool only_summed = users[term].size() == 1 && users[graph[id].inputs[0]].size() == 1;
    if (!is_map(node, Exp) && !is_map(node, Pow) &&
        !(is_map(node, Mul) && (only_summed || node.inputs[0] == node.inputs[1])))
      continue;
    statistic[term] = true;
    if (!is_map(graph[node.inputs[0]], Sub)) continue;
    statistic[node.inputs[0]] = true;
    const NodeId centre = behind_views(graph, graph[node.inputs[0]].inputs[1]);
    if (graph[centre].op == Op::Reduce) statistic[centre] = true;
  }
  return statistic;
}

/// What goes into a softmax's exponential, back to the product that makes the scores.
std::vector<bool> find_logits(const Graph& graph, const std::vector<bool>& statistic) {
  std::vector<bool> logit(graph.nodes.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool passes = logit[id] && (node.op == Op::Map || node.op == Op::View);
    if (!passes && !(statistic[id] && is_map(node, ScalarOp::Exp))) continue;
    for (const NodeId input : node.inputs) logit[input] = true;
  }
  return logit;
}

/// What reaches an output, a comparison, a logarithm or a divisor without being added to anything,
/// so that a small or a special value can still be told there.
std::vector<bool> find_exposed(const Graph& graph) {
  using enum ScalarOp;
  std::vector<bool> exposed = graph.output_flags();
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool covers = node.op == Op::Contract || is_sum(node) || is_map(node, Add) ||
                        is_map(node, Sub) || is_map(node, Exp) || is_map(node, Sigmoid);
    if (is_map(node, Div)) exposed[node.inputs[1]] = true;
    const bool looks = node.op == Op::Map && (is_predicate(node.scalar) || node.scalar == Log);
    if (!looks && (covers || !exposed[id])) continue;
    for (const NodeId input : node.inputs) exposed[input] = true;
  }
  return exposed;
}

/// What a dynamic quantiser takes the extremes of. Its readers must wait, so it is stored.
std::vector<bool> find_ranged(const Graph& graph, const std::vector<bool>& quantizing) {
  std::vector<bool> is_folded(graph.nodes.size()), ranged(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Reduce && node.scalar == ScalarOp::Max && node.count() == 1)
      is_folded[behind_views(graph, node.inputs[0])] = true;
    if (!quantizing[id]) continue;
    const NodeId source = behind_views(graph, node.inputs[0]);
    ranged[source] = is_folded[source] && graph[source].op == Op::Map;
  }
  return ranged;
}

/// Decides the type of each float32 node, in the graph's order.
class Classifier {
 public:
  Classifier(const Graph& graph, DType half, NodeNames kept)
      : sizes(graph, half),
        graph_(graph),
        half_(half),
        kept_(std::move(kept)),
        quantizing_(find_quantizing(graph)),
        exact_(find_exact(graph, quantizing_)),
        ranged_(find_ranged(graph, quantizing_)),
        statistic_(find_statistics(graph)),
        logit_(find_logits(graph, statistic_)),
        exposed_(find_exposed(graph)),
        kinds_(graph.nodes.size()),
        delicate_(graph.nodes.size()) {}

  /// Whether the node is computed in 16 bits. Its inputs have been asked about before.
  bool narrows(NodeId id) {
    const Node& node = graph_[id];
    if (node.dtype != DType::F32) return false;
    delicate_[id] = is_delicate(id);
    kinds_[id] = classify(id);
    if (is_ranged_norm(id)) kinds_[id] = Kind::Narrow;
    return node.op != Op::View && kinds_[id] == Kind::Narrow;
  }

  /// Whether a narrow node multiplies by factors of which some would lose digits, as the gains of a
  /// BatchNorm's unused channels do. It is then computed in float32, and only its result rounded.
  bool has_tiny_factors(NodeId id) const {
    return is_map(graph_[id], ScalarOp::Mul) &&
           std::ranges::any_of(graph_[id].inputs, [&](NodeId i) { return has_subnormals(i); });
  }

  /// Likewise for a norm's result that a dynamic quantiser reads, where a product would narrow it.
  bool is_ranged_norm(NodeId id) const {
    return ranged_[id] && any_input(graph_[id], Kind::Statistic) &&
           classify(id) == Kind::Statistic && !is_out_of_range(id);
  }

  void keep(const std::string& name) { kept_.insert(name); }

  const Magnitudes sizes;

 private:
  /// A Statistic is float32 until it meets a narrow value, and a Wide one until it meets a product.
  enum class Kind : uint8_t { Untouched, Narrow, Statistic, Wide };

  bool any_input(const Node& node, Kind kind) const {
    return std::ranges::any_of(node.inputs, [&](NodeId input) { return kinds_[input] == kind; });
  }

  bool has_subnormals(NodeId id) const { return sizes.constants(id).smallest < sizes.smallest; }
  bool is_out_of_range(NodeId id) const { return sizes.is_large(id) || sizes.is_tiny(id); }

  Kind classify(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::View) return kinds_[node.inputs[0]];
    if (node.op != Op::Input && node.op != Op::Constant && kept_.contains(node.origin))
      return Kind::Wide;
    if (node.op != Op::Contract && any_input(node, Kind::Wide)) return Kind::Wide;
    if (exact_[id] || quantizing_[id] || is_byte_product(graph_, node)) return Kind::Untouched;
    if (scales_byte_product(graph_, id)) return Kind::Narrow;
    if (statistic_[id]) return Kind::Statistic;
    if (node.op == Op::Contract) {
      const bool fits = !is_out_of_range(node.inputs[0]) && !is_out_of_range(node.inputs[1]);
      return fits ? Kind::Narrow : Kind::Untouched;
    }
    if (node.op == Op::Gather && !logit_[id] && !is_out_of_range(id)) {
      const Node& table = graph_[behind_views(graph_, node.inputs[0])];
      if (table.op == Op::Constant && table.count() >= kSmallestEmbedding) return Kind::Narrow;
    }
    if (!any_input(node, Kind::Narrow))
      return any_input(node, Kind::Statistic) ? Kind::Statistic : Kind::Untouched;
    // A detector joins its classes or positions to its scores, and they must stay exact.
    const auto was_integer = [&](NodeId input) {
      const Node& source = graph_[behind_views(graph_, input)];
      return is_map(source, ScalarOp::Cast) && !is_float(graph_[source.inputs[0]].dtype);
    };
    if (node.op == Op::Concat && std::ranges::any_of(node.inputs, was_integer)) return Kind::Wide;
    const bool is_wide =
        is_out_of_range(id) || sizes.is_unbounded(id) || delicate_[id] ||
        std::ranges::any_of(node.inputs, [&](NodeId input) { return needs_width(node, input); });
    return is_wide ? Kind::Statistic : Kind::Narrow;
  }

  /// Whether `node` cannot take this operand in 16 bits, although its own result would fit.
  bool needs_width(const Node& node, NodeId operand) const {
    using enum ScalarOp;
    if (sizes.is_idle_bound(node, operand)) return false;
    if (sizes.is_large(operand) || sizes.is_unbounded(operand) || delicate_[operand]) return true;
    if (node.op != Op::Map) return false;
    if ((node.scalar == Div || node.scalar == Pow) && has_subnormals(operand)) return true;
    return normalizes(operand) ||
           (sizes.is_tiny(operand) && node.scalar != Add && node.scalar != Sub);
  }

  /// Whether `operand` is a statistic that is broadcast back, as a mean is. One of full size is a
  /// norm's result, which ends at the first residual that it meets.
  bool normalizes(NodeId operand) const {
    return kinds_[operand] == Kind::Statistic && is_broadcast(operand);
  }

  bool is_broadcast(NodeId id) const {
    return graph_[behind_views(graph_, id)].count() < graph_[id].count();
  }

  /// Whether the node's values are of an ordinary size, and yet some are constants that rounding
  /// would spoil: an epsilon that keeps a divisor from zero, or a marker such as -9999.
  bool is_delicate(NodeId id) const {
    using enum ScalarOp;
    const Node& node = graph_[id];
    if (node.op == Op::Contract || node.op == Op::Gather) return false;
    if (node.op == Op::View) return delicate_[node.inputs[0]] && !is_broadcast(id);
    const bool scales = is_map(node, Mul) || is_map(node, Div);
    const bool hands_on =
        node.op != Op::Map || node.scalar == Select || node.scalar == Min || node.scalar == Max;
    return std::ranges::any_of(node.inputs, [&](NodeId input) {
      const float size = sizes.constants(input).largest;
      if (delicate_[input]) return exposed_[id] || !any_input(node, Kind::Narrow);
      if (size == 0 || sizes.is_idle_bound(node, input)) return false;
      if (size < sizes.smallest && !scales) return true;
      return exposed_[id] && (((scales || hands_on) && has_subnormals(input)) ||
                              (hands_on && Scalar::of(half_, size).real != size));
    });
  }

  const Graph& graph_;
  DType half_;
  NodeNames kept_;
  std::vector<bool> quantizing_, exact_, ranged_, statistic_, logit_, exposed_;
  std::vector<Kind> kinds_;
  std::vector<bool> delicate_;
};

class Lowering {
 public:
  Lowering(const Graph& graph, DType half, const NodeNames& kept)
      : graph_(graph), half_(half), types_(graph, half, kept), largest_(types_.sizes.largest) {}

  /// Every replacement is float32 again, so the other nodes need no change; narrow() takes off the
  /// widening cast, which is left dead wherever all readers are narrow.
  std::optional<Value> visit(Builder& builder, NodeId id, Node node) {
    // Chosen matrices take the type of their product.
    if (!types_.narrows(id) || chooses_matrices(node)) return std::nullopt;
    if (types_.has_tiny_factors(id) || types_.is_ranged_norm(id) || scales_byte_product(graph_, id))
      return builder.cast(builder.cast(builder.add(std::move(node)), half_), DType::F32);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value operand{&builder, node.inputs[i]};
      if (operand.dtype() == DType::F32) node.inputs[i] = narrow(operand).id;
    }
    node.dtype = half_;
    return builder.cast(builder.add(std::move(node)), DType::F32);
  }

 private:
  Value narrow_constant(Value x) {
    const auto [entry, is_new] = narrowed_.try_emplace(x.id);
    if (is_new) {
      Tensor tensor = cast_tensor(x.node().value, half_);
      // Only an idle bound is out of range here.
      if (const double first = x.node().value.at(0).real; std::isfinite(first))
        tensor.set(0, Scalar::of(half_, std::clamp<double>(first, -largest_, largest_)));
      entry->second = x.builder->constant(std::move(tensor));
    }
    return entry->second;
  }

  Value narrow_parts(Value concat) {
    if (!narrowed_.contains(concat.id)) {
      std::vector<Value> parts;
      for (const NodeId part : concat.node().inputs)
        parts.push_back(narrow({concat.builder, part}));
      narrowed_[concat.id] = concat.builder->concat(parts, concat.node().axis);
    }
    return narrowed_[concat.id];
  }

  /// Casts before any View or Concat, so that all readers of a value share one 16-bit copy.
  Value narrow(Value x) {
    Builder& builder = *x.builder;
    const Node& node = x.node();
    if (node.op == Op::Constant) return narrow_constant(x);
    if (node.op == Op::View) {
      return builder.view(narrow({&builder, node.inputs[0]}), node.shape, node.maps[0],
                          Scalar::of(half_, node.fill.real));
    }
    if (node.op == Op::Concat) return narrow_parts(x);
    if (chooses_matrices(node)) {
      Node gather = node;
      gather.inputs[0] = narrow({&builder, node.inputs[0]}).id;
      gather.dtype = half_;
      return builder.add(std::move(gather));
    }
    if (is_map(node, ScalarOp::Cast) && builder.node(node.inputs[0]).dtype == half_)
      return {&builder, node.inputs[0]};
    return builder.cast(x, half_);
  }

  const Graph& graph_;
  DType half_;
  Classifier types_;
  float largest_;
  std::unordered_map<NodeId, Value> narrowed_;  ///< Constants and Concats.
};

/// The largest finite magnitude of each float32 node that `inputs` decide.
std::vector<float> measure_values(Graph graph, const std::vector<Tensor>& inputs) {
  graph.outputs.clear();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.dtype == DType::F32 && node.op != Op::View) graph.outputs.push_back({"", id});
  }
  const std::vector<Tensor> values = interpret(graph, inputs);
  std::vector<float> sizes(graph.size());
  for (size_t i = 0; i < values.size(); ++i)
    sizes[graph.outputs[i].node] = range_of(values[i]).largest;
  return sizes;
}

}  // namespace

Graph lower_precision(Graph graph, DType half, const NodeNames& kept) {
  Lowering lowering(graph, half, kept);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return lowering.visit(builder, id, node);
  });
}

std::vector<std::string> nodes_that_overflow(const Graph& graph, const std::vector<Tensor>& inputs,
                                             const NodeNames& kept) {
  const std::vector<float> sizes = measure_values(graph, inputs);
  Classifier types(graph, DType::F16, kept);
  std::vector<std::string> names;
  bool overflows = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!types.narrows(id)) continue;
    float size = 0;
    for (const NodeId input : graph[id].inputs) {
      if (!types.sizes.is_idle_bound(graph[id], input))
        size = std::max(size, sizes[behind_views(graph, input)]);
    }
    size = std::max(size, sizes[id]);
    // Other inputs will give other values, so a node that comes near the limit is kept too.
    if (size <= kLargestHalf / 2) continue;
    overflows = overflows || size > kLargestHalf;
    names.push_back(graph[id].origin);
    types.keep(names.back());
    types.narrows(id);
  }
  return overflows ? names : std::vector<std::string>();
}

}  // namespace ingot
