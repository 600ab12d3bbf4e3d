#include "ir/graph/builder.h"
#include "ir/multiples.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kMostRows = 1 << 14;

/// Below `shortest`, a thread or a GPU's block for each row is quicker than more kernels are.
struct Splitting {
  int64_t shortest, piece;
};
constexpr Splitting kOnCpu{1024, 64}, kOnGpu{1 << 15, 4096};

/// Sums within pieces, plus the sum of the pieces before.
Value running_sum(Value x, const Splitting& splitting) {
  const auto [shortest, piece] = splitting;
  Builder& b = *x.builder;
  const int64_t length = x.dim(-1), rows = x.node().count() / length;
  if (length < shortest || rows > kMostRows) return b.scan(ScalarOp::Add, x, -1);
  const int64_t pieces = ceil_div(length, piece);
  const Scalar zero = Scalar::of(x.dtype(), 0);
  const Value padded =
      b.pad(b.reshape(x, {rows, length}), {0, 0}, {0, pieces * piece - length}, zero);
  const Value within = b.scan(ScalarOp::Add, b.reshape(padded, {rows, pieces, piece}), -1);
  const Value totals = b.reshape(b.slice(within, -1, piece - 1, 1), {rows, pieces});
  const Value before = b.pad(running_sum(totals, splitting), {0, 1}, {0, -1}, zero);
  const Value all = b.reshape(within + b.reshape(before, {rows, pieces, 1}), padded.shape());
  return b.reshape(b.slice(all, -1, 0, length), x.shape());
}

}  // namespace

Graph split_scans(Graph graph, bool for_gpu) {
  return rewrite(std::move(graph),
                 [=](Builder& b, NodeId, const Node& node) -> std::optional<Value> {
                   if (node.op != Op::Scan || node.scalar != ScalarOp::Add) return {};
                   const Value terms = b.cast({&b, node.inputs[0]}, compute_type(node.dtype));
                   return b.cast(running_sum(terms, for_gpu ? kOnGpu : kOnCpu), node.dtype);
                 });
}

}  // namespace ingot
