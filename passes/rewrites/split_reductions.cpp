#include <algorithm>
#include <cmath>

#include "ir/graph/builder.h"
#include "ir/graph/canonical.h"
#include "ir/multiples.h"
#include "passes/fusion/attention.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

// One block folds a row. Below these sizes a second kernel costs more than the idle blocks do.
constexpr int64_t kShortestRow = 1 << 14, kFewestElements = 1 << 19, kMostRows = 1 << 10;
constexpr int64_t kAlwaysSplit = 1 << 16;

/// A divisor of `length` near `wanted` if there is one, and else `wanted`, which will need padding.
int64_t piece_count(int64_t length, int64_t wanted) {
  for (int64_t count = wanted; count > wanted / 2 && count > 1; --count) {
    if (length % count == 0) return count;
  }
  return wanted;
}

Value in_two_rounds(Builder& b, const Node& node) {
  const auto longest =
      static_cast<int>(std::ranges::max_element(node.reduced) - node.reduced.begin());
  const int axis = node.rank() + longest;
  const int64_t length = node.reduced[longest];
  const auto root = static_cast<int64_t>(std::sqrt(element_count(node.reduced)));
  const int64_t pieces =
      piece_count(length, std::min({length, root / 2, 4 * kMostRows / node.count()}));
  const int64_t piece = ceil_div(length, pieces);

  Value x = b.cast({&b, node.inputs[0]}, compute_type(node.dtype));
  Shape before(x.rank()), after(x.rank()), shape = x.shape();
  after[axis] = pieces * piece - length;
  x = b.pad(x, before, after, identity_of(node.scalar, x.dtype()));
  shape[axis] = piece;
  shape.insert(shape.begin() + axis, pieces);
  std::vector<int64_t> inner;
  for (int other = node.rank(); other < std::ssize(shape); ++other) {
    if (other != axis) inner.push_back(other);
  }
  const Value partial = b.reduce(node.scalar, b.reshape(x, shape), inner, false);
  return b.cast(b.reduce(node.scalar, partial, {-1}, false), node.dtype);
}

}  // namespace

Graph split_reductions(Graph graph) {
  const auto users = graph.users();
  const std::vector<bool> is_output = graph.output_flags();
  std::vector<bool> in_attention(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto match = match_attention(graph, id, users, is_output)) {
      for (const NodeId inner : match->interior) in_attention[inner] = true;
    }
  }
  return rewrite(
      std::move(graph), [&](Builder& b, NodeId id, const Node& node) -> std::optional<Value> {
        if (node.op != Op::Reduce || in_attention[id] || node.count() > kMostRows) return {};
        const int64_t columns = element_count(node.reduced);
        const bool is_large = columns >= kShortestRow && columns * node.count() >= kFewestElements;
        if (!is_large && columns < kAlwaysSplit) return {};
        return in_two_rounds(b, node);
      });
}

}  // namespace ingot
