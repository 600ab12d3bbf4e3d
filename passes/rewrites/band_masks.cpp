// A mask that is a step function of `key - query` needs no memory, and lets attention skip tiles.
#include <algorithm>

#include "ir/index/affine.h"
#include "ir/interpreter/interpreter.h"
#include "passes/analysis/diagonals.h"
#include "passes/analysis/patterns.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr int64_t kSmallestSide = 4;
constexpr int64_t kLongestRange = int64_t{1} << 20;

/// A function of one index that is constant between a few steps.
class Steps {
 public:
  explicit Steps(Index index) : index_(std::move(index)) {}

  /// From `start` on it is `value`. Starts must increase, from the index's minimum.
  void append(int64_t start, const Scalar& value) {
    if (runs_.empty() || runs_.back().value != value) runs_.push_back({start, value});
  }

  /// The guarded View of a scalar that has these values, if there is one.
  std::optional<Value> as_view(Builder& builder, const Shape& shape) const {
    if (runs_.size() == 1) return builder.full(shape, runs_[0].value);
    if (runs_.size() > 3 || (runs_.size() == 3 && runs_[0].value != runs_[2].value))
      return std::nullopt;
    const size_t inside = runs_.size() == 2 && first_is_visible() ? 0 : 1;
    const int64_t end = inside + 1 < runs_.size() ? runs_[inside + 1].start : index_.max() + 1;
    return builder.view(builder.constant(Tensor::of(runs_[inside].value)), shape,
                        {{}, {{index_, runs_[inside].start, end}}}, runs_[1 - inside].value);
  }

 private:
  struct Run {
    int64_t start;
    Scalar value;
  };

  /// Either of two runs could be the band. It should be the one that attention must visit: that
  /// with the larger score, or failing a score, that with the diagonal.
  bool first_is_visible() const {
    return is_float(runs_[0].value.dtype) ? runs_[0].value.real > runs_[1].value.real
                                          : runs_[1].start > 0;
  }

  Index index_;
  std::vector<Run> runs_;
};

/// The same condition on an index that has no constant and grows along its last variable.
Guard normalized(const Guard& guard) {
  const int64_t shift = guard.index.constant();
  const Index index = guard.index - shift;
  const int64_t low = std::max(guard.low, guard.index.min()) - shift;
  const int64_t high = std::min(guard.high, guard.index.max() + 1) - shift;
  if (index.terms().back().coefficient > 0) return {index, low, high};
  return {index * -1, 1 - high, 1 - low};
}

std::optional<Value> band_of_constant(Builder& builder, const Tensor& mask) {
  const int rank = static_cast<int>(mask.shape.size());
  if (rank < 2) return std::nullopt;
  const int64_t queries = mask.shape[rank - 2], keys = mask.shape[rank - 1];
  if (std::min(queries, keys) < kSmallestSide || mask.count() != queries * keys)
    return std::nullopt;
  const std::optional<Tensor> values = diagonals_of(mask, rank - 2);
  if (!values) return std::nullopt;
  Steps steps(Index::variable(rank - 1, keys) - Index::variable(rank - 2, queries));
  for (int64_t i = 0; i < values->count(); ++i) steps.append(i + 1 - queries, values->at(i));
  return steps.as_view(builder, mask.shape);
}

/// The index that gives every element of an integer tensor: an Iota, a scalar or a stored range.
std::optional<Index> as_index(Value value) {
  const Node& node = value.node();
  if (node.dtype != DType::I64 && node.dtype != DType::I32) return std::nullopt;
  // Within these bounds neither type wraps, and neither does a difference.
  const auto small = [](int64_t number) { return number >= INT32_MIN && number <= INT32_MAX; };
  if (node.op == Op::Iota) {
    const Index& index = node.maps[0].coords[0];
    return small(index.min()) && small(index.max()) ? std::optional(index) : std::nullopt;
  }
  const Node& source = is_unguarded_view(node) ? value.builder->node(node.inputs[0]) : node;
  if (source.op != Op::Constant || source.count() > kLongestRange) return std::nullopt;
  const std::vector<int64_t> values = source.value.integers();
  if (!std::ranges::all_of(values, small)) return std::nullopt;
  const std::optional<Index> index = affine_form(values, source.shape);
  return index && node.op == Op::View ? index->substitute(node.maps[0].coords) : index;
}

/// Arithmetic and comparisons on positions, such as `key <= query + offset`.
std::optional<Value> map_of_positions(Builder& builder, const Node& node) {
  using enum ScalarOp;
  if (node.scalar != Add && node.scalar != Sub && node.scalar != Less && node.scalar != LessEqual &&
      node.scalar != Equal)
    return std::nullopt;
  const std::optional<Index> a = as_index({&builder, node.inputs[0]});
  const std::optional<Index> b = a ? as_index({&builder, node.inputs[1]}) : std::nullopt;
  if (!b) return std::nullopt;
  if (node.scalar == Add || node.scalar == Sub)
    return builder.iota(node.dtype, node.shape, node.scalar == Add ? *a + *b : *a - *b);
  const Index excess = *b - *a;
  if (excess.terms().size() != 2 || !excess.is_affine()) return std::nullopt;
  const Guard holds{excess, node.scalar == Less ? 1 : 0,
                    node.scalar == Equal ? 1 : excess.max() + 1};
  return builder.view(builder.constant(Tensor::of(Scalar::of(DType::Bool, 1))), node.shape,
                      {{}, {normalized(holds)}});
}

/// A Map of scalars and of bands over one index.
std::optional<Value> map_of_bands(Builder& builder, const Node& node) {
  struct Band {
    Scalar inside, outside;
    int64_t low = 0, high = 0;
  };
  std::optional<Index> index;
  std::vector<Band> bands;
  std::vector<int64_t> starts;
  for (const NodeId input : node.inputs) {
    if (const std::optional<Scalar> scalar = broadcast_scalar({&builder, input})) {
      bands.push_back({*scalar, *scalar});
      continue;
    }
    const Node& view = builder.node(input);
    if (view.op != Op::View || view.maps[0].guards.size() != 1) return std::nullopt;
    const std::optional<Scalar> inside = broadcast_scalar({&builder, view.inputs[0]});
    const Guard guard = normalized(view.maps[0].guards[0]);
    if (!inside || (index && *index != guard.index)) return std::nullopt;
    index = guard.index;
    bands.push_back({*inside, view.fill, guard.low, guard.high});
    starts.insert(starts.end(), {index->min(), guard.low, guard.high});
  }

  std::ranges::sort(starts);
  Steps steps(index.value_or(0));
  if (!index) starts = {0};
  for (const int64_t start : starts) {
    if (index && start > index->max()) break;
    std::vector<Scalar> operands(bands.size());
    std::ranges::transform(bands, operands.begin(), [&](const Band& band) {
      return start >= band.low && start < band.high ? band.inside : band.outside;
    });
    steps.append(start, evaluate_scalar(node.scalar, node.dtype, operands));
  }
  return steps.as_view(builder, node.shape);
}

}  // namespace

Graph find_band_masks(Graph graph) {
  const std::vector<bool> dense = product_operands(graph);
  return rewrite(std::move(graph),
                 [&](Builder& builder, NodeId id, const Node& node) -> std::optional<Value> {
                   if (dense[id]) return std::nullopt;
                   if (node.op == Op::Constant) return band_of_constant(builder, node.value);
                   if (node.op != Op::Map) return std::nullopt;
                   const std::optional<Value> band = map_of_bands(builder, node);
                   return band ? band : map_of_positions(builder, node);
                 });
}

}  // namespace ingot
