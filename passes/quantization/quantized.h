// Recognises dequantisation. The importer writes it as a formula, (levels - zero) * scale, which
// any kernel can compute; the quick kernels need its parts.
#pragma once

#include <functional>
#include <optional>
#include <tuple>
#include <vector>

#include "ir/graph/builder.h"

namespace ingot {

/// Smaller quantised constants become floats: a kernel to unpack them would cost more than they do.
constexpr int64_t kFewestPackedElements = 4096;

/// A node as a product reads it: `map` is over the product's variables.
struct NodeRead {
  NodeId node = -1;
  IndexMap map;
};

/// Only `levels` has guards.
struct Dequantized {
  NodeRead levels;
  std::optional<NodeRead> zero, scale;
};

using NodeLookup = std::function<const Node&(NodeId)>;

/// Operand `side` of a Contract, if it is cast from integers or from float8.
std::optional<Dequantized> match_dequantized(const NodeLookup& nodes, const Node& product,
                                             int side);

/// Whether the node is a step of that formula, on 8-bit levels.
bool is_dequantization(const Graph& graph, NodeId id);

/// A Contract of two 8-bit operands, with 32-bit sums.
inline bool is_byte_product(const Graph& graph, const Node& product) {
  return product.op == Op::Contract && size_of(product.dtype) == 4 &&
         is_level(graph[product.inputs[0]].dtype) && is_level(graph[product.inputs[1]].dtype);
}

/// Whether the node applies the scales to such a product's sums.
bool scales_byte_product(const Graph& graph, NodeId id);

/// For each node, whether it is a cheap step that leads only to a Quantize, or makes its scale.
std::vector<bool> find_quantizing(const Graph& graph);

/// Constant weights with a row for each column of a product's result.
struct QuantizedMatrix {
  int bits = 0;
  int64_t depth = 0;
  int64_t block = 0;  ///< Neighbours in a row that share a scale and a zero point.
  Tensor words;       ///< uint32, as pack_rows() makes them.
  Tensor scales;      ///< Rows by blocks.
  /// Likewise: uint8 if all are levels, and else float32. If unset, all are the level `zero`.
  std::optional<Tensor> zeros;
  int zero = 0;

  int64_t rows() const { return words.shape[0]; }
  /// Matrices of equal format can share a kernel.
  auto format() const {
    return std::tuple{bits, depth, block, scales.dtype, zeros ? zeros->dtype : DType::Bool, zero};
  }
};

/// Operand 1 of a matrix product, if it is dequantised from constants. It copies nothing if that
/// operand was made by with_weights().
std::optional<QuantizedMatrix> quantized_matrix(const Graph& graph, const Node& product);

/// The output axis along which operand 1 varies, if there is just one and operand 0 does not.
std::optional<int> column_axis(const Node& product);

/// `product` with `matrix` as its operand 1, and as many columns as that has rows.
Value with_weights(Builder& builder, Node product, const QuantizedMatrix& matrix);

/// The rows of all the matrices, which have one format.
QuantizedMatrix stack_rows(const std::vector<QuantizedMatrix>& matrices);

}  // namespace ingot
