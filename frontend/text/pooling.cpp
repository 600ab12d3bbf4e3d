#include "frontend/text/pooling.h"

#include <algorithm>

#include "frontend/onnx/load.h"
#include "ir/error.h"

namespace ingot::frontend {
namespace {

/// How to get `pooled` from `states`, and from `kept`, which is 1 for each token that is no
/// padding.
std::string pooling_nodes(const std::string& pooling) {
  if (pooling == "cls") {
    return R"(first = Constant <value_int = 0> ()
              pooled = Gather <axis = 1> (states, first))";
  }
  const std::string weights = pooling == "mean" ? R"(
      tokens = Cast <to = 1> (count)
      ones = Cast <to = 1> (kept)
      weights = Div (ones, tokens))"
                                                : R"(
      along = Constant <value_int = 1> ()
      so_far = CumSum (kept, along)
      counted = Mul (so_far, kept)
      is_last = Equal (counted, count)
      weights = Cast <to = 1> (is_last))";
  return R"(sequence = Constant <value_ints = [1]> ()
            width = Constant <value_ints = [2]> ()
            kept = Cast <to = 6> (mask)
            count = ReduceSum (kept, sequence))" +
         weights + R"(
            column = Unsqueeze (weights, width)
            weighted = Mul (states, column)
            pooled = ReduceSum <keepdims = 0> (weighted, sequence))";
}

/// A function has its own opset and names, whatever the model's are.
Model pooling_function(const std::string& pooling) {
  return parse_model_text(R"(
      <ir_version: 8, opset_import: ["" : 17, "ingot" : 1]>
      call (float hidden, int64 mask) => (float[?, ?] embedding) {
        embedding = ingot.Pooling (hidden, mask)
      }
      <domain: "ingot", opset_import: ["" : 17]>
      Pooling (hidden, mask) => (embedding) {
        states = Cast <to = 1> (hidden)
      )" + pooling_nodes(pooling) +
                          "\nembedding = LpNormalization (pooled) }");
}

std::string hidden_states(const ModelGraph& graph) {
  std::vector<std::string> candidates;
  for (const ValueInfo& output : graph.outputs) {
    if (output.name == "last_hidden_state" || output.name == "token_embeddings") return output.name;
    if (output.name != "logits" && output.shape && output.shape->size() == 3) {
      candidates.push_back(output.name);
    }
  }
  if (candidates.size() == 1) return candidates[0];
  throw InputError(
      "--pooling needs the output 'last_hidden_state', or just one of batch x sequence x width "
      "that is not 'logits'; export the model for feature extraction");
}

void rename(ModelGraph& graph, const std::string& from, const std::string& to) {
  for (ModelNode& node : graph.nodes) {
    std::ranges::replace(node.inputs, from, to);
    std::ranges::replace(node.outputs, from, to);
  }
  for (ValueInfo& output : graph.outputs) {
    if (output.name == from) output.name = to;
  }
  if (auto weight = graph.initializers.extract(from)) graph.initializers[to] = weight.mapped();
}

}  // namespace

Model with_pooling(Model model, const std::string& pooling) {
  if (std::ranges::count(model.graph.inputs, "attention_mask", &ValueInfo::name) == 0) {
    throw InputError("--pooling needs the input 'attention_mask', to tell text from padding");
  }
  Model added = pooling_function(pooling);
  rename(model.graph, "embedding", "embedding before pooling");
  ModelNode call = added.graph.nodes[0];
  call.name = "pooling";
  call.inputs = {hidden_states(model.graph), "attention_mask"};
  model.graph.nodes.push_back(std::move(call));
  model.graph.outputs = added.graph.outputs;
  model.functions.merge(added.functions);
  model.opsets.merge(added.opsets);
  return model;
}

}  // namespace ingot::frontend
