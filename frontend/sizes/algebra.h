// The arithmetic of sizes: bounds on values, and one form for integers that are always equal.
#pragma once

#include "frontend/ops/formulas.h"
#include "frontend/sizes/polynomial.h"
#include "frontend/sizes/scalars.h"

namespace ingot::frontend {

/// Remembers what it has worked out, so it lives for one question or a few.
class Algebra {
 public:
  explicit Algebra(Builder& builder) : builder_(builder) {}

  Interval interval(Value x);
  Interval interval(const Polynomial& polynomial);
  /// Of an integer scalar. What is no sum or product, such as a quotient, is an unknown.
  Polynomial polynomial(Value scalar);
  /// An int64 scalar. Equal polynomials give the same node.
  Value value(const Polynomial& polynomial);

 private:
  /// A float that is known to equal a quotient of integers.
  struct Fraction {
    Polynomial numerator;
    int64_t denominator = 1;
    bool is_rounded = false;  ///< Then only its floor and its ceiling are exact.
  };

  Interval interval_of_node(Value x);
  Interval at_corners(const Polynomial& polynomial, int depth);
  std::optional<Interval> without_rounding(Polynomial polynomial);
  std::optional<Polynomial> expanded(Value scalar);
  std::optional<Polynomial> floor_of(const Polynomial& numerator, int64_t divisor);
  std::optional<Fraction> fraction(Value x, int depth);
  std::optional<Fraction> fraction_of_map(Value x, int depth);
  /// The dividend and the divisor, if the unknown is a quotient that can be taken apart.
  std::optional<std::pair<Polynomial, int64_t>> as_quotient(NodeId unknown);
  Value term_value(const Polynomial::Product& product, int64_t coefficient);
  Value number(int64_t value);

  Builder& builder_;
  std::map<NodeId, Interval> intervals_;
  std::map<NodeId, Polynomial> polynomials_;
  int depth_ = 0;
};

}  // namespace ingot::frontend
