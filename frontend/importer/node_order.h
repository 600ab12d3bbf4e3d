// The order in which to import a graph's nodes, which a file need not have sorted.
#pragma once

#include "frontend/onnx/model.h"

namespace ingot::frontend {

/// The nodes that the outputs need, each after those that it reads, and otherwise in the file's
/// order. Refuses a cycle, and a value with two definitions.
std::vector<const ModelNode*> node_order(const ModelGraph& graph);

/// The node's name, or else that of its first output.
const std::string& label_of(const ModelNode& node);
/// For messages: "Conv node 'stem'".
std::string describe(const ModelNode& node);

}  // namespace ingot::frontend
