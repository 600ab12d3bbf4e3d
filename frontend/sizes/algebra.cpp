#include "frontend/sizes/algebra.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ingot::frontend {
namespace {

using enum ScalarOp;

constexpr size_t kMostTerms = 32, kHighestDegree = 6;
constexpr int kDeepest = 200, kDeepestFraction = 12;
constexpr int64_t kLargestDenominator = 1 << 16;

bool is_map(Value x, ScalarOp op) { return x.node().op == Op::Map && x.node().scalar == op; }

/// The range of a dimension that has a step.
const SizeRange* stepped_range(Value x) {
  const std::optional<int> dimension = dimension_of(x);
  if (!dimension) return nullptr;
  const SizeRange& range = x.builder->varying().dimensions[*dimension].range;
  return range.step > 1 ? &range : nullptr;
}

bool is_small(const Polynomial& polynomial) {
  return polynomial.terms.size() <= kMostTerms &&
         std::ranges::all_of(polynomial.terms, [](const auto& term) {
           constexpr int64_t kLargest = int64_t{1} << 40;
           return term.first.size() <= kHighestDegree && term.second > -kLargest &&
                  term.second < kLargest;
         });
}

}  // namespace

Value Algebra::number(int64_t value) {
  return builder_.full({}, Scalar::of_integer(DType::I64, value));
}

Polynomial Algebra::polynomial(Value scalar) {
  if (const auto known = polynomials_.find(scalar.id); known != polynomials_.end())
    return known->second;
  const std::optional<Polynomial> found = ++depth_ < kDeepest ? expanded(scalar) : std::nullopt;
  --depth_;
  return polynomials_[scalar.id] =
             found && is_small(*found) ? *found : Polynomial::term({cast(scalar, DType::I64).id});
}

std::optional<Polynomial> Algebra::expanded(Value scalar) {
  if (const auto known = constant_integer(scalar)) return *known;
  if (const SizeRange* range = stepped_range(scalar))
    return Polynomial::term({(scalar / number(range->step)).id}, range->step) +
           range->low % range->step;
  const Node& node = scalar.node();
  if (node.op != Op::Map || (node.dtype != DType::I64 && node.dtype != DType::I32))
    return std::nullopt;
  // Exporters pass sizes through int32, which changes nothing while they fit.
  if (node.dtype == DType::I32 && !std::isfinite(interval(scalar).high)) return std::nullopt;
  const auto operand = [&](size_t i) { return polynomial(input_of(scalar, i)); };
  switch (node.scalar) {
    case Cast: {
      if (!is_float(input_of(scalar, 0).dtype())) return operand(0);
      const std::optional<Fraction> real = fraction(input_of(scalar, 0), 0);
      return real ? floor_of(real->numerator, real->denominator) : std::nullopt;
    }
    case Neg:
      return operand(0) * -1;
    case Add:
      return operand(0) + operand(1);
    case Sub:
      return operand(0) - operand(1);
    case Mul:
      return operand(0) * operand(1);
    case Div:
    case Mod:
    case Rem: {
      const Polynomial a = operand(0), b = operand(1);
      if (interval(b).low < 1 || interval(a).high > 0x1p50 || interval(a).low < -0x1p50)
        return std::nullopt;
      const auto quotient = b.is_constant() ? floor_of(a, b.constant()) : a.divided_by(b);
      return !quotient || node.scalar == Div ? quotient : a - *quotient * b;
    }
    default:
      return std::nullopt;
  }
}

/// Nothing for a numerator that may be negative, since the graph's division truncates.
std::optional<Polynomial> Algebra::floor_of(const Polynomial& numerator, int64_t divisor) {
  if (const auto exact = numerator.divided_by(divisor)) return exact;
  if (interval(numerator).low < 0) return std::nullopt;
  Polynomial whole, rest;
  for (const auto& [product, coefficient] : numerator.terms) {
    const int64_t times = product.empty()              ? (Index(coefficient) / divisor).constant()
                          : coefficient % divisor == 0 ? coefficient / divisor
                                                       : 0;
    whole = whole + Polynomial::term(product, times);
  }
  rest = numerator - whole * divisor;
  if (interval(rest).low < 0) whole = 0, rest = numerator;
  if (interval(rest).high < static_cast<double>(divisor)) return whole;

  const int64_t common = std::gcd(rest.content(), divisor);
  rest = (rest - rest.constant()).divided_by(common).value() +
         (Index(rest.constant()) / common).constant();
  divisor /= common;
  if (divisor == 1) return whole + rest;
  // A quotient of a quotient is one quotient.
  const auto& [unknowns, coefficient] = *rest.terms.rbegin();
  if (unknowns.size() == 1 && coefficient == 1 && divisor < kMaxExtent) {
    const Polynomial others = rest - Polynomial::term(unknowns);
    if (const auto inner = as_quotient(unknowns[0]); inner && others.is_constant()) {
      const auto merged = floor_of(inner->first + others * inner->second, inner->second * divisor);
      if (merged) return whole + *merged;
    }
  }
  return whole + Polynomial::term({(value(rest) / number(divisor)).id});
}

std::optional<std::pair<Polynomial, int64_t>> Algebra::as_quotient(NodeId unknown) {
  const Value x{&builder_, unknown};
  if (!is_map(x, Div) || stepped_range(input_of(x, 0)) != nullptr) return std::nullopt;
  const int64_t divisor = constant_integer(input_of(x, 1)).value_or(0);
  if (divisor < 2 || divisor >= kMaxExtent || interval(input_of(x, 0)).low < 0) return std::nullopt;
  return std::pair{polynomial(input_of(x, 0)), divisor};
}

/// Exporters scale sizes in floats, which is exact while the numbers have few enough digits.
std::optional<Algebra::Fraction> Algebra::fraction(Value x, int depth) {
  if (depth > kDeepestFraction || is_half(x.dtype()) || is_narrow(x.dtype())) return std::nullopt;
  if (!is_float(x.dtype())) return Fraction{polynomial(x)};
  std::optional<Fraction> found;
  if (const std::optional<Tensor> known = builder_.evaluate(x)) {
    for (int64_t denominator = 1; denominator <= kLargestDenominator && !found; denominator *= 2) {
      const double numerator = known->at(0).real * static_cast<double>(denominator);
      if (numerator == std::floor(numerator) && std::abs(numerator) < kMaxExtent)
        found = Fraction{static_cast<int64_t>(numerator), denominator};
    }
  } else if (x.node().op == Op::Map) {
    found = fraction_of_map(x, depth + 1);
  }
  if (!found || found->denominator > kLargestDenominator) return std::nullopt;
  const Interval bounds = interval(found->numerator);
  const double largest = x.dtype() == DType::F32 ? 0x1p23 : 0x1p40;
  return bounds.low > -largest && bounds.high < largest ? found : std::nullopt;
}

std::optional<Algebra::Fraction> Algebra::fraction_of_map(Value x, int depth) {
  const ScalarOp op = x.node().scalar;
  if (op == Select || op == Bitcast) return std::nullopt;
  const std::optional<Fraction> a = fraction(input_of(x, 0), depth);
  if (!a || op == Cast) return a;
  if (op == Floor || op == Ceil) {
    const auto whole =
        floor_of(a->numerator + (op == Ceil ? a->denominator - 1 : 0), a->denominator);
    return whole ? std::optional(Fraction{*whole}) : std::nullopt;
  }
  if (op < Add || op > Div || a->is_rounded) return std::nullopt;
  const std::optional<Fraction> b = fraction(input_of(x, 1), depth);
  if (!b || b->is_rounded) return std::nullopt;
  if (op == Mul) return Fraction{a->numerator * b->numerator, a->denominator * b->denominator};
  if (op == Div) {
    const int64_t divisor = b->numerator.constant();
    if (!b->numerator.is_constant() || divisor <= 0) return std::nullopt;
    const Polynomial numerator = a->numerator * b->denominator;
    if (const auto exact = numerator.divided_by(divisor)) return Fraction{*exact, a->denominator};
    return Fraction{numerator, a->denominator * divisor, (divisor & (divisor - 1)) != 0};
  }
  const int64_t common = std::lcm(a->denominator, b->denominator);
  return Fraction{a->numerator * (common / a->denominator) +
                      b->numerator * ((op == Add ? common : -common) / b->denominator),
                  common};
}

Value Algebra::term_value(const Polynomial::Product& product, int64_t coefficient) {
  std::optional<Value> result;
  for (const NodeId unknown : product) {
    Value factor{&builder_, unknown};
    // So that 32 * (height / 32) is the height again.
    const SizeRange* range = is_map(factor, Div) ? stepped_range(input_of(factor, 0)) : nullptr;
    if (range != nullptr && range->low % range->step == 0 &&
        constant_integer(input_of(factor, 1)) == range->step) {
      const int64_t common = std::gcd(coefficient, range->step);
      coefficient /= common;
      factor = common == range->step ? input_of(factor, 0)
                                     : input_of(factor, 0) / number(range->step / common);
    }
    result = result ? *result * factor : factor;
  }
  if (!result) return number(coefficient);
  return coefficient == 1 ? *result : *result * number(coefficient);
}

Value Algebra::value(const Polynomial& polynomial) {
  std::optional<Value> sum;
  for (const bool adds : {true, false}) {
    for (auto term = polynomial.terms.rbegin(); term != polynomial.terms.rend(); ++term) {
      if ((term->second > 0) != adds) continue;
      const Value next = term_value(term->first, adds || !sum ? term->second : -term->second);
      sum = !sum ? next : adds ? *sum + next : *sum - next;
    }
  }
  return sum.value_or(number(0));
}

}  // namespace ingot::frontend
