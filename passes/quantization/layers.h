// The products that --quantize can work on: an activation times weights.
#pragma once

#include <string>
#include <vector>

#include "ir/graph/builder.h"

namespace ingot {

struct Layer {
  /// The ONNX node's on one line, and a number if it has several products. The same at every size.
  std::string name;
  NodeId node = -1;
  int weights = 1;  ///< Which operand they are.
};

/// In the graph's order. Leaves out those too narrow to gain, such as depthwise convolutions.
std::vector<Layer> find_layers(const Graph& graph);

/// Whether each column of the result is the rows of operand 0 times a row of operand 1.
bool is_matrix_product(const Node& product, int weights);

/// An operand of a matrix product over the result's axes that it varies along, and then the sum.
/// Changes `product` to read it that way.
Value dense_operand(Builder& builder, Node& product, int side);

/// The result's shape, with 1 for each axis along which the weights do not vary.
Shape column_shape(const Node& product, int weights);

}  // namespace ingot
