// Bounds on values, and on polynomials in them.
#include <algorithm>
#include <cmath>

#include "frontend/sizes/algebra.h"

namespace ingot::frontend {
namespace {

using enum ScalarOp;

constexpr int kDeepest = 200, kMostCorners = 4;
constexpr Interval kAnything{-HUGE_VAL, HUGE_VAL};
/// Doubles hold sums and products of such numbers exactly.
constexpr double kModerate = 0x1p50;

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval product(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval truth(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

Interval narrowed(Interval a, Interval b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}

Interval widened(Interval x, double slack) {
  return {x.low - slack * std::abs(x.low), x.high + slack * std::abs(x.high)};
}

bool is_moderate(Interval x) { return x.low > -kModerate && x.high < kModerate; }

Interval of_map(const Node& node, Interval a, Interval b, Interval c) {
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
      if (b.low <= 0) return kAnything;
      // The reciprocals are rounded, which must not move a whole quotient inwards.
      return whole(widened(product(a, {1 / b.high, 1 / b.low}), 0x1p-50));
    case Mod:
    case Rem:
      if (b.low <= 0 || (node.scalar == Rem && a.low < 0)) return kAnything;
      return {0, is_float(node.dtype) ? b.high : b.high - 1};
    case Abs:
      return {std::max({a.low, -a.high, 0.0}), std::max(a.high, -a.low)};
    case Sqrt:
      return a.low >= 0 ? Interval{std::sqrt(a.low), std::sqrt(a.high)} : kAnything;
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

}  // namespace

Interval Algebra::interval(Value x) {
  if (const auto known = intervals_.find(x.id); known != intervals_.end()) return known->second;
  Interval found = ++depth_ < kDeepest ? interval_of_node(x) : kAnything;
  const Node& node = x.node();
  if (is_minifloat(x.dtype())) {
    found = kAnything;
  } else if (x.dtype() == DType::Bool) {
    found = {std::clamp(found.low, 0.0, 1.0), std::clamp(found.high, 0.0, 1.0)};
  } else if (is_float(x.dtype())) {
    // Rounding may move a result by this much.
    if (node.op == Op::Map) found = widened(found, is_half(x.dtype()) ? 0x1p-7 : 0x1p-22);
  } else if (x.dtype() != DType::I64 && (found.low < Scalar::lowest(x.dtype()).as_double() ||
                                         found.high > Scalar::highest(x.dtype()).as_double())) {
    found = kAnything;
  }
  if (!(found.low <= found.high)) found = kAnything;
  intervals_[x.id] = found;
  if (node.op == Op::Map && x.rank() == 0 && x.dtype() == DType::I64 && depth_ < kDeepest &&
      (node.scalar == Add || node.scalar == Sub)) {
    found = narrowed(found, interval(polynomial(x)));
  }
  --depth_;
  return intervals_[x.id] = found;
}

Interval Algebra::interval_of_node(Value x) {
  const Node& node = x.node();
  const auto input = [&](size_t i) { return interval(input_of(x, i)); };
  if (const auto dimension = dimension_of(x)) {
    const SizeRange& range = x.builder->varying().dimensions[*dimension].range;
    return {static_cast<double>(range.low), static_cast<double>(range.high)};
  }
  switch (node.op) {
    case Op::Constant: {
      if (node.count() == 0 || node.count() > kMostSizes) return kAnything;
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

Interval Algebra::interval(const Polynomial& polynomial) {
  Interval found = at_corners(polynomial, 0);
  if (!is_moderate(found)) return widened(found, found.low == found.high ? 0 : 0x1p-50);
  if (const std::optional<Interval> other = without_rounding(polynomial))
    found = narrowed(found, *other);
  const auto unit = static_cast<double>(std::max<int64_t>(polynomial.content(), 1));
  const auto constant = static_cast<double>(polynomial.constant());
  return {std::ceil((found.low - constant) / unit) * unit + constant,
          std::floor((found.high - constant) / unit) * unit + constant};
}

/// Where a polynomial is linear in an unknown, its extremes lie at that unknown's ends.
Interval Algebra::at_corners(const Polynomial& polynomial, int depth) {
  Interval sum;
  for (const auto& [unknowns, coefficient] : polynomial.terms) {
    const auto is_linear = [&](const auto& term) {
      return std::ranges::count(term.first, unknowns[0]) <= 1;
    };
    if (unknowns.size() > 1 && depth < kMostCorners && polynomial.terms.size() > 1 &&
        std::ranges::all_of(polynomial.terms, is_linear)) {
      const Interval ends = interval(Value{&builder_, unknowns[0]});
      const auto at = [&](double end) {
        return at_corners(polynomial.substitute(unknowns[0], static_cast<int64_t>(end)), depth + 1);
      };
      if (ends.low >= 0 && ends.high * std::abs(static_cast<double>(coefficient)) < kMaxExtent)
        return hull(at(ends.low), at(ends.high));
    }
    Interval term{static_cast<double>(coefficient), static_cast<double>(coefficient)};
    for (const NodeId unknown : unknowns) term = product(term, interval(Value{&builder_, unknown}));
    sum = {sum.low + term.low, sum.high + term.high};
  }
  return sum.low <= sum.high ? sum : kAnything;
}

/// Writes each quotient n / d as (n - r) / d, for a remainder r, so that n can cancel.
std::optional<Interval> Algebra::without_rounding(Polynomial polynomial) {
  constexpr int64_t kLargestScale = 1 << 20;
  int64_t scale = 1;
  Interval remainders;
  for (auto term = polynomial.terms.rbegin(); term != polynomial.terms.rend();) {
    const auto [unknowns, coefficient] = *term++;
    const auto quotient = unknowns.size() == 1 ? as_quotient(unknowns[0]) : std::nullopt;
    if (!quotient || quotient->second > kLargestScale / scale || std::abs(coefficient) > kMaxExtent)
      continue;
    const auto& [dividend, divisor] = *quotient;
    polynomial =
        (polynomial - Polynomial::term(unknowns, coefficient)) * divisor + dividend * coefficient;
    const double most = static_cast<double>(-coefficient * (divisor - 1));
    remainders = {remainders.low * static_cast<double>(divisor) + std::min(most, 0.0),
                  remainders.high * static_cast<double>(divisor) + std::max(most, 0.0)};
    scale *= divisor;
    term = polynomial.terms.rbegin();
  }
  if (scale == 1) return std::nullopt;
  const Interval rest = at_corners(polynomial, 0);
  if (!is_moderate(rest)) return std::nullopt;
  return Interval{std::ceil((rest.low + remainders.low) / static_cast<double>(scale)),
                  std::floor((rest.high + remainders.high) / static_cast<double>(scale))};
}

}  // namespace ingot::frontend
