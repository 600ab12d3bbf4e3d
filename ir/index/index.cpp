#include "ir/index/index.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

namespace ingot {
namespace {

using Kind = Atom::Kind;

constexpr int64_t kLargestCoefficient = 1 << 20;
constexpr size_t kRecentVariables = 1021;

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (auto order = std::tie(a.kind, a.id, a.number) <=> std::tie(b.kind, b.id, b.number);
      order != 0) {
    return order;
  }
  return a.dividend <=> b.dividend;
}

Index from_atom(Atom atom) { return Index::of({1, std::make_shared<const Atom>(std::move(atom))}); }

/// The atom, if the index is that atom plus a constant.
const Atom* lone_atom(const Index& index, Kind kind) {
  if (index.terms().size() != 1) return nullptr;
  const Index::Term& term = index.terms()[0];
  return term.coefficient == 1 && term.atom->kind == kind ? term.atom.get() : nullptr;
}

/// index = factor * high + low.
struct Split {
  int64_t factor;
  Index high, low;
};

Split split(const Index& index, int64_t factor) {
  Split parts{factor, floor_div(index.constant(), factor), floor_mod(index.constant(), factor)};
  for (const auto& [coefficient, atom] : index.terms()) {
    if (coefficient % factor == 0) {
      parts.high = parts.high + Index::of({coefficient / factor, atom});
    } else {
      parts.low = parts.low + Index::of({coefficient, atom});
    }
  }
  return parts;
}

/// A split by a factor of `divisor` whose low part stays in [0, factor), so it never carries.
std::optional<Split> split_without_carry(const Index& index, int64_t divisor) {
  std::vector<int64_t> sizes;
  sizes.reserve(index.terms().size());
  for (const Index::Term& term : index.terms()) sizes.push_back(std::abs(term.coefficient));
  std::ranges::sort(sizes, std::greater{});
  int64_t factor = divisor;
  for (const int64_t size : sizes) {
    factor = std::gcd(factor, size);
    if (factor == 1) break;
    Split parts = split(index, factor);
    const int64_t carry = floor_div(parts.low.min(), factor);
    if (carry == floor_div(parts.low.max(), factor)) {
      return Split{factor, parts.high + carry, parts.low - carry * factor};
    }
  }
  return std::nullopt;
}

}  // namespace

Index Index::variable(int id, int64_t extent) {
  if (extent <= 1) return {};
  // A graph has the same few variables over and over. Shared, they stay in the processor's cache.
  thread_local std::array<std::shared_ptr<const Atom>, kRecentVariables> recent;
  auto& atom = recent[(static_cast<size_t>(extent) * 31 + id) % kRecentVariables];
  if (!atom || atom->id != id || atom->number != extent)
    atom = std::make_shared<const Atom>(Atom{Kind::Variable, id, extent, {}, 0, extent - 1});
  return of({1, atom});
}

Index Index::of(const Term& term) {
  Index index;
  if (term.coefficient != 0) index.terms_.push_back(term);
  return index;
}

void Index::add_terms(const Index& other) {
  constant_ += other.constant_;
  for (const Term& term : other.terms_) {
    const auto place = std::ranges::find_if(
        terms_, [&](const Term& mine) { return compare(*mine.atom, *term.atom) >= 0; });
    if (place == terms_.end() || compare(*place->atom, *term.atom) != 0) {
      terms_.insert(place, term);
    } else if ((place->coefficient += term.coefficient) == 0) {
      terms_.erase(place);
    }
  }
}

/// Joins two neighbouring digits: x % m + m * (x / m) is x, and x % m + m * (x / m % k) is x % mk.
bool Index::recombine_digits() {
  for (const Term& low : terms_) {
    if (low.atom->kind != Kind::Remainder) continue;
    const int64_t base = low.atom->number;
    for (const Term& high : terms_) {
      if (high.atom->kind == Kind::Variable || high.coefficient != low.coefficient * base) continue;
      const bool bounded = high.atom->kind == Kind::Remainder;
      const Index upper = bounded ? high.atom->dividend : of({1, high.atom});
      Index excess = upper;
      excess.add_terms(low.atom->dividend / base * -1);
      if (excess.terms_.size() >= upper.terms_.size()) continue;
      Index joined = low.atom->dividend + excess * base;
      if (bounded) joined = joined % (base * high.atom->number);
      Index change = joined * low.coefficient;
      change.add_terms(of(low) * -1);
      change.add_terms(of(high) * -1);
      if (change.is_constant()) continue;
      add_terms(change);
      return true;
    }
  }
  return false;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.add_terms(b);
  if (!b.is_constant()) {
    for (size_t round = sum.terms_.size(); round > 0 && sum.recombine_digits();) --round;
  }
  return sum;
}

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return {};
  Index product = a;
  product.constant_ *= factor;
  for (Index::Term& term : product.terms_) term.coefficient *= factor;
  return product;
}

Index operator/(const Index& a, int64_t divisor) {
  if (divisor == 1) return a;
  const auto [factor, whole, rest] = split(a, divisor);
  const int64_t min = floor_div(rest.min(), divisor), max = floor_div(rest.max(), divisor);
  if (min == max) return whole + min;
  if (const auto parts = split_without_carry(rest, divisor)) {
    return whole + parts->high / (divisor / parts->factor);
  }
  if (const Atom* inner = lone_atom(rest, Kind::Quotient)) {
    return whole + (inner->dividend + rest.constant() * inner->number) / (inner->number * divisor);
  }
  if (const Atom* inner = lone_atom(rest, Kind::Remainder);
      inner && rest.constant() == 0 && inner->number % divisor == 0) {
    return whole + inner->dividend / divisor % (inner->number / divisor);
  }
  return whole + from_atom({Kind::Quotient, 0, divisor, rest, min, max});
}

Index operator%(const Index& a, int64_t divisor) {
  if (divisor == 1) return {};
  const Index rest = split(a, divisor).low;
  const int64_t period = floor_div(rest.min(), divisor);
  if (period == floor_div(rest.max(), divisor)) return rest - period * divisor;
  if (const auto parts = split_without_carry(rest, divisor)) {
    return parts->high % (divisor / parts->factor) * parts->factor + parts->low;
  }
  for (const Index::Term& term : rest.terms()) {
    if (term.atom->kind == Kind::Remainder && term.coefficient * term.atom->number % divisor == 0) {
      return (rest - Index::of(term) + term.atom->dividend * term.coefficient) % divisor;
    }
  }
  // Nested remainders multiply their coefficients, which must not overflow.
  for (const Index::Term& term : rest.terms()) {
    if (std::abs(term.coefficient) <= std::max(divisor, kLargestCoefficient)) continue;
    return (rest - Index::of({term.coefficient / divisor * divisor, term.atom})) % divisor;
  }
  return from_atom({Kind::Remainder, 0, divisor, rest, 0, divisor - 1});
}

std::strong_ordering Index::operator<=>(const Index& other) const {
  if (auto order = constant_ <=> other.constant_; order != 0) return order;
  return std::lexicographical_compare_three_way(
      terms_.begin(), terms_.end(), other.terms_.begin(), other.terms_.end(),
      [](const Term& a, const Term& b) {
        return a.coefficient != b.coefficient ? a.coefficient <=> b.coefficient
                                              : compare(*a.atom, *b.atom);
      });
}

int64_t Index::min() const {
  int64_t sum = constant_;
  for (const auto& [scale, atom] : terms_) sum += scale * (scale > 0 ? atom->min : atom->max);
  return sum;
}

int64_t Index::max() const {
  int64_t sum = constant_;
  for (const auto& [scale, atom] : terms_) sum += scale * (scale > 0 ? atom->max : atom->min);
  return sum;
}

bool Index::uses(int id) const {
  return std::ranges::any_of(terms_, [id](const Term& term) {
    return term.atom->kind == Kind::Variable ? term.atom->id == id : term.atom->dividend.uses(id);
  });
}

int64_t Index::coefficient(int id) const {
  for (const auto& [scale, atom] : terms_) {
    if (atom->kind == Kind::Variable && atom->id == id) return scale;
  }
  return 0;
}

bool Index::is_affine() const {
  return std::ranges::all_of(terms_, [](const Term& t) { return t.atom->kind == Kind::Variable; });
}

bool Index::is_multiple_of(int64_t factor) const {
  return constant_ % factor == 0 &&
         std::ranges::all_of(terms_, [=](const Term& t) { return t.coefficient % factor == 0; });
}

Index Index::substitute(std::span<const Index> values) const {
  Index sum = constant_;
  for (const auto& [scale, atom] : terms_) {
    if (atom->kind == Kind::Variable) {
      sum = sum + values[atom->id] * scale;
    } else {
      const Index inner = atom->dividend.substitute(values);
      sum = sum +
            (atom->kind == Kind::Quotient ? inner / atom->number : inner % atom->number) * scale;
    }
  }
  return sum;
}

int64_t Index::evaluate(std::span<const int64_t> values) const {
  int64_t sum = constant_;
  for (const auto& [scale, atom] : terms_) {
    if (atom->kind == Kind::Variable) {
      sum += scale * values[atom->id];
    } else {
      const int64_t inner = atom->dividend.evaluate(values);
      sum += scale * (atom->kind == Kind::Quotient ? floor_div : floor_mod)(inner, atom->number);
    }
  }
  return sum;
}

Coords variables(const std::vector<int64_t>& shape, int first) {
  Coords coords;
  coords.reserve(shape.size());
  for (const int64_t extent : shape) coords.push_back(Index::variable(first++, extent));
  return coords;
}

Index flatten(const Coords& coords, const std::vector<int64_t>& shape) {
  Index position;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + coords[axis];
  return position;
}

Coords unflatten(const Index& position, const std::vector<int64_t>& shape) {
  Coords coords(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] <= 1) continue;
    coords[axis] = position / stride % shape[axis];
    stride *= shape[axis];
  }
  return coords;
}

Coords substitute(const Coords& coords, const Coords& values) {
  Coords result;
  result.reserve(coords.size());
  for (const Index& index : coords) result.push_back(index.substitute(values));
  return result;
}

std::string to_string(const Index& index) {
  std::string text;
  const auto append = [&](int64_t sign, const std::string& part) {
    if (!text.empty()) text += sign < 0 ? " - " : " + ";
    if (text.empty() && sign < 0) text = "0 - ";
    text += part;
  };
  for (const auto& [scale, atom] : index.terms()) {
    std::string part = "d" + std::to_string(atom->id);
    if (atom->kind != Kind::Variable) {
      const Index& inner = atom->dividend;
      const bool bare =
          inner.constant() == 0 && inner.terms().size() == 1 && inner.terms()[0].coefficient > 0;
      part = bare ? to_string(inner) : "(" + to_string(inner) + ")";
      part += (atom->kind == Kind::Quotient ? " / " : " % ") + std::to_string(atom->number);
    }
    append(scale, std::abs(scale) == 1 ? part : part + " * " + std::to_string(std::abs(scale)));
  }
  if (text.empty() || index.constant() != 0) {
    append(index.constant(), std::to_string(std::abs(index.constant())));
  }
  return text;
}

IndexMap IndexMap::at(const Coords& point) const {
  IndexMap result{substitute(coords, point), {}};
  for (const Guard& guard : guards) {
    Guard moved{guard.index.substitute(point), guard.low, guard.high};
    if (!moved.always()) result.guards.push_back(std::move(moved));
  }
  return result;
}

}  // namespace ingot
