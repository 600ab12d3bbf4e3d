// 16-bit values start at products and embedding tables, and spread forwards from there. What is
// computed from the inputs alone, and what needs range or digits, stays in float32.
#include "passes/rewrites/precision.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>
#include <unordered_map>

#include "ir/error.h"
#include "ir/graph/elements.h"
#include "ir/graph/text.h"
#include "ir/interpreter/interpreter.h"
#include "passes/analysis/patterns.h"
#include "passes/quantization/quantized.h"

namespace ingot {
namespace {

constexpr float kLargestHalf = 65504;
/// From here on, a constant stands for "infinite" rather than for its own value.
constexpr float kSmallestMask = 1e9;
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
    if (node.op == Op::Map && (to_integer || op == Bitcast || (op >= Floor && op <= Round) ||
                               (op >= Sin && op <= Tan) || op == Mod || op == Rem)) {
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

Range range_of(const Tensor& values) {
  Range range;
  for (int64_t i = 0, count = values.count(); i < count; ++i)
    range.include(load_element<float>(values.data(), i));
  return range;
}

/// Decides the type of each float32 node, in the graph's order.
class Classifier {
 public:
  Classifier(const Graph& graph, DType half, NodeNames kept)
      : largest(half == DType::F16 ? kLargestHalf : 0x1.FEp127F),
        graph_(graph),
        smallest_(half == DType::F16 ? 0x1p-14F : 0x1p-126F),
        kept_(std::move(kept)),
        quantizing_(find_quantizing(graph)),
        exact_(find_exact(graph, quantizing_)),
        statistic_(find_statistics(graph)),
        logit_(find_logits(graph, statistic_)),
        kinds_(graph.nodes.size()),
        ranges_(graph.nodes.size()),
        huge_(graph.nodes.size()) {}

  /// Whether the node is computed in 16 bits. Its inputs have been asked about before.
  bool narrows(NodeId id) {
    const Node& node = graph_[id];
    if (node.dtype != DType::F32) return false;
    measure(id);
    kinds_[id] = classify(id);
    if (node.op == Op::View) return false;
    if (kinds_[id] == Kind::Narrow || has_large_bias(id)) huge_[id] = false;
    return kinds_[id] == Kind::Narrow;
  }

  /// Whether a narrow node multiplies by factors of which some would lose digits, as the gains of a
  /// BatchNorm's unused channels do. It is then computed in float32, and only its result rounded.
  bool has_tiny_factors(NodeId id) const {
    return is_map(graph_[id], ScalarOp::Mul) &&
           std::ranges::any_of(graph_[id].inputs,
                               [&](NodeId i) { return ranges_[i].smallest < smallest_; });
  }

  void keep(const std::string& name) { kept_.insert(name); }
  bool is_huge(NodeId id) const { return huge_[id]; }
  /// Zero unless the node is a constant or a View of one.
  float largest_constant(NodeId id) const { return ranges_[id].largest; }

  const float largest;  ///< The largest finite number of the 16-bit type.

 private:
  /// A Statistic is float32 until it meets a narrow value, and a Wide one until it meets a product.
  enum class Kind : uint8_t { Untouched, Narrow, Statistic, Wide };

  void measure(NodeId id) {
    const Node& node = graph_[id];
    Range& range = ranges_[id];
    if (node.op == Op::Constant) {
      range = range_of(node.value);
    } else if (node.op == Op::View) {
      range = ranges_[node.inputs[0]];
      range.include(static_cast<float>(node.fill.real));
    }
    const bool inherits = node.op != Op::Contract && !is_map(node, ScalarOp::Exp);
    huge_[id] = range.largest > largest ||
                (inherits && std::ranges::any_of(node.inputs, [&](NodeId i) { return huge_[i]; }));
  }

  bool any_input(const Node& node, Kind kind) const {
    return std::ranges::any_of(node.inputs, [&](NodeId input) { return kinds_[input] == kind; });
  }

  Kind classify(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::View) return kinds_[node.inputs[0]];
    if (node.op != Op::Input && node.op != Op::Constant && kept_.contains(node.origin))
      return Kind::Wide;
    if (node.op != Op::Contract && (any_input(node, Kind::Wide) || has_large_bias(id)))
      return Kind::Wide;
    if (exact_[id] || quantizing_[id] || is_byte_product(graph_, node)) return Kind::Untouched;
    if (statistic_[id]) return Kind::Statistic;
    if (scales_byte_product(graph_, id)) return Kind::Narrow;
    if (node.op == Op::Contract) {
      const auto vanishes = [&](NodeId input) {
        return ranges_[input].largest > 0 && ranges_[input].largest < smallest_;
      };
      return std::ranges::any_of(node.inputs, vanishes) ? Kind::Untouched : Kind::Narrow;
    }
    if (node.op == Op::Gather) {
      const Node& table = graph_[behind_views(graph_, node.inputs[0])];
      if (table.op == Op::Constant && table.count() >= kSmallestEmbedding && !logit_[id])
        return Kind::Narrow;
    }
    if (!any_input(node, Kind::Narrow))
      return any_input(node, Kind::Statistic) ? Kind::Statistic : Kind::Untouched;
    // A detector joins its classes or positions to its scores, and they must stay exact.
    const auto was_integer = [&](NodeId input) {
      const Node& source = graph_[behind_views(graph_, input)];
      return is_map(source, ScalarOp::Cast) && !is_float(graph_[source.inputs[0]].dtype);
    };
    if (node.op == Op::Concat && std::ranges::any_of(node.inputs, was_integer)) return Kind::Wide;
    // Saturated masks would still overflow where two meet, and not swallow a hidden row's scores.
    if (logit_[id] && huge_[id]) return Kind::Statistic;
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
      if (range.largest > largest) return true;
      if (map.scalar != ScalarOp::Mul) return range.smallest < smallest_;
    }
    return range.largest > 0 && range.largest < smallest_;
  }

  /// Whether the node reads a constant that is out of range, and yet is a number and not a mask.
  bool has_large_bias(NodeId id) const {
    return !logit_[id] && graph_[id].op != Op::Gather && graph_[id].op != Op::Contract &&
           std::ranges::any_of(graph_[id].inputs, [&](NodeId input) {
             return ranges_[input].largest > largest && ranges_[input].largest < kSmallestMask;
           });
  }

  const Graph& graph_;
  float smallest_;  ///< The smallest normal number of the 16-bit type.
  NodeNames kept_;
  std::vector<bool> quantizing_, exact_, statistic_, logit_;
  std::vector<Kind> kinds_;
  std::vector<Range> ranges_;  ///< Of constants and their Views.
  std::vector<bool> huge_;     ///< Made from a constant that is finite only in float32: a mask.
};

class Lowering {
 public:
  Lowering(const Graph& graph, DType half, const NodeNames& kept)
      : graph_(graph), half_(half), types_(graph, half, kept), largest_(types_.largest) {}

  /// Every replacement is float32 again, so the other nodes need no change; narrow() takes off the
  /// widening cast, which is left dead wherever all readers are narrow.
  std::optional<Value> visit(Builder& builder, NodeId id, Node node) {
    if (!types_.narrows(id)) return std::nullopt;
    if (types_.has_tiny_factors(id) || scales_byte_product(graph_, id))
      return builder.cast(builder.cast(builder.add(std::move(node)), half_), DType::F32);
    if (node.op == Op::Contract || node.op == Op::Gather) require_weights_in_range(graph_[id]);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value operand{&builder, node.inputs[i]};
      if (operand.dtype() == DType::F32)
        node.inputs[i] = narrow(operand, types_.is_huge(graph_[id].inputs[i])).id;
    }
    node.dtype = half_;
    return builder.cast(builder.add(std::move(node)), DType::F32);
  }

 private:
  void require_weights_in_range(const Node& node) const {
    for (const NodeId input : node.inputs) {
      const float size = types_.largest_constant(input);
      if (size <= largest_) continue;
      std::ostringstream text;
      text << describe_origin(node) << " has a weight of size " << size << ", which "
           << name_of(half_) << " cannot hold; add " << keep_flag(node.origin)
           << ", or use --precision " << (half_ == DType::F16 ? "bf16" : "tf32") << " or model";
      throw InputError(text.str());
    }
  }

  float saturated(float value) const {
    return std::isfinite(value) ? std::clamp(value, -largest_, largest_) : value;
  }

  Value narrow_constant(Value x, bool huge) {
    const auto [entry, is_new] = narrowed_.try_emplace(x.id);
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

  Value narrow_parts(Value concat) {
    if (!narrowed_.contains(concat.id)) {
      std::vector<Value> parts;
      for (const NodeId part : concat.node().inputs)
        parts.push_back(narrow({concat.builder, part}, false));
      narrowed_[concat.id] = concat.builder->concat(parts, concat.node().axis);
    }
    return narrowed_[concat.id];
  }

  /// Casts before any View or Concat, so that all readers of a value share one 16-bit copy.
  Value narrow(Value x, bool huge) {
    Builder& builder = *x.builder;
    const Node& node = x.node();
    if (node.op == Op::Constant) return narrow_constant(x, huge);
    if (node.op == Op::View) {
      return builder.view(narrow({&builder, node.inputs[0]}, huge), node.shape, node.maps[0],
                          Scalar::of(half_, saturated(static_cast<float>(node.fill.real))));
    }
    if (node.op == Op::Concat && !huge) return narrow_parts(x);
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

Graph lower_precision(const Graph& graph, DType half, const NodeNames& kept) {
  Lowering lowering(graph, half, kept);
  return rewrite(graph, [&](Builder& builder, NodeId id, const Node& node) {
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
    bool masked = false;
    for (const NodeId input : graph[id].inputs) {
      const float operand = sizes[behind_views(graph, input)];
      masked = masked || (types.is_huge(input) && operand >= kSmallestMask);
      size = std::max(size, operand);
    }
    size = std::max(size, sizes[id]);
    // Other inputs will give other values, so a node that comes near the limit is kept too.
    if (masked || size <= kLargestHalf / 2) continue;
    overflows = overflows || size > kLargestHalf;
    names.push_back(graph[id].origin);
    types.keep(names.back());
    types.narrows(id);
  }
  return overflows ? names : std::vector<std::string>();
}

}  // namespace ingot
