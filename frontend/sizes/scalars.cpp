#include "frontend/sizes/scalars.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/interpreter/interpreter.h"

namespace ingot::frontend {
namespace {

using enum ScalarOp;

/// Larger tensors are data, not lists of sizes.
constexpr int64_t kMostElements = 64, kMostFolded = 8;
constexpr int kDeepest = 200;
constexpr Interval kAnything{-HUGE_VAL, HUGE_VAL};

Value input_of(Value x, size_t i) { return {x.builder, x.node().inputs[i]}; }

bool is_true_sizes(Value x) { return x.node().op == Op::Input && x.node().origin == kTrueSizes; }

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval product(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval truth(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

/// Doubles hold integers exactly only up to here, so nothing is concluded from ties beyond it.
bool at_most(double a, double b) { return a < b || (a == b && std::abs(a) < 0x1p53); }

class Intervals {
 public:
  Interval of(Value x, int depth = 0) {
    if (const auto known = known_.find(x.id); known != known_.end()) return known->second;
    Interval found = depth < kDeepest ? compute(x, depth + 1) : kAnything;
    if (is_minifloat(x.dtype())) {
      found = kAnything;
    } else if (x.dtype() == DType::Bool) {
      found = {std::clamp(found.low, 0.0, 1.0), std::clamp(found.high, 0.0, 1.0)};
    } else if (is_float(x.dtype())) {
      // Rounding may move a result by this much.
      const double slack = x.node().op == Op::Map ? is_half(x.dtype()) ? 0x1p-7 : 0x1p-22 : 0;
      if (slack > 0)
        found = {found.low - slack * std::abs(found.low),
                 found.high + slack * std::abs(found.high)};
    } else if (x.dtype() != DType::I64 && (found.low < Scalar::lowest(x.dtype()).as_double() ||
                                           found.high > Scalar::highest(x.dtype()).as_double())) {
      found = kAnything;
    }
    if (!(found.low <= found.high)) found = kAnything;
    return known_[x.id] = found;
  }

 private:
  Interval compute(Value x, int depth) {
    const Node& node = x.node();
    const auto input = [&](size_t i) { return of(input_of(x, i), depth); };
    if (const auto dimension = dimension_of(x)) {
      const SizeRange& range = x.builder->varying().dimensions[*dimension].range;
      return {static_cast<double>(range.low), static_cast<double>(range.high)};
    }
    switch (node.op) {
      case Op::Constant: {
        if (node.count() == 0 || node.count() > kMostElements) return kAnything;
        const auto [low, high] = std::ranges::minmax(node.value.doubles());
        return {low, high};
      }
      case Op::Iota: {
        const Index& index = node.maps[0].coords[0];
        return {static_cast<double>(index.min()), static_cast<double>(index.max())};
      }
      case Op::View: {
        const double fill = node.fill.as_double();
        return node.maps[0].guards.empty() ? input(0) : hull(input(0), {fill, fill});
      }
      case Op::Concat: {
        Interval all = input(0);
        for (size_t i = 1; i < node.inputs.size(); ++i) all = hull(all, input(i));
        return all;
      }
      case Op::Gather:
        return input(0);
      case Op::Check:
        return {0, 0};
      case Op::ArgReduce:
      case Op::Sort:
        return {0, static_cast<double>(input_of(x, 0).dim(-1) - 1)};
      case Op::Suppress:
        return {-1, static_cast<double>(input_of(x, 0).dim(-1) - 1)};
      case Op::Reduce:
      case Op::Scan: {
        if (node.scalar != Add) return node.scalar == Mul ? kAnything : input(0);
        const int64_t terms = node.op == Op::Scan ? x.dim(-1) : element_count(node.reduced);
        return product(input(0), {1, static_cast<double>(terms)});
      }
      case Op::Map:
        return of_map(node, input(0), node.inputs.size() > 1 ? input(1) : kAnything,
                      node.inputs.size() > 2 ? input(2) : kAnything);
      default:
        return kAnything;
    }
  }

  static Interval of_map(const Node& node, Interval a, Interval b, Interval c) {
    const auto whole = [&](Interval x) {
      return is_float(node.dtype) ? x : Interval{std::trunc(x.low), std::trunc(x.high)};
    };
    switch (node.scalar) {
      case Cast:
        return node.dtype == DType::Bool ? truth(a.low > 0, a.low == 0 && a.high == 0) : whole(a);
      case Floor:
      case Ceil:
      case Round:
        return {std::floor(a.low), std::ceil(a.high)};
      case Neg:
        return {-a.high, -a.low};
      case Add:
        return {a.low + b.low, a.high + b.high};
      case Sub:
        return {a.low - b.high, a.high - b.low};
      case Mul:
        return product(a, b);
      case Div:
        if (b.low == b.high && b.low != 0)
          return whole(hull({a.low / b.low, a.low / b.low}, {a.high / b.low, a.high / b.low}));
        return b.low >= 1 ? hull(a, {0, 0}) : kAnything;
      case Min:
        return {std::min(a.low, b.low), std::min(a.high, b.high)};
      case Max:
        return {std::max(a.low, b.low), std::max(a.high, b.high)};
      case Equal:
        return truth(false, a.high < b.low || b.high < a.low);
      case Select:
        return hull(b, c);
      default:
        return kAnything;
    }
  }

  std::map<NodeId, Interval> known_;
};

class Elements {
 public:
  explicit Elements(Builder& builder) : builder_(builder) {}

  Value at(Value x, int64_t position, int depth = 0) {
    const std::pair key{x.id, position};
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    std::optional<Value> found;
    if (x.node().count() <= kMostElements && depth < kDeepest)
      found = trace(x, position, depth + 1);
    return known_[key] = found ? *found : pick(reshape(x, {x.node().count()}), 0, position);
  }

 private:
  std::optional<Value> trace(Value x, int64_t position, int depth) {
    if (const auto known = builder_.evaluate(x)) return builder_.full({}, known->at(position));
    const Node& node = x.node();
    switch (node.op) {
      case Op::View:
      case Op::Gather:
        return moved(x, position, depth);
      case Op::Concat:
        return from_part(x, position, depth);
      case Op::Map: {
        std::vector<Value> operands;
        for (size_t i = 0; i < node.inputs.size(); ++i)
          operands.push_back(at(input_of(x, i), position, depth));
        if (node.scalar == Bitcast) return std::nullopt;
        return node.scalar == Cast ? converted(operands[0], node.dtype)
                                   : applied(node.scalar, operands);
      }
      case Op::Reduce: {
        const int64_t terms = element_count(node.reduced);
        if (terms > kMostFolded || is_float(node.dtype)) return std::nullopt;
        Value total = at(input_of(x, 0), position * terms, depth);
        for (int64_t i = 1; i < terms; ++i)
          total = applied(node.scalar, {total, at(input_of(x, 0), position * terms + i, depth)});
        return total;
      }
      default:
        return std::nullopt;
    }
  }

  std::optional<Value> moved(Value x, int64_t position, int depth) {
    const Node& node = x.node();
    const Shape& source = input_of(x, 0).shape();
    if (!node.maps[0].guards.empty()) return std::nullopt;
    int64_t from = tabulate(flatten(node.maps[0].coords, source), node.shape).at(position).integer;
    for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
      const auto indices = builder_.evaluate(input_of(x, 1 + i));
      const int64_t size = source[node.indexed_axes[i]],
                    index = indices ? indices->at(position).integer : size;
      if (index < -size || index >= size) return std::nullopt;
      from += (index + size) % size * row_major_strides(source)[node.indexed_axes[i]];
    }
    return at(input_of(x, 0), from, depth);
  }

  Value from_part(Value x, int64_t position, int depth) {
    const int64_t block = element_count(part(x.shape(), x.node().axis));
    int64_t within = position % block;
    for (size_t i = 0;; ++i) {
      const int64_t own = element_count(part(input_of(x, i).shape(), x.node().axis));
      if (within < own) return at(input_of(x, i), position / block * own + within, depth);
      within -= own;
    }
  }

  /// Exporters pass sizes through int32.
  Value converted(Value x, DType dtype) {
    const bool returns = x.node().op == Op::Map && x.node().scalar == Cast &&
                         x.dtype() == DType::I32 && input_of(x, 0).dtype() == dtype;
    const bool exact = returns && !is_float(dtype) && std::isfinite(intervals_.of(x).high);
    return exact ? input_of(x, 0) : cast(x, dtype);
  }

  Value applied(ScalarOp op, const std::vector<Value>& operands) {
    const Value a = operands[0];
    if (op == Select) {
      const auto known = builder_.evaluate(a);
      if (known) return operands[known->at(0).integer != 0 ? 1 : 2];
    } else if (operands.size() == 2 && !is_float(a.dtype())) {
      if (const auto simpler = of_integers(op, a, operands[1])) return *simpler;
    }
    const Value result = builder_.map(op, operands);
    const auto known = builder_.evaluate(result);
    return known ? builder_.full({}, known->at(0)) : result;
  }

  std::optional<Value> of_integers(ScalarOp op, Value a, Value b) {
    const Interval left = intervals_.of(a), right = intervals_.of(b);
    const bool below = a.id == b.id || at_most(left.high, right.low);
    const bool above = a.id == b.id || at_most(right.high, left.low);
    const bool less = left.high < right.low, greater = right.high < left.low;
    const auto boolean = [&](bool value) {
      return builder_.full({}, Scalar::of(DType::Bool, value));
    };
    const int64_t neutral = op == Add || op == Sub ? 0 : 1;
    if (op >= Add && op <= Div && constant_integer(b) == neutral) return a;
    if ((op == Add || op == Mul) && constant_integer(a) == neutral) return b;
    if ((op == Min || op == Max) && (below || above)) return below == (op == Min) ? a : b;
    if (op == Equal && (a.id == b.id || less || greater)) return boolean(a.id == b.id);
    if (op == Less && (less || above)) return boolean(less);
    if (op == LessEqual && (below || greater)) return boolean(below);
    return std::nullopt;
  }

  Builder& builder_;
  Intervals intervals_;
  std::map<std::pair<NodeId, int64_t>, Value> known_;
};

/// Adds `factor` times x to a sum of scalars, whose constant term has the key -1.
void add_terms(Value x, double factor, int depth, std::map<NodeId, double>& sum) {
  constexpr int kDeepestSum = 12;
  const Node& node = x.node();
  if (const auto known = constant_integer(x)) {
    sum[-1] += factor * static_cast<double>(*known);
    return;
  }
  if (node.op == Op::Map && depth < kDeepestSum) {
    if (node.scalar == Add || node.scalar == Sub) {
      add_terms(input_of(x, 0), factor, depth + 1, sum);
      return add_terms(input_of(x, 1), node.scalar == Add ? factor : -factor, depth + 1, sum);
    }
    for (size_t side = 0; side < 2 && node.scalar == Mul; ++side) {
      if (const auto known = constant_integer(input_of(x, side)))
        return add_terms(input_of(x, 1 - side), factor * static_cast<double>(*known), depth + 1,
                         sum);
    }
  }
  sum[x.id] += factor;
}

template <class Test>
bool reaches(Value x, Test test) {
  std::set<NodeId> seen{x.id};
  for (std::vector<Value> pending{x}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (test(value)) return true;
    for (const NodeId input : value.node().inputs) {
      if (seen.insert(input).second) pending.push_back({x.builder, input});
    }
  }
  return false;
}

bool is_placeholder(Value x) { return x.node().op == Op::Input && x.node().origin.empty(); }

}  // namespace

Interval interval_of(Value x) { return Intervals().of(x); }

std::vector<Value> elements_of(Value x) {
  require(x.node().count() <= kMostElements, "a list of sizes has ", x.node().count(), " elements");
  Elements elements(*x.builder);
  std::vector<Value> scalars;
  for (int64_t i = 0; i < x.node().count(); ++i) scalars.push_back(elements.at(x, i));
  return scalars;
}

Value integer_scalar(Value x) { return elements_of(reshape(cast(x, DType::I64), {}))[0]; }

std::optional<int64_t> constant_integer(Value scalar) {
  const std::optional<Tensor> known = scalar.builder->evaluate(scalar);
  return known ? std::optional(known->at(0).integer) : std::nullopt;
}

std::optional<int64_t> constant_difference(Value a, Value b) {
  std::map<NodeId, double> sum;
  add_terms(a, 1, 0, sum);
  add_terms(b, -1, 0, sum);
  const double difference = sum[-1];
  std::erase_if(sum, [](const auto& term) { return term.first < 0 || term.second == 0; });
  if (!sum.empty() || std::abs(difference) > kMaxExtent) return std::nullopt;
  return static_cast<int64_t>(difference);
}

void Monomial::multiply(Value scalar) {
  const Node& node = scalar.node();
  if (const auto known = constant_integer(scalar); known && *known >= 0) {
    coefficient = element_count({coefficient, *known});
  } else if (node.op == Op::Map && node.scalar == Mul && powers.size() < kMostFolded &&
             node.inputs[0] != node.inputs[1]) {
    multiply(input_of(scalar, 0));
    multiply(input_of(scalar, 1));
  } else {
    ++powers[scalar.id];
  }
}

std::optional<Value> Monomial::divided_by(Builder& builder, const Monomial& divisor) const {
  if (divisor.coefficient == 0 || coefficient % divisor.coefficient != 0) return std::nullopt;
  std::map<NodeId, int> left = powers;
  for (const auto& [id, power] : divisor.powers) {
    if ((left[id] -= power) < 0) return std::nullopt;
  }
  Value quotient =
      builder.full({}, Scalar::of_integer(DType::I64, coefficient / divisor.coefficient));
  for (const auto& [id, power] : left) {
    for (int i = 0; i < power; ++i) quotient = quotient * Value{&builder, id};
  }
  return integer_scalar(quotient);
}

bool depends_on_data(Value x) {
  return reaches(x, [](Value value) {
    const Node& node = value.node();
    const bool searches = node.op == Op::Scan || node.op == Op::Sort || node.op == Op::Suppress ||
                          node.op == Op::ArgReduce || (node.op == Op::Reduce && node.scalar != Mul);
    return node.op == Op::Loop || is_placeholder(value) || is_true_sizes(value) ||
           (searches && reaches(value, [](Value source) { return source.node().op == Op::Input; }));
  });
}

bool depends_on_dimensions(Value x) { return reaches(x, is_true_sizes); }

std::optional<int> dimension_of(Value scalar) {
  const Node& node = scalar.node();
  if (node.op != Op::View || !is_true_sizes(input_of(scalar, 0)) || !node.maps[0].guards.empty() ||
      !node.maps[0].coords[0].is_constant() || scalar.builder->varying().dimensions.empty()) {
    return std::nullopt;
  }
  return static_cast<int>(node.maps[0].coords[0].constant());
}

bool depends_on_step(Value x) { return reaches(x, is_placeholder); }

}  // namespace ingot::frontend
