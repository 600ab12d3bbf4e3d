// Reductions in two rounds, of which the first suits the layout.
//
// A convolution's result lies channels last, so a GroupNorm's row is scattered over all of it, and
// there are few such rows. Pieces of single channels are many, and neighbours in memory.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/index/affine.h"
#include "ir/multiples.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

// Below these sizes, or above this many rows, a single kernel does as well.
constexpr int64_t kFewestElements = 1 << 17, kFewestOnCpu = 1 << 13, kMostRows = 1 << 10;
constexpr int64_t kSmallestPlane = 64, kSmallestNormedPlane = 1 << 10,
                  kSmallestPooledPlane = 1 << 12;
// From these sizes on, a single kernel's narrow reads cost more than a second kernel does.
constexpr int64_t kManyElements = 1 << 22, kSmallestOfManyPlanes = 1 << 9,
                  kShortestSignal = 1 << 13;

/// The divisor of `plane` that is nearest to a good length for a piece. A large plane that has none
/// near it, as a signal's often does, gets that length and a short last piece.
int64_t piece_length(int64_t plane) {
  const double wanted = std::clamp(std::sqrt(static_cast<double>(plane)) / 2, 32.0, 256.0);
  const auto distance = [&](int64_t n) {
    return std::abs(std::log(static_cast<double>(n) / wanted));
  };
  int64_t best = plane;
  for (int64_t length = 8; length <= 1024; ++length) {
    if (plane % length == 0 && distance(length) < distance(best)) best = length;
  }
  const bool is_far = plane >= kSmallestNormedPlane && distance(best) > std::log(4.0);
  return is_far ? std::lround(wanted) : best;
}

/// `x` with zeros after each plane, to fill the last of its pieces.
Value in_pieces(Value x, const Shape& pieces) {
  Builder& b = *x.builder;
  const int64_t plane = x.node().count() / pieces[0] / pieces[1];
  const Value planes = b.reshape(x, {pieces[0], pieces[1], plane});
  const Shape after{0, 0, pieces[2] * pieces[3] - plane};
  return b.reshape(b.pad(planes, Shape(3), after, Scalar::of(x.dtype(), 0)), pieces);
}

class PlaneSplitter {
 public:
  PlaneSplitter(const Graph& graph, int64_t fewest_elements)
      : graph_(graph),
        fewest_elements_(fewest_elements),
        convolved_(graph.size()),
        normed_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      convolved_[id] =
          node.op == Op::Contract
              ? node.reduced.size() > 1
              : std::ranges::any_of(node.inputs, [&](NodeId i) { return convolved_[i]; });
      if (const Node* centred = centring_of(id)) normed_[centred->inputs[0]] = true;
    }
  }

  std::optional<Value> visit(Builder& b, NodeId id, const Node& node) const {
    if (node.op != Op::Reduce || node.scalar != ScalarOp::Add || node.dtype != DType::F32)
      return {};
    const Node* centred = centring_of(id);
    const std::optional<Shape> pieces =
        pieces_of(graph_[id], (centred ? *centred : graph_[id]).inputs[0]);
    if (!pieces) return {};
    const int64_t length = pieces->back(), count = (*pieces)[2];
    const int64_t planes = (*pieces)[0] * (*pieces)[1];
    const int64_t plane = b.node(node.inputs[0]).count() / planes;
    const Shape by_row{node.count(), planes / node.count(), count};
    const auto sums = [&](Value x) { return b.reduce(ScalarOp::Add, x, {-1}, true); };
    const auto total = [&](Value x) {
      return b.reshape(b.reduce(ScalarOp::Add, x, {1, 2}, false), node.shape);
    };
    const Node& term = b.node(node.inputs[0]);
    if (!centred) return total(b.reshape(sums(in_pieces({&b, node.inputs[0]}, *pieces)), by_row));

    // Squares are taken about each piece's own mean, so one kernel reads the image for both sums.
    const Node& difference = b.node(term.inputs[0]);
    const Value x = in_pieces({&b, difference.inputs[0]}, *pieces);
    Value size = b.like(x, static_cast<double>(length));
    Value share = b.like(x, 1 / static_cast<double>(length));
    if (plane % length != 0) {
      const Index left = Index(plane) - Index::variable(0, count) * length;
      size = b.map(ScalarOp::Min, {b.iota(DType::F32, {count}, left), size});
      share = 1.0 / size;
    }
    const Value means = b.reshape(sums(x), by_row) * share;
    Value deviation = x - sums(x) * b.reshape(share, {share.node().count(), 1});
    if (plane % length != 0) {
      const Value yes = b.full({planes, plane}, Scalar::of(DType::Bool, 1));
      deviation = b.select(in_pieces(yes, *pieces), deviation, b.like(x, 0));
    }
    const Value squares = sums(deviation * deviation);
    Coords row = unflatten(Index::variable(0, node.count()), node.shape);
    row.resize(difference.rank());
    const Value centre = b.view({&b, difference.inputs[1]}, by_row, {row, {}});
    const Value shift = means - centre;
    return total(b.reshape(squares, by_row) + shift * shift * size);
  }

 private:
  /// The Sub, if node `id` sums the squares of x minus something that is the same for a whole row.
  const Node* centring_of(NodeId id) const {
    const Node& sum = graph_[id];
    if (sum.op != Op::Reduce || sum.scalar != ScalarOp::Add) return nullptr;
    const Node& square = graph_[sum.inputs[0]];
    if (!is_map(square, ScalarOp::Mul) || square.inputs[0] != square.inputs[1]) return nullptr;
    const Node& difference = graph_[square.inputs[0]];
    if (!is_map(difference, ScalarOp::Sub)) return nullptr;
    const Node& centre = graph_[difference.inputs[1]];
    if (!is_unguarded_view(centre)) return nullptr;
    for (int axis = sum.rank(); axis < centre.rank(); ++axis) {
      if (map_uses(centre.maps[0], axis)) return nullptr;
    }
    return &difference;
  }

  /// Looks through casts and reshapes. Null if a View moves the elements about.
  const Node* image_behind(NodeId id) const {
    const Node& node = graph_[id];
    if (is_map(node, ScalarOp::Cast)) return image_behind(node.inputs[0]);
    if (node.op != Op::View) return &node;
    const Node& source = graph_[node.inputs[0]];
    const bool reshapes =
        is_unguarded_view(node) && source.count() == node.count() &&
        flatten(node.maps[0].coords, source.shape) == flatten(variables(node.shape), node.shape);
    return reshapes ? image_behind(node.inputs[0]) : nullptr;
  }

  /// Images, channels, pieces of a plane and the length of each, if `sum` is worth splitting.
  std::optional<Shape> pieces_of(const Node& sum, NodeId source) const {
    const Node* image = convolved_[source] ? image_behind(source) : nullptr;
    if (image == nullptr || image->rank() < 3 || image->count() < fewest_elements_) return {};
    const int64_t plane = image->count() / image->shape[0] / image->shape[1];
    const int64_t columns = element_count(sum.reduced);
    if (columns % plane != 0) return {};
    const int64_t length = piece_length(plane);
    const int64_t least = columns > plane   ? kSmallestPlane
                          : normed_[source] ? kSmallestNormedPlane
                                            : kSmallestPooledPlane;
    // With three axes it may be tokens, whose rows are dense, but shorter than a signal.
    const bool is_large = image->count() >= kManyElements &&
                          plane >= (image->rank() > 3 ? kSmallestOfManyPlanes : kShortestSignal);
    const bool is_small = plane < least || (columns == plane && sum.count() > kMostRows);
    if (length == columns || (is_small && !is_large)) return {};
    return Shape{image->shape[0], image->shape[1], ceil_div(plane, length), length};
  }

  const Graph& graph_;
  int64_t fewest_elements_;
  std::vector<bool> convolved_;  ///< Made from a convolution with no other product in between.
  std::vector<bool> normed_;     ///< Something takes its variance.
};

/// A total over several axes, such as a quantiser's range, would be left to one block. Its first
/// round runs along the last axis, where it can share a norm's kernel.
std::optional<Value> by_lines(Builder& b, const Node& node) {
  constexpr int64_t kFewRows = 16, kShortestLine = 16, kLongRow = 1 << 14;
  if (node.op != Op::Reduce || node.reduced.size() < 2 || node.count() > kFewRows) return {};
  const int64_t columns = element_count(node.reduced), line = node.reduced.back();
  if (columns < kLongRow || line < kShortestLine || line > kLongRow || columns == line) return {};
  const Value x = b.cast({&b, node.inputs[0]}, compute_type(node.dtype));
  std::vector<int64_t> others(node.reduced.size() - 1);
  std::iota(others.begin(), others.end(), node.rank());
  const Value lines = b.reduce(node.scalar, x, {-1}, false);
  return b.cast(b.reduce(node.scalar, lines, others, false), node.dtype);
}

}  // namespace

Graph split_planes(Graph graph, bool for_gpu) {
  const PlaneSplitter splitter(graph, for_gpu ? kFewestElements : kFewestOnCpu);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    const std::optional<Value> split = splitter.visit(builder, id, node);
    return split ? split : by_lines(builder, node);
  });
}

}  // namespace ingot
