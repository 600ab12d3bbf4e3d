// Fourier-Motzkin elimination, with each quotient or remainder as an unknown of its own.
#include "ir/index/inequalities.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace ingot {
namespace {

constexpr size_t kMostRows = 512;
constexpr int64_t kLargestCoefficient = int64_t{1} << 20, kLargestConstant = int64_t{1} << 41;

/// A coefficient for each unknown, then a constant. Their sum is not negative.
using Row = std::vector<int64_t>;

/// Dropping a row only weakens a system, so those that could overflow are left out.
void add_row(std::set<Row>& rows, Row row) {
  const int64_t constant = row.back();
  row.pop_back();
  int64_t divisor = 0;
  for (const int64_t coefficient : row) divisor = std::gcd(divisor, coefficient);
  divisor = std::max<int64_t>(divisor, 1);
  for (int64_t& coefficient : row) {
    coefficient /= divisor;
    if (std::abs(coefficient) > kLargestCoefficient) return;
  }
  // The unknowns are integers, so the constant rounds down.
  row.push_back(constant / divisor - (constant % divisor < 0 ? 1 : 0));
  if (std::abs(row.back()) <= kLargestConstant && rows.size() < kMostRows) rows.insert(row);
}

std::set<Row> without_unknown(const std::set<Row>& rows, size_t unknown) {
  std::set<Row> rest;
  for (const Row& lower : rows) {
    if (lower[unknown] == 0) add_row(rest, lower);
    if (lower[unknown] <= 0) continue;
    for (const Row& upper : rows) {
      if (upper[unknown] >= 0) continue;
      Row sum(lower.size());
      for (size_t i = 0; i < sum.size(); ++i)
        sum[i] = upper[i] * lower[unknown] - lower[i] * upper[unknown];
      add_row(rest, std::move(sum));
    }
  }
  return rest;
}

}  // namespace

bool may_all_hold(const std::vector<Index>& not_negative) {
  std::vector<Index> unknowns, system = not_negative;
  const auto number_of = [&](const Index::Term& term) -> size_t {
    return std::ranges::find(unknowns, Index::of({1, term.atom})) - unknowns.begin();
  };
  for (const Index& index : not_negative) {
    for (const Index::Term& term : index.terms()) {
      if (number_of(term) < unknowns.size()) continue;
      const Index unknown = unknowns.emplace_back(Index::of({1, term.atom}));
      system.insert(system.end(), {unknown - unknown.min(), Index(unknown.max()) - unknown});
    }
  }
  std::set<Row> rows;
  for (const Index& index : system) {
    Row row(unknowns.size());
    for (const Index::Term& term : index.terms()) row[number_of(term)] = term.coefficient;
    row.push_back(index.constant());
    add_row(rows, std::move(row));
  }
  for (size_t unknown = 0; unknown < unknowns.size(); ++unknown)
    rows = without_unknown(rows, unknown);
  return std::ranges::all_of(rows, [](const Row& row) { return row.back() >= 0; });
}

}  // namespace ingot
