#include "frontend/sizes/polynomial.h"

#include <algorithm>
#include <numeric>

namespace ingot::frontend {

Polynomial::Polynomial(int64_t constant) {
  if (constant != 0) terms[{}] = constant;
}

Polynomial Polynomial::term(const Product& product, int64_t coefficient) {
  Polynomial result;
  if (coefficient != 0) result.terms[product] = coefficient;
  return result;
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [product, coefficient] : b.terms) {
    int64_t& sum = a.terms[product];
    __builtin_add_overflow(sum, coefficient, &sum);
    if (sum == 0) a.terms.erase(product);
  }
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, x] : a.terms) {
    for (const auto& [right, y] : b.terms) {
      Polynomial::Product both;
      std::ranges::merge(left, right, std::back_inserter(both), std::greater{});
      int64_t coefficient = 0;
      __builtin_mul_overflow(x, y, &coefficient);
      result = std::move(result) + Polynomial::term(both, coefficient);
    }
  }
  return result;
}

int64_t Polynomial::constant() const { return terms.contains({}) ? terms.at({}) : 0; }

int64_t Polynomial::content() const {
  int64_t common = 0;
  for (const auto& [product, coefficient] : terms) {
    if (!product.empty()) common = std::gcd(common, coefficient);
  }
  return common;
}

std::optional<Polynomial> Polynomial::divided_by(const Polynomial& divisor) const {
  constexpr int kMostSteps = 64;
  if (divisor.terms.empty()) return std::nullopt;
  const auto& [leading, factor] = *divisor.terms.rbegin();
  Polynomial quotient, rest = *this;
  for (int step = 0; step < kMostSteps && !rest.terms.empty(); ++step) {
    const auto [product, coefficient] = *rest.terms.rbegin();
    if (coefficient == INT64_MIN || coefficient % factor != 0 ||
        !std::ranges::includes(product, leading, std::greater{})) {
      break;
    }
    Product left;
    std::ranges::set_difference(product, leading, std::back_inserter(left), std::greater{});
    const Polynomial next = term(left, coefficient / factor);
    quotient = quotient + next;
    rest = rest - next * divisor;
  }
  return rest.terms.empty() ? std::optional(quotient) : std::nullopt;
}

Polynomial Polynomial::substitute(NodeId unknown, const Polynomial& value) const {
  Polynomial result;
  for (const auto& [product, coefficient] : terms) {
    Product others = product;
    const size_t power = std::erase(others, unknown);
    Polynomial next = term(others, coefficient);
    for (size_t i = 0; i < power; ++i) next = next * value;
    result = std::move(result) + next;
  }
  return result;
}

}  // namespace ingot::frontend
