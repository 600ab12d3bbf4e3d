#include "frontend/sizes/scalars.h"

#include <set>

#include "frontend/sizes/algebra.h"
#include "ir/graph/random_key.h"

namespace ingot::frontend {
namespace {

using enum ScalarOp;

constexpr int64_t kMostFolded = 8;
constexpr int kDeepest = 200;

bool is_true_sizes(Value x) { return x.node().op == Op::Input && x.node().origin == kTrueSizes; }

bool is_size_type(DType dtype) { return dtype == DType::I64 || dtype == DType::I32; }

class Elements {
 public:
  explicit Elements(Builder& builder) : builder_(builder), algebra_(builder) {}

  Value at(Value x, int64_t position, int depth = 0) {
    const std::pair key{x.id, position};
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    std::optional<Value> found;
    // Computing a float of the data a second time might round it differently.
    if ((x.node().count() <= kMostSizes || !is_float(x.dtype())) && depth < kDeepest)
      found = trace(x, position, depth + 1);
    return known_[key] = found ? *found : pick(reshape(x, {x.node().count()}), 0, position);
  }

 private:
  std::optional<Value> trace(Value x, int64_t position, int depth) {
    const Node& node = x.node();
    if (node.count() <= kMostSizes || node.op == Op::Constant) {
      if (const auto known = builder_.evaluate(x)) return builder_.full({}, known->at(position));
    }
    switch (node.op) {
      case Op::Iota:
        return builder_.iota(node.dtype, {},
                             node.maps[0].at(unflatten(position, node.shape)).coords[0]);
      case Op::View:
      case Op::Gather:
        return moved(x, position, depth);
      case Op::Concat:
        return from_part(x, position, depth);
      case Op::Map: {
        std::vector<Value> operands;
        for (size_t i = 0; i < node.inputs.size(); ++i)
          operands.push_back(at(input_of(x, i), position, depth));
        if (node.scalar == Bitcast || is_narrow(node.dtype)) return std::nullopt;
        return node.scalar == Cast ? simplest(cast(operands[0], node.dtype))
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
    const IndexMap map = node.maps[0].at(unflatten(position, node.shape));
    if (!map.guards.empty()) return builder_.full({}, node.fill);
    int64_t from = flatten(map.coords, source).constant();
    for (size_t i = 0; i < node.indexed_axes.size(); ++i) {
      const int64_t size = source[node.indexed_axes[i]];
      const int64_t index =
          constant_integer(at(input_of(x, 1 + i), position, depth)).value_or(size);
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

  Value applied(ScalarOp op, const std::vector<Value>& operands) {
    const Value a = operands[0], b = operands.back();
    if (op == Select) {
      if (const auto known = constant_integer(a)) return operands[*known != 0 ? 1 : 2];
      if (operands[1].id == b.id) return b;
    } else if ((op == And || op == Or) && a.dtype() == DType::Bool) {
      if (const auto known = constant_integer(a)) return (*known != 0) == (op == And) ? b : a;
      if (const auto known = constant_integer(b)) return (*known != 0) == (op == And) ? a : b;
    } else if (operands.size() == 2 && is_size_type(a.dtype())) {
      if (const auto decided = compared(op, a, b)) return *decided;
    }
    return simplest(builder_.map(op, operands));
  }

  Value simplest(Value x) {
    if (const auto known = builder_.evaluate(x)) return builder_.full({}, known->at(0));
    if (!is_size_type(x.dtype())) return x;
    const Polynomial form = algebra_.polynomial(x);
    if (form.is_constant())
      return builder_.full({}, Scalar::of_integer(x.dtype(), form.constant()));
    return x.dtype() == DType::I64 ? algebra_.value(form) : x;
  }

  std::optional<Value> compared(ScalarOp op, Value a, Value b) {
    if (op != Min && op != Max && !is_predicate(op)) return std::nullopt;
    const Interval left = algebra_.interval(a), right = algebra_.interval(b);
    Interval gap{left.low - right.high, left.high - right.low};
    // A difference of larger numbers may wrap around, and doubles cannot tell their ties.
    if (gap.low > -0x1p50 && gap.high < 0x1p50 && std::abs(left.low) < 0x1p50) {
      const Interval exact = algebra_.interval(algebra_.polynomial(a) - algebra_.polynomial(b));
      gap = {std::max(gap.low, exact.low), std::min(gap.high, exact.high)};
    } else if (a.id == b.id) {
      gap = {0, 0};
    } else if (std::min(std::abs(left.high), std::abs(left.low)) >= 0x1p53) {
      gap = {gap.low - 1, gap.high + 1};
    }
    const bool below = gap.high <= 0, above = gap.low >= 0;
    const bool less = gap.high < 0, greater = gap.low > 0;
    const auto boolean = [&](bool value) {
      return builder_.full({}, Scalar::of(DType::Bool, value));
    };
    if ((op == Min || op == Max) && (below || above)) return below == (op == Min) ? a : b;
    if (op == Equal && ((below && above) || less || greater)) return boolean(below && above);
    if (op == Less && (less || above)) return boolean(less);
    if (op == LessEqual && (below || greater)) return boolean(below);
    return std::nullopt;
  }

  Builder& builder_;
  Algebra algebra_;
  std::map<std::pair<NodeId, int64_t>, Value> known_;
};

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

Interval interval_of(Value x) { return Algebra(*x.builder).interval(x); }

std::vector<Value> elements_of(Value x) {
  require(x.node().count() <= kMostSizes, "a list of sizes has ", x.node().count(), " elements");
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

Value folded(Value x) {
  if (x.node().count() > kMostSizes || x.node().count() == 0) return x;
  Elements elements(*x.builder);
  if (x.node().count() == 1 && x.dtype() == DType::I64)
    return reshape(elements.at(x, 0), x.shape());
  Tensor known = Tensor::zeros(x.dtype(), x.shape());
  for (int64_t i = 0; i < known.count(); ++i) {
    const std::optional<Tensor> element = x.builder->evaluate(elements.at(x, i));
    if (!element) return x;
    known.set(i, element->at(0));
  }
  return x.builder->constant(known);
}

bool is_proved(Value condition) { return constant_integer(elements_of(condition)[0]) == 1; }

std::optional<Value> exact_quotient(Value dividend, Value divisor) {
  Algebra algebra(*dividend.builder);
  const auto quotient = algebra.polynomial(dividend).divided_by(algebra.polynomial(divisor));
  return quotient ? std::optional(algebra.value(*quotient)) : std::nullopt;
}

bool depends_on_search(Value x) {
  return reaches(x, [](Value value) {
    const Node& node = value.node();
    const bool searches = node.op == Op::Scan || node.op == Op::Sort || node.op == Op::Suppress ||
                          node.op == Op::ArgReduce || (node.op == Op::Reduce && node.scalar != Mul);
    return node.op == Op::Loop || is_placeholder(value) || is_random_key(node) ||
           (searches && reaches(value, [](Value source) { return source.node().op == Op::Input; }));
  });
}

bool depends_on_data(Value x) { return depends_on_search(x) || depends_on_dimensions(x); }

bool depends_on_dimensions(Value x) { return reaches(x, is_true_sizes); }

bool follows_from_dimensions(Value x) {
  return !reaches(x, [](Value value) {
    return value.node().op == Op::Loop || (value.node().op == Op::Input && !is_true_sizes(value));
  });
}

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
