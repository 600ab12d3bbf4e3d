// Polynomials with integer coefficients, whose unknowns are scalars of the graph.
#pragma once

#include <map>
#include <optional>

#include "ir/graph/graph.h"

namespace ingot::frontend {

/// Arithmetic wraps around, as the graph's does.
struct Polynomial {
  /// Sorted, with the newest first. An unknown is repeated for a power.
  using Product = std::vector<NodeId>;

  Polynomial(int64_t constant = 0);  // NOLINT(google-explicit-constructor)
  static Polynomial term(const Product& product, int64_t coefficient = 1);

  friend Polynomial operator+(Polynomial a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  bool operator==(const Polynomial&) const = default;

  int64_t constant() const;
  bool is_constant() const { return terms.size() == terms.count({}); }
  /// The greatest common divisor of the coefficients but the constant.
  int64_t content() const;
  /// Nothing, unless the division leaves no remainder.
  std::optional<Polynomial> divided_by(const Polynomial& divisor) const;
  Polynomial substitute(NodeId unknown, const Polynomial& value) const;

  std::map<Product, int64_t> terms;  ///< No coefficient is zero.
};

}  // namespace ingot::frontend
