// sum (a - za) (b - zb) = sum a b - za (sum b - zb count) - zb sum a, over the terms that no guard
// hides. Only the first sum is a large one, and tensor cores can take it.
#include <algorithm>
#include <array>
#include <utility>

#include "ir/index/affine.h"
#include "ir/interpreter/interpreter.h"
#include "passes/quantization/quantized.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

/// So many products of two centred bytes fit in an int32.
constexpr int64_t kDeepestExactSum = 33025;
constexpr int64_t kLeastDepth = 8, kLeastColumns = 4;
constexpr int64_t kMostTabulated = int64_t{1} << 20;
constexpr size_t kMostRuns = 16;

/// 0 below `threshold`, and 1 from there on, for an index in [0, extent).
Index step_at(const Index& index, int64_t threshold, int64_t extent) {
  return (index + extent - threshold) / extent;
}

/// A smaller space in which a sum takes all the values that it takes in the product's. A padded
/// convolution's sum of weights, for one, differs only between the borders and the inside.
struct Summary {
  Shape shape;
  Coords point;   ///< From this space to the product's: a place that has the value.
  Coords lookup;  ///< From the product's space to this one.
};

class ByteProduct {
 public:
  ByteProduct(Builder& builder, const Node& product, std::array<Dequantized, 2> sides)
      : builder_(builder), product_(product), sides_(std::move(sides)) {
    for (Dequantized& side : sides_) {
      if (side.zero && is_all_zero(*side.zero)) side.zero.reset();
    }
  }

  /// Why it cannot be done, or null.
  const char* refusal() const {
    const int64_t depth = element_count(product_.reduced);
    int64_t columns = 1;
    for (int axis = 0; axis < product_.rank(); ++axis) {
      if (!map_uses(product_.maps[0], axis)) columns *= product_.shape[axis];
    }
    const bool is_real = product_.dtype != DType::I32;
    if (depth < kLeastDepth || columns < kLeastColumns) return "It is too narrow for tensor cores.";
    if (is_real && !has_float8() && depth > kDeepestExactSum)
      return "Its sums might not fit in 32 bits.";
    for (const Dequantized& side : sides_) {
      const DType levels = value(side.levels).dtype();
      const bool is_plain = has_float8() ? is_float8(levels) && !side.zero && side.scale
                                         : is_byte(levels) && side.scale.has_value() == is_real &&
                                               (!side.zero || is_byte(value(*side.zero).dtype()));
      if (!is_plain) return "Its operands are not both int8 or uint8, or both float8, with scales.";
      if ((side.scale && !is_outside_sum(*side.scale)) ||
          (side.zero && !is_outside_sum(*side.zero)))
        return "A scale or a zero point varies along its sum.";
    }
    return nullptr;
  }

  bool has_float8() const { return is_float8(value(sides_[0].levels).dtype()); }

  bool has_no_weights() const {
    return std::ranges::none_of(sides_, [&](const Dequantized& side) {
      return builder_.evaluate(value(side.levels)).has_value();
    });
  }

  Value build() {
    // The small sums come first, so that the product's own kernel can apply them.
    std::vector<Value> corrections;
    if (sides_[0].zero) corrections.push_back(correction(0, sides_[1].zero.has_value()));
    if (sides_[1].zero) corrections.push_back(correction(1, false));
    const Summary whole{product_.shape, variables(product_.shape)};
    Value total = sum(sides_[0].levels, sides_[1].levels, whole);
    for (const Value term : corrections) total = total - term;
    if (product_.dtype == DType::I32) return total;
    const Value scale = parameter(*sides_[0].scale, DType::F32, whole) *
                        parameter(*sides_[1].scale, DType::F32, whole);
    return builder_.cast(builder_.cast(total, DType::F32) * scale, product_.dtype);
  }

 private:
  Value value(const NodeRead& read) const { return {&builder_, read.node}; }

  bool is_all_zero(const NodeRead& read) const {
    const std::optional<Tensor> known = builder_.evaluate(value(read));
    return known && std::ranges::all_of(known->doubles(), [](double x) { return x == 0; });
  }

  bool is_outside_sum(const NodeRead& read) const {
    for (int i = 0; i < std::ssize(product_.reduced); ++i) {
      if (map_uses(read.map, product_.rank() + i)) return false;
    }
    for (int axis = 0; axis < value(read).rank(); ++axis) {
      const Index& index = read.map.coords[axis];
      if (index.min() < 0 || index.max() >= value(read).dim(axis)) return false;
    }
    return true;
  }

  Value parameter(const NodeRead& read, DType dtype, const Summary& space) const {
    return builder_.view(builder_.cast(value(read), dtype), space.shape, read.map.at(space.point));
  }

  Value sum(const NodeRead& a, const NodeRead& b, const Summary& space) const {
    Coords point = space.point;
    product_.add_reduced_axes(point);
    Node node = make_node(Op::Contract, has_float8() ? DType::F32 : DType::I32, space.shape,
                          {a.node, b.node});
    node.maps = {a.map.at(point), b.map.at(point)};
    node.reduced = product_.reduced;
    return builder_.add(std::move(node));
  }

  /// Ones, wherever the operand is not hidden.
  NodeRead ones(int side) const {
    return {builder_.constant(Tensor::of(Scalar::of(DType::I8, 1))).id,
            {{}, sides_[side].levels.map.guards}};
  }

  /// One side's zero point times the sum of the other side, which is `centred` or not.
  Value correction(int side, bool centred) const {
    const Dequantized& other = sides_[1 - side];
    const Summary space = summarize(other, centred);
    Value total = sum(other.levels, ones(side), space);
    if (centred) {
      total = total - parameter(*other.zero, DType::I32, space) * sum(ones(0), ones(1), space);
    }
    const NodeRead& zero = *sides_[side].zero;
    const bool is_uniform = value(zero).node().count() == 1;
    if (is_uniform) total = total * parameter(zero, DType::I32, space);
    total = builder_.view(total, product_.shape, {space.lookup, {}});
    if (is_uniform) return total;
    return total * parameter(zero, DType::I32, {product_.shape, variables(product_.shape)});
  }

  Summary summarize(const Dequantized& summed, bool centred) const {
    Summary space{product_.shape, variables(product_.shape), variables(product_.shape)};
    for (int axis = 0; axis < product_.rank(); ++axis) {
      if (map_uses(summed.levels.map, axis) || (centred && map_uses(summed.zero->map, axis)))
        continue;
      const std::optional<std::vector<int64_t>> starts = run_starts(axis);
      if (!starts) continue;
      const int64_t runs = space.shape[axis] = std::ssize(*starts);
      const Index position = std::exchange(space.lookup[axis], 0);
      space.point[axis] = 0;
      for (int64_t i = 1; i < runs; ++i) {
        space.lookup[axis] =
            space.lookup[axis] + step_at(position, (*starts)[i], product_.shape[axis]);
        space.point[axis] = space.point[axis] + step_at(Index::variable(axis, runs), i, runs) *
                                                    ((*starts)[i] - (*starts)[i - 1]);
      }
    }
    return space;
  }

  /// The positions along an axis at which the guards start to hide other terms, if they are few.
  std::optional<std::vector<int64_t>> run_starts(int axis) const {
    std::vector<int64_t> starts{0};
    for (const Dequantized& side : sides_) {
      for (const Guard& guard : side.levels.map.guards) {
        if (guard.index.uses(axis) && !add_changes(guard, axis, starts)) return {};
      }
    }
    std::ranges::sort(starts);
    starts.erase(std::ranges::unique(starts).begin(), starts.end());
    return starts.size() <= kMostRuns ? std::optional(starts) : std::nullopt;
  }

  bool add_changes(const Guard& guard, int axis, std::vector<int64_t>& starts) const {
    Shape shape = product_.space();
    for (int id = 0; id < std::ssize(shape); ++id) {
      if (!guard.index.uses(id)) shape[id] = 1;
      if (id < product_.rank() && id != axis && shape[id] > 1) return false;
    }
    if (element_count(shape) > kMostTabulated) return false;
    const std::vector<int64_t> values = tabulate(guard.index, shape).integers();
    const auto holds = [&](int64_t i) { return values[i] >= guard.low && values[i] < guard.high; };
    const int64_t terms = std::ssize(values) / shape[axis];
    for (int64_t i = terms; i < std::ssize(values); ++i) {
      if (holds(i) != holds(i - terms)) starts.push_back(i / terms);
    }
    return true;
  }

  Builder& builder_;
  const Node& product_;
  std::array<Dequantized, 2> sides_;
};

}  // namespace

Graph find_byte_products(Graph graph, const Target& target, DType storage, FloatReasons* reasons) {
  return rewrite(
      std::move(graph), [&](Builder& builder, NodeId, const Node& node) -> std::optional<Value> {
        if (node.op != Op::Contract || node.dtype == DType::F64) return {};
        const auto refuse = [&](const char* reason) {
          if (reasons != nullptr) reasons->try_emplace(node.origin, reason);
          return std::nullopt;
        };
        const NodeLookup nodes = [&](NodeId id) -> const Node& { return builder.node(id); };
        const std::optional<Dequantized> a = match_dequantized(nodes, node, 0);
        const std::optional<Dequantized> b = match_dequantized(nodes, node, 1);
        if (!a && !b) return refuse("Neither operand is quantised.");
        if (!a || !b) return refuse("Only one operand is quantised.");
        ByteProduct product(builder, node, {*a, *b});
        if (product.has_float8() && !target.has_float8())
          return refuse("The target has no float8 products.");
        const bool is_narrow =
            is_half(node.dtype) || (node.dtype == DType::F32 && is_half(storage));
        if (target.is_gpu() && is_narrow && product.has_no_weights())
          return refuse(
              "Attention gains more from one 16-bit kernel than from two 8-bit products.");
        if (const char* reason = product.refusal()) return refuse(reason);
        return product.build();
      });
}

}  // namespace ingot
