// The index algebra: integer expressions over bounded variables, kept in a canonical form.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ingot {

struct Atom;

/// constant + sum of coefficient * atom, with the terms sorted. Equal forms have equal values;
/// equal values may have different forms, which costs speed and never correctness.
class Index {
 public:
  struct Term {
    int64_t coefficient;
    std::shared_ptr<const Atom> atom;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// Variable number `id`, in [0, extent). It is the constant 0 if the extent is at most 1.
  static Index variable(int id, int64_t extent);
  static Index of(const Term& term);

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator*(const Index& a, int64_t factor);
  /// Floor division and its non-negative remainder. The divisor is positive.
  friend Index operator/(const Index& a, int64_t divisor);
  friend Index operator%(const Index& a, int64_t divisor);

  std::strong_ordering operator<=>(const Index& other) const;
  bool operator==(const Index& other) const { return (*this <=> other) == 0; }

  const std::vector<Term>& terms() const { return terms_; }
  int64_t constant() const { return constant_; }
  bool is_constant() const { return terms_.empty(); }
  /// Inclusive bounds.
  int64_t min() const;
  int64_t max() const;
  bool uses(int id) const;
  /// The coefficient of the plain variable `id`, not counting its uses inside other atoms.
  int64_t coefficient(int id) const;
  /// No division or remainder.
  bool is_affine() const;
  bool is_multiple_of(int64_t factor) const;

  /// Replaces variable i by values[i].
  Index substitute(std::span<const Index> values) const;
  int64_t evaluate(std::span<const int64_t> values) const;

 private:
  void add_terms(const Index& other);
  bool recombine_digits();

  std::vector<Term> terms_;
  int64_t constant_;
};

struct Atom {
  enum class Kind : uint8_t { Variable, Quotient, Remainder };
  Kind kind;
  int id;          ///< Variable
  int64_t number;  ///< The variable's extent, or the divisor.
  Index dividend;
  int64_t min, max;
};

using Coords = std::vector<Index>;

/// Variables first, first + 1, ... with these extents.
Coords variables(const std::vector<int64_t>& shape, int first = 0);
/// The row-major position of `coords`, and the reverse.
Index flatten(const Coords& coords, const std::vector<int64_t>& shape);
Coords unflatten(const Index& position, const std::vector<int64_t>& shape);
Coords substitute(const Coords& coords, const Coords& values);
/// For example "d0 * 4 + (d1 + 1) / 2 + d2 % 3 - 1".
std::string to_string(const Index& index);

/// Holds where low <= index < high.
struct Guard {
  Index index;
  int64_t low, high;

  bool always() const { return index.min() >= low && index.max() < high; }
  bool never() const { return index.max() < low || index.min() >= high || low >= high; }
  auto operator<=>(const Guard&) const = default;
};

/// From a point of some space to the coordinates of a tensor, valid where all guards hold.
struct IndexMap {
  Coords coords;
  std::vector<Guard> guards;

  /// The map at `point`, without the guards that then always hold.
  IndexMap at(const Coords& point) const;
  auto operator<=>(const IndexMap&) const = default;
};

}  // namespace ingot
