#include "ir/index/length.h"

#include <algorithm>

namespace ingot {
namespace {

/// Terms cancel, but to look for that in more than this many times the limit costs too much.
constexpr int64_t kMostCancelled = 8;

/// With `values`, the length that substituting them gives if nothing cancels.
int64_t terms_in(const Index& index, const Coords* values) {
  int64_t length = 0;
  for (const Index::Term& term : index.terms()) {
    if (term.atom->kind != Atom::Kind::Variable) {
      length += 1 + terms_in(term.atom->dividend, values);
    } else {
      length += values != nullptr ? terms_in((*values)[term.atom->id], nullptr) : 1;
    }
  }
  return length;
}

int64_t terms_in(const Coords& coords, const Coords* values) {
  int64_t length = 0;
  for (const Index& index : coords) length += terms_in(index, values);
  return length;
}

int64_t terms_in(const IndexMap& map, const Coords* values) {
  int64_t length = terms_in(map.coords, values);
  for (const Guard& guard : map.guards) length += terms_in(guard.index, values);
  return length;
}

}  // namespace

int64_t length_of(const Coords& coords) { return terms_in(coords, nullptr); }

Coords indices_of(const IndexMap& map) {
  Coords indices = map.coords;
  for (const Guard& guard : map.guards) indices.push_back(guard.index);
  return indices;
}

std::optional<Coords> substitute_if_short(const Coords& coords, const Coords& values,
                                          int64_t limit) {
  limit = std::max({limit, length_of(coords), length_of(values)});
  if (terms_in(coords, &values) > limit * kMostCancelled) return std::nullopt;
  Coords result = substitute(coords, values);
  return length_of(result) <= limit ? std::optional(std::move(result)) : std::nullopt;
}

std::optional<IndexMap> compose_if_short(const IndexMap& inner, const IndexMap& outer) {
  const int64_t limit =
      std::max({kLongestIndices, terms_in(inner, nullptr), terms_in(outer, nullptr)});
  if (terms_in(inner, &outer.coords) > limit * kMostCancelled) return std::nullopt;
  IndexMap map = inner.at(outer.coords);
  map.guards.insert(map.guards.end(), outer.guards.begin(), outer.guards.end());
  return terms_in(map, nullptr) <= limit ? std::optional(std::move(map)) : std::nullopt;
}

}  // namespace ingot
