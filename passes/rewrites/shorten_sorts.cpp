#include <algorithm>
#include <cmath>

#include "ir/graph/builder.h"
#include "ir/multiples.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kShortestPiece = 512;

/// x[row, indices[row, i]].
Value along_rows(Value x, Value indices) {
  const Shape& shape = indices.shape();
  return x.builder->gather(x, shape, {variables(shape)[0], 0}, {1}, {indices});
}

/// The first `wanted` sorted positions in each row of a matrix: the best of each piece's best.
/// Candidates keep their order, and the padding sorts last, so ties still go to the earlier
/// element.
Value first_positions(ScalarOp order, Value x, int64_t wanted) {
  Builder& b = *x.builder;
  const int64_t rows = x.dim(0), length = x.dim(1), piece = std::max(kShortestPiece, 4 * wanted);
  if (length < 4 * piece) return b.slice(b.sort_positions(order, x, 1), 1, 0, wanted);
  const int64_t pieces = ceil_div(length, piece);
  const Scalar last = order == ScalarOp::Max ? Scalar::lowest(x.dtype())
                      : is_float(x.dtype())  ? Scalar::of(x.dtype(), NAN)
                                             : Scalar::highest(x.dtype());
  const Value padded = b.pad(x, {0, 0}, {0, pieces * piece - length}, last);
  const Value within =
      b.slice(b.sort_positions(order, b.reshape(padded, {rows, pieces, piece}), 2), 2, 0, wanted);
  const Value starts = b.iota(DType::I64, within.shape(), variables(within.shape())[1] * piece);
  const Value candidates = b.reshape(within + starts, {rows, pieces * wanted});
  return along_rows(candidates, first_positions(order, along_rows(padded, candidates), wanted));
}

}  // namespace

Graph shorten_sorts(Graph graph) {
  const auto users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  return rewrite(
      std::move(graph), [&](Builder& b, NodeId id, const Node& node) -> std::optional<Value> {
        if (node.op != Op::Sort || is_output[id]) return {};
        const int64_t length = node.shape.back();
        int64_t wanted = 1;
        for (const NodeId user : users[id]) {
          if (graph[user].op != Op::View) return {};
          wanted = std::max(wanted, graph[user].maps[0].coords.back().max() + 1);
        }
        if (length < 4 * std::max(kShortestPiece, 4 * wanted)) return {};
        const Value rows = b.reshape({&b, node.inputs[0]}, {node.count() / length, length});
        const Value first = first_positions(node.scalar, rows, wanted);
        return b.reshape(b.pad(first, {0, 0}, {0, length - wanted}, Scalar::of(DType::I64, 0)),
                         node.shape);
      });
}

}  // namespace ingot
