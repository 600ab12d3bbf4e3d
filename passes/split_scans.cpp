#include "ir/builder.h"
#include "passes/graph_passes.h"

namespace ingot {
namespace {

// One thread walks a row. Below this length that is quicker than more kernels are.
constexpr int64_t kShortestRow = 1024, kMostRows = 1 << 14, kPiece = 64;

/// Sums within pieces, plus the sum of the pieces before.
Value running_sum(Value x) {
  Builder& b = *x.builder;
  const int64_t length = x.dim(-1), rows = x.node().count() / length;
  if (length < kShortestRow || rows > kMostRows) return b.scan(ScalarOp::Add, x, -1);
  const int64_t pieces = (length + kPiece - 1) / kPiece;
  const Scalar zero = Scalar::of(x.dtype(), 0);
  const Value padded =
      b.pad(b.reshape(x, {rows, length}), {0, 0}, {0, pieces * kPiece - length}, zero);
  const Value within = b.scan(ScalarOp::Add, b.reshape(padded, {rows, pieces, kPiece}), -1);
  const Value totals = b.reshape(b.slice(within, -1, kPiece - 1, 1), {rows, pieces});
  const Value before = b.pad(running_sum(totals), {0, 1}, {0, -1}, zero);
  const Value all = b.reshape(within + b.reshape(before, {rows, pieces, 1}), padded.shape());
  return b.reshape(b.slice(all, -1, 0, length), x.shape());
}

}  // namespace

Graph split_scans(const Graph& graph) {
  return rewrite(graph, [](Builder& b, NodeId, const Node& node) -> std::optional<Value> {
    if (node.op != Op::Scan || node.scalar != ScalarOp::Add) return {};
    return b.cast(running_sum(b.cast({&b, node.inputs[0]}, compute_type(node.dtype))), node.dtype);
  });
}

}  // namespace ingot
