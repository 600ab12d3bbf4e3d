#include "passes/fusion/invert.h"

namespace ingot {
namespace {

/// variable / unit % extent.
struct Digit {
  int variable;
  int64_t unit, extent;
};

std::optional<Digit> as_digit(const Atom& atom) {
  if (atom.kind == Atom::Kind::Variable) return Digit{atom.id, 1, atom.number};
  const std::vector<Index::Term>& terms = atom.dividend.terms();
  if (terms.size() != 1 || terms[0].coefficient != 1 || atom.dividend.constant() != 0) return {};
  std::optional<Digit> digit = as_digit(*terms[0].atom);
  if (!digit) return {};
  if (atom.kind == Atom::Kind::Quotient) digit->unit *= atom.number;
  digit->extent = atom.max + 1;
  return digit;
}

}  // namespace

std::optional<Coords> invert_view(const Node& view, const Shape& source_shape,
                                  const Coords& source_coords, const Index& spare) {
  if (!view.maps[0].guards.empty()) return {};
  const Index forward = flatten(view.maps[0].coords, source_shape);
  const Index position = flatten(source_coords, source_shape);
  if (forward.constant() != 0) return {};

  Coords coords(view.rank());
  for (const auto& [stride, atom] : forward.terms()) {
    const std::optional<Digit> digit = as_digit(*atom);
    if (!digit || stride < 0) return {};
    coords[digit->variable] =
        coords[digit->variable] + position / stride % digit->extent * digit->unit;
  }
  Shape repeated(view.rank(), 1);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (!forward.uses(axis)) repeated[axis] = view.shape[axis];
  }
  const int64_t repeats = element_count(repeated);
  if (repeats != 1 && repeats != spare.max() + 1) return {};
  if (view.count() != repeats * element_count(source_shape)) return {};
  const Coords spares = unflatten(spare, repeated);
  for (int axis = 0; axis < view.rank(); ++axis) {
    coords[axis] = coords[axis] + spares[axis];
    if (coords[axis].max() >= view.shape[axis]) return {};
  }
  return coords;
}

}  // namespace ingot
