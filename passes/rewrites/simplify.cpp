#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "ir/graph/text.h"
#include "ir/index/affine.h"
#include "passes/analysis/patterns.h"
#include "passes/analysis/rounding.h"
#include "passes/rewrites/graph_passes.h"

namespace ingot {
namespace {

constexpr size_t kMostConcatParts = 64;
constexpr int64_t kMostExaminedIndices = int64_t{1} << 20;

/// How many binary digits of an integer a type holds exactly.
int digits_of(DType dtype) {
  if (dtype == DType::Bool) return 1;
  if (dtype == DType::F16) return 11;
  if (dtype == DType::BF16) return 8;
  if (is_float(dtype)) return dtype == DType::F32 ? 24 : 53;
  return static_cast<int>(size_of(dtype)) * 8 - (is_unsigned(dtype) ? 0 : 1);
}

bool is_lossless(DType from, DType to) {
  if (from == to || from == DType::Bool) return true;
  if (has_fractions(from)) return is_float(to) && size_of(to) > size_of(from);
  return digits_of(to) >= digits_of(from) && (is_unsigned(from) || !is_unsigned(to));
}

class Simplifier {
 public:
  Simplifier(Builder& builder, bool exact, bool signed_zeros)
      : builder_(builder), exact_(exact), signed_zeros_(signed_zeros) {}

  Value add(Node node) {
    std::optional<Value> simpler;
    if (node.op == Op::Map || node.op == Op::Gather) simpler = sink_broadcast(node);
    if (simpler) return *simpler;
    if (node.op == Op::Map) simpler = simplify_map(node);
    if (node.op == Op::Concat) {
      flatten_concat(node);
      join_neighbours(node);
      simpler = as_roll(node);
    }
    if (node.op == Op::Gather) {
      inline_affine_indices(node);
      gather_through_view(node);
    }
    if (node.op == Op::View || node.op == Op::Contract) {
      for (size_t operand = 0; operand < node.maps.size(); ++operand)
        read_concat_part(node, operand);
    }
    return simpler ? *simpler : builder_.add(std::move(node));
  }

 private:
  Value value(NodeId id) { return {&builder_, id}; }

  static bool varies_along(const Node& node, int axis) {
    return (node.op != Op::View && node.op != Op::Iota) || map_uses(node.maps[0], axis);
  }

  std::optional<Value> sink_broadcast(const Node& node) {
    const bool gathers = node.op == Op::Gather;
    const std::span operands = std::span(node.inputs).subspan(gathers ? 1 : 0);
    Shape small = node.shape;
    for (int axis = 0; axis < node.rank(); ++axis) {
      const auto varies = [&](NodeId input) { return varies_along(builder_.node(input), axis); };
      if (std::ranges::none_of(operands, varies) && !(gathers && map_uses(node.maps[0], axis)))
        small[axis] = 1;
    }
    if (small == node.shape) return std::nullopt;
    const Coords point = variables(small);
    Node sunk = node;
    sunk.shape = small;
    for (size_t i = gathers ? 1 : 0; i < sunk.inputs.size(); ++i)
      sunk.inputs[i] = builder_.view(value(sunk.inputs[i]), small, {point, {}}).id;
    return builder_.broadcast(add(std::move(sunk)), node.shape);
  }

  std::optional<Value> simplify_map(const Node& node) {
    using enum ScalarOp;
    const Value a = value(node.inputs[0]), b = value(node.inputs.back());
    const auto equals = [](Value operand, double number) {
      const std::optional<Scalar> scalar = broadcast_scalar(operand);
      return scalar && scalar->as_double() == number;
    };
    const auto without = [&](double neutral) -> std::optional<Value> {
      if (equals(a, neutral)) return b;
      return equals(b, neutral) ? std::optional(a) : std::nullopt;
    };
    switch (node.scalar) {
      case Cast:
        return simplify_cast(a, node.dtype);
      case Neg:
      case Not:
        return is_map(a.node(), node.scalar) ? std::optional(value(a.node().inputs[0]))
                                             : std::nullopt;
      case Add:
        return turns_zero_positive(a, 1) || turns_zero_positive(b, 1) ? std::nullopt : without(0);
      case Or:
      case Xor:
        return without(0);
      case Sub:
        return equals(b, 0) && !turns_zero_positive(b, -1) ? std::optional(a) : std::nullopt;
      case Mul:
        return without(1);
      case And:
        if (equals(a, 0) || equals(b, 0)) return equals(a, 0) ? a : b;
        return node.dtype == DType::Bool ? without(1) : std::nullopt;
      case Div:
        if (equals(b, 1)) return a;
        if (!is_float(node.dtype)) return std::nullopt;
        if (equals(a, 1) && is_map(b.node(), Sqrt) && !exact_)
          return builder_.map(Rsqrt, {value(b.node().inputs[0])});
        if (const std::optional<Value> factor = inverse_deviation(b)) return a * *factor;
        return multiply_by_reciprocal(a, b);
      case Pow:
        if (equals(b, 1)) return a;
        if (equals(b, 2)) return a * a;
        if (equals(b, 3)) return a * a * a;
        return equals(b, 0.5) ? std::optional(root_as_power(a)) : std::nullopt;
      case Select:
        if (node.inputs[1] == node.inputs[2] || equals(a, 0)) return b;
        return equals(a, 1) ? std::optional(value(node.inputs[1])) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  /// Adding 0 to -0 gives 0.
  bool turns_zero_positive(Value term, double sign) const {
    const std::optional<Scalar> scalar = broadcast_scalar(term);
    return signed_zeros_ && is_float(term.dtype()) && scalar && scalar->real == 0 &&
           !std::signbit(scalar->real * sign);
  }

  /// Unlike a root, a power gives 0 for -0, and infinity for minus infinity.
  Value root_as_power(Value x) {
    using enum ScalarOp;
    const Value size = builder_.map(Abs, {x});
    const Value is_endless = builder_.map(Equal, {x, builder_.like(x, -HUGE_VAL)});
    return builder_.select(is_endless, size, builder_.map(Abs, {builder_.map(Sqrt, {x})}));
  }

  /// If `divisor` repeats a norm's sqrt(variance + epsilon): its reciprocal, taken once for all.
  /// A sum's last digit is open anyway.
  std::optional<Value> inverse_deviation(Value divisor) {
    using enum ScalarOp;
    const Node& spread = divisor.node();
    if (!is_unguarded_view(spread) || spread.dtype != DType::F32) return std::nullopt;
    const Node& root = builder_.node(spread.inputs[0]);
    if (!is_map(root, Sqrt) || root.count() >= spread.count()) return std::nullopt;
    const Value sum = value(root.inputs[0]);
    if (!is_map(sum.node(), Add)) return std::nullopt;
    const std::optional<Scalar> epsilon = broadcast_scalar(value(sum.node().inputs[1]));
    const Node* mean = &builder_.node(sum.node().inputs[0]);
    while (mean->op == Op::View || is_map(*mean, Mul) || is_map(*mean, Div))
      mean = &builder_.node(mean->inputs[0]);
    if (!epsilon || epsilon->real <= 0 || mean->op != Op::Reduce || mean->scalar != Add)
      return std::nullopt;
    return builder_.view(builder_.map(Rsqrt, {sum}), spread.shape, spread.maps[0]);
  }

  std::optional<Value> multiply_by_reciprocal(Value a, Value b) {
    const std::optional<Scalar> divisor = broadcast_scalar(b);
    if (!divisor || !std::isnormal(divisor->real)) return std::nullopt;
    const double reciprocal = Scalar::of(a.dtype(), 1 / divisor->real).real;
    int exponent = 0;
    const bool power_of_two = std::abs(std::frexp(divisor->real, &exponent)) == 0.5;
    // The bound fails for a reciprocal that overflowed, or lost digits by being subnormal.
    const double tolerance = power_of_two ? 0 : std::ldexp(1, -digits_of(a.dtype()));
    if (std::abs(reciprocal * divisor->real - 1) > tolerance) return std::nullopt;
    if (!power_of_two && (exact_ || !is_half(a.dtype()))) return std::nullopt;
    return a * reciprocal;
  }

  std::optional<Value> simplify_cast(Value x, DType to) {
    const bool viewed = is_unguarded_view(x.node());
    const Node& inner = viewed ? builder_.node(x.node().inputs[0]) : x.node();
    if (!is_map(inner, ScalarOp::Cast)) return std::nullopt;
    const Value source = value(inner.inputs[0]);
    if (!is_lossless(source.dtype(), inner.dtype)) return std::nullopt;
    // An integer that is out of range wraps, but saturates if it has been a float on the way.
    const bool through_float = !is_float(source.dtype()) && is_float(inner.dtype) && !is_float(to);
    if (through_float && to != DType::Bool && !is_lossless(source.dtype(), to)) return std::nullopt;
    const Value cast = builder_.cast(source, to);
    return viewed ? builder_.view(cast, x.shape(), x.node().maps[0]) : cast;
  }

  void flatten_concat(Node& node) const {
    std::vector<NodeId> parts;
    for (const NodeId input : node.inputs) {
      const Node& part = builder_.node(input);
      if (part.op == Op::Concat && part.axis == node.axis &&
          part.inputs.size() < kMostConcatParts) {
        parts.insert(parts.end(), part.inputs.begin(), part.inputs.end());
      } else {
        parts.push_back(input);
      }
    }
    node.inputs = std::move(parts);
  }

  /// Whether `second` goes on reading where `first` ends along `axis`.
  static bool continues(const Node& first, const Node& second, int axis) {
    if (!is_unguarded_view(first) || !is_unguarded_view(second) || first.inputs != second.inputs)
      return false;
    Coords point = variables(second.shape);
    point[axis] = point[axis] + first.shape[axis];
    return first.maps[0].at(point) == second.maps[0];
  }

  /// Undoes a Split whose pieces stay side by side.
  void join_neighbours(Node& node) {
    std::vector<NodeId> parts;
    for (const NodeId input : node.inputs) {
      if (parts.empty() ||
          !continues(builder_.node(parts.back()), builder_.node(input), node.axis)) {
        parts.push_back(input);
        continue;
      }
      const Node& first = builder_.node(parts.back());
      Shape shape = first.shape;
      shape[node.axis] += builder_.node(input).shape[node.axis];
      parts.back() =
          builder_.view(value(first.inputs[0]), shape, first.maps[0].at(variables(shape))).id;
    }
    node.inputs = std::move(parts);
  }

  /// The end of an axis followed by its start is one View, which needs no copy. A rotary embedding
  /// negates one of the two, which then takes a factor as well.
  std::optional<Value> as_roll(const Node& node) {
    if (node.inputs.size() != 2) return std::nullopt;
    const auto is_negated = [&](int part) {
      return is_float(node.dtype) && is_map(builder_.node(node.inputs[part]), ScalarOp::Neg);
    };
    const auto source_of = [&](int part) -> const Node& {
      const Node& own = builder_.node(node.inputs[part]);
      return is_negated(part) ? builder_.node(own.inputs[0]) : own;
    };
    const Node &end = source_of(0), &start = source_of(1);
    if (!continues(start, end, node.axis)) return std::nullopt;
    const int64_t shift = start.shape[node.axis], length = node.shape[node.axis];
    Coords point = variables(node.shape);
    const Guard is_end{point[node.axis], 0, length - shift};
    point[node.axis] = (point[node.axis] + shift) % length;
    const Value rolled = builder_.view(value(end.inputs[0]), node.shape, start.maps[0].at(point));
    if (!is_negated(0) && !is_negated(1)) return rolled;
    const auto sign = [&](int part) { return Scalar::of(node.dtype, is_negated(part) ? -1 : 1); };
    return rolled * builder_.view(builder_.constant(Tensor::of(sign(0))), node.shape,
                                  {{}, {is_end}}, sign(1));
  }

  /// Reads a part of a Concat directly where the map stays inside that part.
  void read_concat_part(Node& node, size_t operand) const {
    const Node& concat = builder_.node(node.inputs[operand]);
    if (concat.op != Op::Concat) return;
    Index& position = node.maps[operand].coords[concat.axis];
    const int64_t first = position.min(), last = position.max();
    int64_t start = 0;
    for (const NodeId part : concat.inputs) {
      const int64_t end = start + builder_.node(part).shape[concat.axis];
      if (first >= start && last < end) {
        position = position - start;
        node.inputs[operand] = part;
        return read_concat_part(node, operand);
      }
      start = end;
    }
  }

  /// The index that constant `indices` into an axis of size `extent` amount to, if it is affine.
  std::optional<Index> affine_indices(Value indices, int64_t extent) {
    Shape distinct = indices.shape();
    for (int axis = 0; axis < indices.rank(); ++axis) {
      if (!varies_along(indices.node(), axis)) distinct[axis] = 1;
    }
    if (element_count(distinct) > kMostExaminedIndices) return std::nullopt;
    const std::optional<Tensor> known =
        builder_.evaluate(builder_.view(indices, distinct, {variables(distinct), {}}));
    return known ? affine_form(resolve_indices(*known, extent), distinct) : std::nullopt;
  }

  /// The builder makes a View of a Gather that has no indices left.
  void inline_affine_indices(Node& node) {
    for (int i = static_cast<int>(node.indexed_axes.size()); i-- > 0;) {
      const int axis = node.indexed_axes[i];
      const std::optional<Index> index =
          affine_indices(value(node.inputs[1 + i]), value(node.inputs[0]).dim(axis));
      if (!index) continue;
      node.maps[0].coords[axis] = *index;
      node.indexed_axes.erase(node.indexed_axes.begin() + i);
      node.inputs.erase(node.inputs.begin() + 1 + i);
    }
  }

  /// Gathers from a View's source, if the View hands each indexed axis on whole.
  void gather_through_view(Node& node) const {
    const Node& view = builder_.node(node.inputs[0]);
    if (!is_unguarded_view(view)) return;
    const Coords& coords = view.maps[0].coords;
    std::vector<int> axes;
    for (const int axis : node.indexed_axes) {
      const auto uses = [&](const Index& index) { return index.uses(axis); };
      const auto target = std::ranges::find_if(coords, uses) - coords.begin();
      if (std::ranges::count_if(coords, uses) != 1 ||
          coords[target] != Index::variable(axis, view.shape[axis]) ||
          builder_.node(view.inputs[0]).shape[target] != view.shape[axis])
        return;
      axes.push_back(static_cast<int>(target));
    }
    node.maps[0].coords = substitute(coords, node.maps[0].coords);
    node.indexed_axes = std::move(axes);
    node.inputs[0] = view.inputs[0];
  }

  Builder& builder_;
  bool exact_;         ///< The node's last digit matters.
  bool signed_zeros_;  ///< So does the sign of a zero.
};

}  // namespace

Graph simplify(Graph graph) {
  const std::vector<bool> exact = feeds_step_function(graph),
                          signed_zeros = shows_sign_of_zero(graph);
  return rewrite(std::move(graph), [&](Builder& builder, NodeId id, const Node& node) {
    try {
      return Simplifier(builder, exact[id], signed_zeros[id]).add(node);
    } catch (const InputError& error) {
      throw InputError(describe_origin(node) + ": " + error.what());
    }
  });
}

}  // namespace ingot
