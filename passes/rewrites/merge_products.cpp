#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/quantization/quantized.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// A step from an 8-bit product's sums to real numbers, or from those to levels and back. It has a
/// constant for each column, or none.
struct Conversion {
  ScalarOp op;
  DType dtype;
  std::optional<ConstantRead> constant;
  NodeId factor = -1;  ///< A number that multiplies the constant: a dynamic quantiser's.
};

/// A product of activations and a weight matrix that could share its kernel.
struct Member {
  NodeId product;
  int side;    ///< The operand that holds the weights.
  int axis;    ///< The one output axis along which the weights vary.
  NodeId end;  ///< The last of the product and the nodes below.
  std::optional<ConstantRead> bias;
  std::optional<QuantizedMatrix> quantized;
  std::vector<Conversion> conversions;     ///< Before the bias,
  std::vector<Conversion> requantization;  ///< and after it,
  std::vector<NodeId> views;               ///< with these among them.
};

/// Whether some coordinate slides along an output axis as the sum proceeds.
bool has_window(const Node& product, const IndexMap& map) {
  for (const Index& coordinate : map.coords) {
    bool by_output = false, by_sum = false;
    for (int id = 0; id < product.rank() + std::ssize(product.reduced); ++id) {
      (id < product.rank() ? by_output : by_sum) |= coordinate.uses(id);
    }
    if (by_output && by_sum) return true;
  }
  return !map.guards.empty();
}

using Sources = std::vector<std::pair<NodeId, IndexMap>>;

class Merger {
 public:
  explicit Merger(const Graph& graph)
      : graph_(graph), users_(graph.users()), is_output_(graph.output_flags()) {
    using Format = decltype(QuantizedMatrix().format());
    using Types = std::vector<std::tuple<ScalarOp, DType, NodeId>>;
    std::map<std::tuple<NodeId, IndexMap, int, Shape, Shape, Format, Types>, NodeId> first_alike;
    for (NodeId id = 0; id < graph.size(); ++id) {
      std::optional<Member> member = as_member(id);
      if (!member) continue;
      const Node& node = graph[id];
      Shape rows = node.shape;
      rows[member->axis] = 0;
      const int activations = 1 - member->side;
      Types types{{ScalarOp::Cast, graph[node.inputs[member->side]].dtype, -1}};
      for (const Conversion& step : member->conversions) {
        types.emplace_back(step.op, step.dtype, step.factor);
        if (step.factor >= 0) factors_.try_emplace(step.factor);
      }
      types.emplace_back(ScalarOp::Add, node.dtype, -1);
      for (const Conversion& step : member->requantization)
        types.emplace_back(step.op, step.dtype, -1);
      const auto first =
          first_alike
              .try_emplace(
                  {node.inputs[activations], node.maps[activations], member->axis, rows,
                   node.reduced, member->quantized.value_or(QuantizedMatrix()).format(), types},
                  id)
              .first;
      groups_[first->second].push_back(std::move(*member));
    }
  }

  std::optional<Value> visit(Builder& builder, NodeId id, const Node& node) {
    if (const auto group = groups_.find(id); group != groups_.end() && group->second.size() > 1)
      merge(builder, node, group->second);
    if (const auto factor = factors_.find(id); factor != factors_.end())
      return factor->second = builder.add(node);
    const auto found = replacements_.find(id);
    return found == replacements_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::optional<Member> as_member(NodeId id) const {
    const Node& node = graph_[id];
    std::optional<QuantizedMatrix> quantized = quantized_matrix(graph_, node);
    const std::optional<int> side = quantized ? 1 : weight_side(graph_, node);
    if (!side || has_window(node, node.maps[1 - *side])) return std::nullopt;
    const std::vector<int> axes = used_axes(node, node.maps[*side]);
    if (axes.size() != 1 || map_uses(node.maps[1 - *side], axes[0])) return std::nullopt;

    Member member{id, *side, axes[0], id, std::nullopt, std::move(quantized)};
    while (is_private(member.end) && !member.bias) {
      const NodeId next = users_[member.end][0];
      const Node& user = graph_[next];
      if (is_map(user, ScalarOp::Add) && is_float(user.dtype)) {
        member.bias = column_constant(member, next);
        if (!member.bias) return std::nullopt;
      } else if (is_byte_product(graph_, node) && converts(user) && user.inputs[0] == member.end) {
        Conversion step{user.scalar, user.dtype, column_constant(member, next)};
        if (user.inputs.size() > 1 && !step.constant && !find_factor(member, user.inputs[1], step))
          return std::nullopt;
        member.conversions.push_back(std::move(step));
      } else {
        break;
      }
      member.end = next;
    }
    member = requantized(member).value_or(member);
    if (is_output_[member.end] || has_epilogue(member.end, !member.views.empty()))
      return std::nullopt;
    return member;
  }

  bool is_private(NodeId id) const { return users_[id].size() == 1 && !is_output_[id]; }

  /// The other operand of `user`, which reads the member's end, if only the column decides it.
  std::optional<ConstantRead> column_constant(const Member& member, NodeId user) const {
    std::optional<ConstantRead> read = constant_read(graph_, other_operand(user, member.end));
    if (!read || read->source.count() == 1) return read;
    return member.views.empty() && follows_column(member, read->map) ? read : std::nullopt;
  }

  /// Whether `id` spreads over the rows the product of a constant and of a number that is known
  /// before the member's product is.
  bool find_factor(const Member& member, NodeId id, Conversion& step) const {
    const Node& spread = graph_[id];
    if (!is_unguarded_view(spread) || !is_map(graph_[spread.inputs[0]], ScalarOp::Mul))
      return false;
    const std::vector<NodeId>& terms = graph_[spread.inputs[0]].inputs;
    for (const int side : {0, 1}) {
      const Node& repeated = graph_[terms[1 - side]];
      std::optional<ConstantRead> read = constant_read(graph_, terms[side]);
      if (!read || !is_unguarded_view(repeated)) continue;
      const NodeId number = repeated.inputs[0];
      read->map = read->map.at(spread.maps[0].coords);
      if (graph_[number].count() != 1 || graph_[number].op != Op::Map || number > member.product ||
          !follows_column(member, read->map))
        return false;
      step.constant = std::move(read);
      step.factor = number;
      return true;
    }
    return false;
  }

  bool follows_column(const Member& member, const IndexMap& map) const {
    return std::ranges::includes(std::array{member.axis}, used_axes(graph_[member.product], map));
  }

  /// An odd zero point is added after the rounding. An even one may be too, and so matches it.
  static void round_first(std::vector<Conversion>& steps) {
    if (steps.empty() || steps.back().op != ScalarOp::Add ||
        (steps.size() > 1 && steps.end()[-2].op == ScalarOp::Round))
      return;
    const Tensor& zero = steps.back().constant.value().source;
    if (zero.count() == 1 && std::fmod(zero.at(0).as_double(), 2) == 0)
      steps.insert(steps.end() - 1, {ScalarOp::Round, steps.back().dtype, {}});
  }

  /// The member up to where its result has been quantised and is a float again, as the operands of
  /// a quantised attention are.
  std::optional<Member> requantized(Member member) const {
    using enum ScalarOp;
    bool quantizes = false;
    while (is_private(member.end)) {
      const NodeId next = users_[member.end][0];
      const Node& user = graph_[next];
      if (is_unguarded_view(user) && user.count() == graph_[member.end].count()) {
        member.views.push_back(next);
      } else if (is_map(user, Cast) || is_map(user, Round) || is_map(user, Quantize)) {
        if (user.scalar == Quantize && is_byte(user.dtype)) round_first(member.requantization);
        member.requantization.push_back({user.scalar, user.dtype, {}});
        quantizes |= user.scalar == Quantize;
      } else if (is_map(user, Mul) || is_map(user, Add) ||
                 (is_map(user, Sub) && user.inputs[0] == member.end)) {
        std::optional<ConstantRead> constant = column_constant(member, next);
        if (!constant) break;
        member.requantization.push_back({user.scalar, user.dtype, std::move(constant)});
      } else {
        break;
      }
      member.end = next;
    }
    const DType dtype = graph_[member.end].dtype;
    return quantizes && is_float(dtype) && !is_level(dtype) ? std::optional(member) : std::nullopt;
  }

  static bool converts(const Node& node) {
    using enum ScalarOp;
    return is_map(node, Sub) || is_map(node, Mul) || (is_map(node, Cast) && is_float(node.dtype));
  }

  static std::vector<int> used_axes(const Node& product, const IndexMap& map) {
    std::vector<int> axes;
    for (int axis = 0; axis < product.rank(); ++axis) {
      if (map_uses(map, axis)) axes.push_back(axis);
    }
    return axes;
  }

  NodeId other_operand(NodeId map, NodeId operand) const {
    const std::vector<NodeId>& inputs = graph_[map].inputs;
    return inputs[0] == operand ? inputs.back() : inputs[0];
  }

  /// Whether `id` is a product, give or take Views and a bias.
  bool is_product(NodeId id) const {
    const Node& node = graph_[behind_views(graph_, id)];
    if (!is_map(node, ScalarOp::Add)) return node.op == Op::Contract;
    return std::ranges::any_of(node.inputs,
                               [&](NodeId input) { return graph_[input].op == Op::Contract; });
  }

  /// Whether the product's own kernel could do work that it could not do on a slice. Scaling does
  /// not count, nor does what a rotary embedding does to the heads: their readers take those in.
  bool has_epilogue(NodeId id, bool viewed) const {
    return std::ranges::any_of(users_[id], [&](NodeId user) {
      const Node& node = graph_[user];
      if (node.op == Op::View) return has_epilogue(user, true);
      if (node.op != Op::Map) return false;
      // So does the kernel that writes a cache.
      if (users_[user].size() == 1 && graph_[users_[user][0]].op == Op::Scatter) return false;
      if (node.scalar != ScalarOp::Mul)
        return !viewed || (node.scalar != ScalarOp::Neg && node.scalar != ScalarOp::Cast);
      const NodeId factor = other_operand(user, id);
      const std::optional<ConstantRead> constant = constant_read(graph_, factor);
      if (constant && constant->source.count() == 1) return has_epilogue(user, viewed);
      // A gate is as large as what it multiplies, and a table of angles is shared by the heads.
      return !viewed || is_product(factor) ||
             (graph_[behind_views(graph_, factor)].op == Op::Map &&
              graph_[behind_views(graph_, factor)].count() >= node.count());
    });
  }

  /// What `read_of` gives for each member, or zeros: one row for each column of the result.
  template <class ReadOf>
  Tensor stack(const std::vector<Member>& members, DType dtype, Shape shape, ReadOf read_of) const {
    Tensor stacked = Tensor::zeros(dtype, shape);
    const size_t row_bytes = stacked.byte_size() / shape[0];
    std::byte* to = stacked.mutable_data();
    for (const Member& member : members) {
      const Node& node = graph_[member.product];
      shape[0] = node.shape[member.axis];
      Coords point(node.rank());
      point[member.axis] = Index::variable(0, shape[0]);
      for (const Index& index : variables(node.reduced, 1)) point.push_back(index);
      const std::optional<ConstantRead> read = read_of(member);
      if (read) std::copy_n(read->sample(shape, point).data(), shape[0] * row_bytes, to);
      to += shape[0] * row_bytes;
    }
    return stacked;
  }

  Value widened(Builder& builder, Node product, const std::vector<Member>& members) {
    const int axis = members[0].axis, side = members[0].side;
    int64_t width = 0;
    Sources sources;
    std::vector<QuantizedMatrix> matrices;
    for (const Member& member : members) {
      const Node& node = graph_[member.product];
      width += node.shape[axis];
      sources.emplace_back(node.inputs[member.side], node.maps[member.side]);
      if (member.quantized) matrices.push_back(*member.quantized);
      if (&member != members.data() && !node.origin.empty()) product.origin += ", " + node.origin;
    }
    if (!matrices.empty()) {
      const auto [entry, is_new] = stacked_matrices_.try_emplace(sources);
      if (is_new) entry->second = stack_rows(matrices);
      return with_weights(builder, std::move(product), entry->second);
    }
    Shape weight_shape = product.reduced;
    weight_shape.insert(weight_shape.begin(), width);
    Tensor& weights = stacked_weights_[{sources, weight_shape}];
    const auto weights_of = [&](const Member& member) {
      const Node& node = graph_[member.product];
      return ConstantRead{graph_[node.inputs[member.side]].value, node.maps[member.side]};
    };
    if (!weights.bytes)
      weights = stack(members, weights_of(members[0]).source.dtype, weight_shape, weights_of);

    product.shape[axis] = width;
    product.inputs[side] = builder.constant(weights).id;
    product.maps[side] = {variables(product.reduced, product.rank()), {}};
    product.maps[side].coords.insert(product.maps[side].coords.begin(),
                                     Index::variable(axis, width));
    return builder.add(std::move(product));
  }

  void merge(Builder& builder, const Node& product, const std::vector<Member>& members) {
    Value merged = widened(builder, product, members);
    const int axis = members[0].axis;
    const int64_t width = merged.dim(axis);
    const Index column = Index::variable(axis, width);
    const auto for_columns = [&](auto read_of) {
      const Tensor values = stack(members, merged.dtype(), {width}, read_of);
      const size_t bytes = size_of(values.dtype);
      if (std::equal(values.data() + bytes, values.data() + values.byte_size(), values.data()))
        return builder.full(merged.shape(), values.at(0));
      return builder.view(builder.constant(values), merged.shape(), {{column}, {}});
    };
    const auto convert = [&](std::vector<Conversion> Member::* steps) {
      for (size_t i = 0; i < (members[0].*steps).size(); ++i) {
        const auto& [op, dtype, constant, factor] = (members[0].*steps)[i];
        if (constant) {
          Value operand = for_columns([&](const Member& m) { return (m.*steps)[i].constant; });
          if (factor >= 0) operand = operand * builder.reshape(factors_.at(factor), {});
          merged = builder.map(op, {merged, operand});
        } else {
          merged = op == ScalarOp::Cast       ? builder.cast(merged, dtype)
                   : op == ScalarOp::Quantize ? builder.quantize(merged, dtype)
                                              : builder.map(op, {merged});
        }
      }
    };
    convert(&Member::conversions);
    if (std::ranges::any_of(members, [](const Member& member) { return member.bias.has_value(); }))
      merged = merged + for_columns([](const Member& member) { return member.bias; });
    convert(&Member::requantization);
    int64_t start = 0;
    for (const Member& member : members) {
      const int64_t count = graph_[member.product].shape[axis];
      Value own = builder.slice(merged, axis, start, count);
      for (const NodeId view : member.views)
        own = builder.view(own, graph_[view].shape, graph_[view].maps[0]);
      replacements_.emplace(member.end, own);
      start += count;
    }
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_output_;
  std::unordered_map<NodeId, std::vector<Member>> groups_;  ///< By their first product.
  std::unordered_map<NodeId, Value> replacements_, factors_;
  /// Layers that share their weights still do so afterwards.
  std::map<std::pair<Sources, Shape>, Tensor> stacked_weights_;
  std::map<Sources, QuantizedMatrix> stacked_matrices_;
};

}  // namespace

Graph merge_products(Graph graph) {
  Merger merger(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    return merger.visit(builder, id, node);
  });
}

}  // namespace ingot
