#include "passes/quantization/quantized.h"

#include <algorithm>
#include <cmath>

#include "ir/graph/bit_packing.h"
#include "ir/graph/elements.h"
#include "ir/index/affine.h"
#include "ir/index/length.h"
#include "ir/interpreter/interpreter.h"
#include "ir/multiples.h"
#include "passes/analysis/patterns.h"

namespace ingot {
namespace {

class Matcher {
 public:
  explicit Matcher(const NodeLookup& nodes) : nodes_(nodes) {}

  std::optional<Dequantized> match(NodeRead read) const {
    read = through_views(std::move(read));
    if (is_map(node(read), ScalarOp::Cast) && is_float(node(read).dtype) &&
        is_float(node(operand(read, 0)).dtype)) {
      read = operand(read, 0);
    }
    if (!is_map(node(read), ScalarOp::Mul)) return centred(read);
    for (const int side : {0, 1}) {
      if (std::optional<Dequantized> found = centred(operand(read, side))) {
        found->scale = parameter(operand(read, 1 - side));
        return found;
      }
    }
    return std::nullopt;
  }

  NodeRead operand(const NodeRead& map, int i) const {
    return through_views({node(map).inputs[i], map.map});
  }

 private:
  const Node& node(const NodeRead& read) const { return nodes_(read.node); }

  NodeRead through_views(NodeRead read) const {
    while (is_unguarded_view(node(read))) {
      std::optional<Coords> coords =
          substitute_if_short(node(read).maps[0].coords, read.map.coords);
      if (!coords) break;
      read.map.coords = std::move(*coords);
      read.node = node(read).inputs[0];
    }
    return read;
  }

  std::optional<Dequantized> centred(NodeRead read) const {
    Dequantized found;
    if (is_map(node(read), ScalarOp::Sub)) {
      found.zero = parameter(operand(read, 1));
      read = operand(read, 0);
    }
    const DType type = node(read).dtype;
    if (!is_map(node(read), ScalarOp::Cast) || !(is_float(type) || type == DType::I32)) return {};
    found.levels = operand(read, 0);
    return is_float(node(found.levels).dtype) ? std::nullopt : std::optional(found);
  }

  /// Behind the casts that change no value.
  NodeRead parameter(NodeRead read) const {
    while (is_map(node(read), ScalarOp::Cast)) {
      const DType from = node(operand(read, 0)).dtype, to = node(read).dtype;
      const bool widens_byte = size_of(from) == 1 && (is_float(to) || to == DType::I32);
      if (!widens_byte && !(is_half(from) && to == DType::F32)) break;
      read = operand(read, 0);
    }
    read.map.guards.clear();
    return read;
  }

  const NodeLookup& nodes_;
};

/// Reads a product's weights as a matrix: variable 0 is the row, and variable 1 is k.
class MatrixReader {
 public:
  MatrixReader(const Graph& graph, const Node& product, int axis)
      : graph_(graph),
        rows_(product.shape[axis]),
        depth_(product.reduced[0]),
        point_(product.rank()) {
    point_[axis] = row();
    point_.push_back(k());
  }

  std::optional<QuantizedMatrix> read(const Dequantized& parts) {
    if (!parts.scale || !parts.levels.map.guards.empty() || !is_constant(*parts.scale) ||
        !is_float(graph_[parts.scale->node].dtype) || (parts.zero && !is_constant(*parts.zero))) {
      return {};
    }
    QuantizedMatrix matrix{.depth = depth_, .block = block_of(*parts.scale)};
    if (parts.zero) matrix.block = std::min(matrix.block, block_of(*parts.zero));
    if (!is_blockwise(*parts.scale, matrix.block) ||
        (parts.zero && !is_blockwise(*parts.zero, matrix.block))) {
      return {};
    }
    if (!read_packed(parts.levels, matrix) && !read_plain(parts.levels, matrix)) return {};
    matrix.scales = sample(*parts.scale, matrix.block);
    if (parts.zero) set_zeros(sample(*parts.zero, matrix.block), matrix);
    return matrix;
  }

 private:
  Index row() const { return Index::variable(0, rows_); }
  Index k() const { return Index::variable(1, depth_); }
  bool is_constant(const NodeRead& read) const { return graph_[read.node].op == Op::Constant; }
  Index position(const NodeRead& read) const {
    return flatten(substitute(read.map.coords, point_), graph_[read.node].shape);
  }

  int64_t block_of(const NodeRead& read) const {
    const Index at = position(read);
    const int64_t first = at.evaluate(std::array<int64_t, 2>{});
    int64_t block = at.uses(1) ? 1 : depth_;
    while (block < depth_ && at.evaluate(std::array<int64_t, 2>{0, block}) == first) ++block;
    return block;
  }

  bool is_blockwise(const NodeRead& read, int64_t block) const {
    const Index within =
        Index::variable(1, ceil_div(depth_, block)) * block + Index::variable(2, block);
    return !position(read).substitute(Coords{row(), within}).uses(2);
  }

  /// The first element of each block.
  Tensor sample(const NodeRead& read, int64_t block) const {
    const Shape shape{rows_, ceil_div(depth_, block)};
    const Coords at = variables(shape);
    const Index from = position(read).substitute(Coords{at[0], at[1] * block});
    const Tensor& source = graph_[read.node].value;
    if (from == flatten(at, shape)) return {source.dtype, shape, source.bytes};
    return apply_view({source.dtype, {source.count()}, source.bytes}, shape, {{from}, {}},
                      Scalar::of(source.dtype, 0));
  }

  /// What unpack_rows() makes of constant words.
  bool read_packed(const NodeRead& levels, QuantizedMatrix& matrix) const {
    const NodeLookup nodes = [this](NodeId id) -> const Node& { return graph_[id]; };
    const Matcher matcher(nodes);
    if (!is_map(graph_[levels.node], ScalarOp::And) || graph_[levels.node].dtype != DType::U32)
      return false;
    const NodeRead shifted = matcher.operand(levels, 0), mask = matcher.operand(levels, 1);
    if (!is_map(graph_[shifted.node], ScalarOp::ShiftRight) || !is_constant(mask) ||
        graph_[mask.node].count() != 1) {
      return false;
    }
    const int64_t highest = graph_[mask.node].value.at(0).integer;
    const int bits = highest == 3 ? 2 : highest == 15 ? 4 : 8, per_word = 32 / bits;
    const NodeRead words = matcher.operand(shifted, 0), shifts = matcher.operand(shifted, 1);
    const Node& iota = graph_[shifts.node];
    if (highest != (1 << bits) - 1 || !is_constant(words) || iota.op != Op::Iota ||
        iota.maps[0].coords[0].substitute(substitute(shifts.map.coords, point_)) !=
            k() % per_word * bits ||
        !is_blockwise(words, per_word)) {
      return false;
    }
    matrix.bits = bits;
    matrix.words = sample(words, per_word);
    return true;
  }

  bool read_plain(const NodeRead& levels, QuantizedMatrix& matrix) const {
    const DType dtype = graph_[levels.node].dtype;
    if (!is_constant(levels) || size_of(dtype) != 1 || dtype == DType::Bool || is_minifloat(dtype))
      return false;
    matrix.bits = bits_of(dtype);
    matrix.zero = packing_offset(dtype);
    matrix.words = pack_rows(sample(levels, 1));
    return true;
  }

  /// matrix.zero is what packing added to the levels.
  static void set_zeros(Tensor zeros, QuantizedMatrix& matrix) {
    const int highest = (1 << matrix.bits) - 1;
    if (zeros.dtype != DType::U8 || matrix.zero != 0) {
      std::vector<double> values = zeros.doubles();
      for (double& value : values) value += matrix.zero;
      const bool are_levels = std::ranges::all_of(
          values, [&](double z) { return z >= 0 && z <= highest && z == std::floor(z); });
      zeros = Tensor::of_doubles(are_levels ? DType::U8 : DType::F32, zeros.shape, values);
    }
    matrix.zero = 0;
    if (zeros.dtype == DType::U8) {
      const auto [least, most] = std::ranges::minmax(std::span(zeros.data(), zeros.byte_size()));
      if (std::to_integer<int>(most) > highest) {
        zeros = cast_tensor(zeros, DType::F32);
      } else if (least == most) {
        matrix.zero = std::to_integer<int>(most);
        return;
      }
    }
    matrix.zeros = std::move(zeros);
  }

  const Graph& graph_;
  int64_t rows_, depth_;
  Coords point_;
};

template <class Part>
Tensor stacked(const std::vector<QuantizedMatrix>& matrices, Part part) {
  Shape shape{0, part(matrices[0]).shape[1]};
  for (const QuantizedMatrix& matrix : matrices) shape[0] += matrix.rows();
  Tensor all = Tensor::zeros(part(matrices[0]).dtype, shape);
  std::byte* to = all.mutable_data();
  for (const QuantizedMatrix& matrix : matrices) {
    to = std::copy_n(part(matrix).data(), part(matrix).byte_size(), to);
  }
  return all;
}

}  // namespace

std::optional<Dequantized> match_dequantized(const NodeLookup& nodes, const Node& product,
                                             int side) {
  return Matcher(nodes).match({product.inputs[side], product.maps[side]});
}

bool is_dequantization(const Graph& graph, NodeId id) {
  if (is_map(graph[id], ScalarOp::Cast) && is_float(graph[graph[id].inputs[0]].dtype))
    id = graph[id].inputs[0];
  for (const ScalarOp op : {ScalarOp::Mul, ScalarOp::Sub}) {
    const Node& node = graph[id];
    if (is_map(node, op) && graph[behind_views(graph, node.inputs[1])].count() < node.count()) {
      id = node.inputs[0];
    }
  }
  const Node& node = graph[id];
  return is_map(node, ScalarOp::Cast) && size_of(node.dtype) > 1 &&
         is_level(graph[node.inputs[0]].dtype);
}

bool scales_byte_product(const Graph& graph, NodeId id) {
  return is_map(graph[id], ScalarOp::Mul) && graph[id].dtype == DType::F32 &&
         std::ranges::any_of(graph[id].inputs, [&](NodeId sums) {
           if (is_map(graph[sums], ScalarOp::Cast)) sums = graph[sums].inputs[0];
           while (graph[sums].op == Op::Map && graph[sums].dtype == DType::I32)
             sums = graph[sums].inputs[0];
           return is_byte_product(graph, graph[sums]);
         });
}

std::vector<bool> find_quantizing(const Graph& graph) {
  using enum ScalarOp;
  const std::vector<std::vector<NodeId>> users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  std::vector<bool> quantizing(graph.nodes.size()), is_scale(graph.nodes.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op != Op::Map) continue;
    const ScalarOp op = node.scalar;
    const bool cheap = op == Round || op == Min || op == Max || (op >= Add && op <= Div);
    quantizing[id] = op == Quantize || is_scale[id] ||
                     (cheap && !is_output[id] && users[id].size() == 1 && quantizing[users[id][0]]);
    if (!quantizing[id]) continue;
    for (const NodeId input : node.inputs) {
      const NodeId source = behind_views(graph, input);
      if (graph[source].count() == 1) is_scale[source] = true;
    }
  }
  return quantizing;
}

std::optional<int> column_axis(const Node& product) {
  std::optional<int> found;
  for (int axis = 0; axis < product.rank(); ++axis) {
    if (!map_uses(product.maps[1], axis)) continue;
    if (found || map_uses(product.maps[0], axis)) return std::nullopt;
    found = axis;
  }
  return found;
}

std::optional<QuantizedMatrix> quantized_matrix(const Graph& graph, const Node& product) {
  if (product.op != Op::Contract || product.reduced.size() != 1 ||
      compute_type(product.dtype) != DType::F32) {
    return {};
  }
  const std::optional<Dequantized> parts =
      match_dequantized([&](NodeId id) -> const Node& { return graph[id]; }, product, 1);
  const std::optional<int> axis = parts ? column_axis(product) : std::nullopt;
  return axis ? MatrixReader(graph, product, *axis).read(*parts) : std::nullopt;
}

Value with_weights(Builder& builder, Node product, const QuantizedMatrix& matrix) {
  const Shape shape{matrix.rows(), matrix.depth};
  const Coords at = variables(shape);
  const auto spread = [&](const Tensor& blocks) {
    return builder.view(builder.cast(builder.constant(blocks), DType::F32), shape,
                        {{at[0], at[1] / matrix.block}, {}});
  };
  const Value levels = builder.cast(
      unpack_rows(builder.constant(matrix.words), matrix.bits, matrix.depth), DType::F32);
  const Value centred = matrix.zeros ? levels - spread(*matrix.zeros) : levels - matrix.zero;
  const int axis = column_axis(product).value();
  product.shape[axis] = matrix.rows();
  product.inputs[1] = builder.cast(centred * spread(matrix.scales), product.dtype).id;
  product.maps[1] = {
      {Index::variable(axis, matrix.rows()), Index::variable(product.rank(), matrix.depth)}, {}};
  return builder.add(std::move(product));
}

QuantizedMatrix stack_rows(const std::vector<QuantizedMatrix>& matrices) {
  QuantizedMatrix all = matrices[0];
  all.words = stacked(matrices, [](const QuantizedMatrix& matrix) { return matrix.words; });
  all.scales = stacked(matrices, [](const QuantizedMatrix& matrix) { return matrix.scales; });
  if (all.zeros) {
    all.zeros = stacked(matrices, [](const QuantizedMatrix& matrix) { return *matrix.zeros; });
  }
  return all;
}

}  // namespace ingot
