#include <algorithm>
#include <cstring>

#include "ir/error.h"
#include "ir/graph/text.h"
#include "ir/interpreter/interpreter.h"
#include "passes/analysis/patterns.h"
#include "passes/quantization/quantized.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// How many operand elements or multiplications the folder spends on each that it may store.
constexpr double kWorkPerElement = 16, kProductsPerElement = 1024;
/// In a smaller constant, repeats along an axis cost less than the View that would replace them.
constexpr int64_t kFewestCollapsed = 1024;

bool repeats_along(const Tensor& tensor, int axis) {
  const size_t slice = row_major_strides(tensor.shape)[axis] * size_of(tensor.dtype);
  const size_t block = slice * tensor.shape[axis];
  const std::byte* end = tensor.data() + tensor.byte_size();
  for (const std::byte* start = tensor.data(); start != end; start += block) {
    if (std::memcmp(start, start + slice, block - slice) != 0) return false;
  }
  return true;
}

Value compact_constant(Builder& builder, const Tensor& tensor) {
  if (tensor.count() == 0) return builder.constant(tensor);
  Shape distinct = tensor.shape;
  for (int axis = 0; axis < std::ssize(distinct); ++axis) {
    if (distinct[axis] > 1 && repeats_along(tensor, axis)) distinct[axis] = 1;
  }
  if (element_count(distinct) == 1) return builder.full(tensor.shape, tensor.at(0));
  if (distinct == tensor.shape || tensor.count() < kFewestCollapsed)
    return builder.constant(tensor);
  return builder.broadcast(
      builder.constant(apply_view(tensor, distinct, {variables(distinct), {}}, {})), tensor.shape);
}

/// For each node, whether it is part of the formula for a constant that a product or a Gather
/// applies to run-time values.
std::vector<bool> find_weights(const Graph& graph) {
  std::vector<bool> varies(graph.nodes.size()), is_weight(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    varies[id] = graph[id].op == Op::Input ||
                 std::ranges::any_of(graph[id].inputs, [&](NodeId input) { return varies[input]; });
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool applies = varies[id] && (node.op == Op::Contract || node.op == Op::Gather);
    const bool relays =
        is_weight[id] && (node.op == Op::Map || node.op == Op::View || node.op == Op::Gather);
    if (!applies && !relays) continue;
    for (const NodeId input : node.inputs) is_weight[input] = !varies[input];
    if (applies && node.op == Op::Gather) {
      for (const NodeId index : std::span(node.inputs).subspan(1)) is_weight[index] = false;
    }
  }
  return is_weight;
}

class Folder {
 public:
  explicit Folder(const Graph& graph)
      : graph_(graph),
        users_(graph.users()),
        nodes_(graph.nodes.size()),
        dense_(product_operands(graph)),
        is_weight_(find_weights(graph)) {
    for (NodeId id = 0; id < graph.size(); ++id) decide(id);
    for (const GraphOutput& output : graph.outputs) nodes_[output.node].kept = true;
    for (NodeId id = graph.size(); id-- > 0;) {
      const State& user = nodes_[id];
      const bool is_view = graph[id].op == Op::View;
      for (const NodeId input : graph[id].inputs) {
        nodes_[input].kept |= is_view ? user.kept : !user.computed;
        nodes_[input].last_reader = std::max(nodes_[input].last_reader, is_view ? user.last_reader
                                                                        : user.computed ? id
                                                                                        : -1);
      }
    }
  }

  std::optional<Value> visit(Builder& builder, NodeId id) {
    State& state = nodes_[id];
    if (!state.computed) return std::nullopt;
    const Tensor value = compute(id);
    if (state.last_reader > id) state.value = value;
    for (const NodeId input : graph_[id].inputs) {
      State& source = nodes_[behind_views(graph_, input)];
      if (source.last_reader == id) source.value = {};
    }
    // The builder holds on to all that it is given, so it never sees an intermediate result.
    if (!state.kept) return std::nullopt;
    if (dense_[id]) return builder.constant(value);
    const Value folded = compact_constant(builder, value);
    // Each rung would have a table of its own, for arithmetic that costs less than reading one.
    // A mask with two axes is still folded, so that a band can be found in it.
    const bool stays =
        state.counts && !graph_.varying.dimensions.empty() && folded.node().op == Op::Constant &&
        value.count() >= kFewestCollapsed &&
        (value.dtype != DType::Bool || std::ranges::max(value.shape) == value.count());
    return stays ? std::nullopt : std::optional(folded);
  }

 private:
  struct State {
    bool known = false;     ///< The folder can have its value.
    bool computed = false;  ///< It becomes a Constant. Views and Iotas never do.
    bool kept = false;      ///< The new graph reads it.
    bool counts = false;    ///< It is integer arithmetic on positions and single numbers.
    int64_t stored = 0;     ///< How many elements of constants lie behind it.
    NodeId last_reader = -1;
    Tensor value;
  };

  void decide(NodeId id) {
    const Node& node = graph_[id];
    State& state = nodes_[id];
    if (node.op == Op::Input || node.op == Op::Loop) return;  // A loop may never end.
    int64_t largest = node.count();
    for (const NodeId input : node.inputs) {
      if (!nodes_[input].known) return;
      state.stored += nodes_[input].stored;
      largest = std::max(largest, graph_[input].count());
    }
    const bool is_formula = node.op == Op::Map || node.op == Op::View || node.op == Op::Iota;
    state.counts =
        !is_float(node.dtype) && (is_formula || node.count() == 1) &&
        std::ranges::all_of(node.inputs, [&](NodeId input) { return nodes_[input].counts; });
    if (node.op == Op::View || node.op == Op::Iota) {
      state.known = true;
      return;
    }
    if (is_weight_[id] && (unpacks(node) || widens_scales(id))) return;
    const auto allowed = static_cast<double>(std::max(kFreeElements, state.stored));
    const auto count = static_cast<double>(node.count());
    state.known = state.computed =
        node.op == Op::Constant ||
        (count <= allowed && static_cast<double>(largest) <= allowed * kWorkPerElement &&
         count * static_cast<double>(element_count(node.reduced)) <= allowed * kProductsPerElement);
    state.stored = node.count();
  }

  /// Whether the node spreads many small integers over more bytes than they are stored in.
  bool unpacks(const Node& node) const {
    if (node.op != Op::Map || node.count() < kFewestPackedElements) return false;
    const int64_t stored = nodes_[node.inputs[0]].stored;
    if (node.scalar == ScalarOp::ShiftRight) return node.count() > stored;
    const DType from = graph_[node.inputs[0]].dtype;
    return node.scalar == ScalarOp::Cast && stored >= kFewestPackedElements &&
           from != DType::Bool && size_of(from) == 1 && size_of(node.dtype) > 1;
  }

  /// Whether the node widens a constant that has one value for each block of a weight.
  bool widens_scales(NodeId id) const {
    const Node& node = graph_[id];
    return is_map(node, ScalarOp::Cast) && is_half(graph_[node.inputs[0]].dtype) &&
           std::ranges::all_of(users_[id], [&](NodeId user) {
             const Node& view = graph_[user];
             return view.op == Op::View &&
                    view.count() >= std::max(kFewestPackedElements, 4 * node.count()) &&
                    !std::ranges::all_of(view.maps[0].coords, &Index::is_affine);
           });
  }

  Tensor compute(NodeId id) const {
    const Node& node = graph_[id];
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId input : node.inputs)
      operands.push_back(nodes_[input].computed ? nodes_[input].value : compute(input));
    try {
      return evaluate_node(node, operands);
    } catch (const InputError& error) {
      throw InputError(describe_origin(node) + ": " + error.what());
    }
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<State> nodes_;
  std::vector<bool> dense_, is_weight_;
};

}  // namespace

Graph fold_constants(Graph graph) {
  Folder folder(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node&) {
    return folder.visit(builder, id);
  });
}

}  // namespace ingot
