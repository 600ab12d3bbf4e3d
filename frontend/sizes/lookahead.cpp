#include "frontend/sizes/lookahead.h"

#include <algorithm>
#include <set>

namespace ingot::frontend {
namespace {

using Names = std::set<std::string_view>;

Integers listed(const ModelNode& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? Integers{} : found->second->integers;
}

bool reads_beyond_the_end(const ModelNode& node) {
  static const Names kWindows{"AveragePool", "Conv", "FusedConv", "LpPool"};
  if (node.op_type == "ConvTranspose")
    return listed(node, "kernel_shape") != listed(node, "strides");
  if (!kWindows.contains(node.op_type)) return false;
  const auto mode = node.attributes.find("auto_pad");
  const Integers pads = listed(node, "pads");
  return std::ranges::any_of(part(pads, pads.size() / 2),
                             [](int64_t amount) { return amount > 0; }) ||
         (mode != node.attributes.end() &&
          std::ranges::any_of(mode->second->strings,
                              [](const std::string& x) { return x.starts_with("SAME"); }));
}

}  // namespace

Lookahead::Lookahead(const ModelGraph& graph, const std::vector<const ModelNode*>& nodes)
    : graph_(graph) {
  for (const ModelNode* node : nodes) {
    for (const std::string& name : node->outputs) makers_[name] = node;
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) visit(**node);
}

void Lookahead::wish(const ModelNode& node, size_t input, Wish wish) {
  if (input >= node.inputs.size()) return;
  Wish& known = wishes_[node.inputs[input]];
  known = std::max(known, wish);
}

bool Lookahead::is_weight(const ModelNode& node, size_t input) const {
  if (input >= node.inputs.size()) return false;
  const auto maker = makers_.find(node.inputs[input]);
  if (maker == makers_.end()) return graph_.initializers.contains(node.inputs[input]);
  return maker->second->op_type == "Constant" ||
         (maker->second->inputs.size() == 1 &&
          graph_.initializers.contains(maker->second->inputs[0]));
}

bool Lookahead::is_softmax(const std::string& name, int depth) const {
  static const Names kPassing{"Cast", "Dropout", "Identity", "Reshape", "Where"};
  const auto maker = makers_.find(name);
  if (maker == makers_.end() || depth == 0) return false;
  const ModelNode& node = *maker->second;
  return node.op_type == "Softmax" || (kPassing.contains(node.op_type) &&
                                       std::ranges::any_of(node.inputs, [&](const std::string& x) {
                                         return is_softmax(x, depth - 1);
                                       }));
}

void Lookahead::visit(const ModelNode& node) {
  constexpr int kLongestChain = 4;
  static const Names kKeepPlaces{"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Slice",
                                 "Split"};
  static const Names kMove{"Expand", "Gather", "Reshape", "Squeeze", "Transpose", "Unsqueeze"};
  const std::string& type = node.op_type;
  Wish wanted = Wish::None;
  for (const std::string& name : node.outputs) wanted = std::max(wanted, wishes_[name]);

  if (reads_beyond_the_end(node)) wish(node, 0, Wish::ZeroBorders);
  // Attention weighs the values in the padding with zero, so they need only be finite. Zeros before
  // the layer that makes them see to that, and leave it one product with the queries and keys.
  if (type == "MatMul" && !node.inputs.empty() && is_softmax(node.inputs[0], kLongestChain))
    wish(node, 1, Wish::Finite);
  if (type == "Attention" && node.domain != kDefaultDomain) {
    wish(node, 0, Wish::Zeros);
  } else if (type == "Attention" || type == "MultiHeadAttention") {
    wish(node, 2, Wish::Finite);
  }

  if (kKeepPlaces.contains(type) || (kMove.contains(type) && wanted != Wish::ZeroBorders))
    wish(node, 0, wanted);
  if (wanted == Wish::ZeroBorders && type == "Concat") {
    for (size_t i = 0; i < node.inputs.size(); ++i) wish(node, i, wanted);
  } else if (wanted == Wish::ZeroBorders && (type == "Resize" || type == "Upsample")) {
    const auto mode = node.attributes.find("mode");
    if (mode == node.attributes.end() || std::ranges::count(mode->second->strings, "nearest") > 0)
      wish(node, 0, wanted);
  } else if (wanted == Wish::Finite && type == "Add") {
    if (is_weight(node, 0) || is_weight(node, 1)) wish(node, is_weight(node, 0) ? 1 : 0, wanted);
  } else if (wanted == Wish::Finite && (type == "MatMul" || type == "Gemm") && is_weight(node, 1)) {
    wish(node, 0, Wish::Zeros);
  }
}

Operand Lookahead::prepared(const std::string& name, Operand value) const {
  const auto found = wishes_.find(name);
  if (value.sizes.empty() || found == wishes_.end() || found->second < Wish::ZeroBorders ||
      !is_float(value.value.dtype()) || is_narrow(value.value.dtype())) {
    return value;
  }
  const Sized x = Sized::in_place(value);
  const Integers axes = range(found->second == Wish::Zeros ? 0 : 2, x.value.rank());
  value.value = x.filled(Scalar::of(x.value.dtype(), 0), axes);
  return value;
}

}  // namespace ingot::frontend
