// Imports a decoder for every length of its cache at once.
//
// The length P is a run-time value from 0 to some most. An axis that has P + n elements "grows": it
// is held at the size that it has when P is the most, and what lies beyond its true size means
// nothing. Shapes are ordinary integer tensors, proved to be affine in P where a size is needed.
// An operator takes a Growing operand only if it has a rule, in rules.h, that keeps this true.
#pragma once

#include <map>

#include "frontend/ops/formulas.h"
#include "ir/graph/prover.h"

namespace ingot::frontend {

/// A plain tensor if there are no axes.
Operand growing(Value value, std::vector<int> axes);
bool is_growing(const Operand& x);
bool grows(const Operand& x, int axis);
/// The tensor, at its largest if it grows.
Value held(const Operand& x);

/// base + slope * P.
struct Affine {
  int64_t base = 0, slope = 0;

  Affine operator+(const Affine& other) const { return {base + other.base, slope + other.slope}; }
  Affine operator-(const Affine& other) const { return {base - other.base, slope - other.slope}; }
  bool operator==(const Affine&) const = default;
};

/// The part of a past input that one Concat extends. It is state of a fixed capacity.
struct Cache {
  std::string past;
  Coords part;  ///< From the axes of `all` to those of the past input.
  Value next;   ///< The state, with this run's rows written.
  Operand all;  ///< What the Concat gives.
};

class Growth {
 public:
  /// `length` is P. `real` tells which of the run's tokens are not padding. Float32 caches are kept
  /// in `storage`.
  Growth(Value length, int64_t most, Value real, DType storage);

  /// Marks a stand-in for a past input, which only Shape and Concat may read.
  void add_past(const std::string& name, const Operand& past) {
    pasts_[past.value.id] = {name, past};
  }
  /// By the name of the state.
  const std::map<std::string, Cache>& caches() const { return caches_; }

  Outputs import(const Call& call, Outputs (*plain)(const Call&));

  Affine size(const Operand& x, int axis) const;
  int64_t least(const Affine& n) const { return n.base + std::min<int64_t>(n.slope, 0) * most_; }
  int64_t greatest(const Affine& n) const { return n.base + std::max<int64_t>(n.slope, 0) * most_; }
  /// An int64 scalar.
  Value value_of(const Affine& n) const;
  /// Each element of an integer tensor. Refuses if they cannot be proved affine.
  std::vector<Affine> affine(Value x, std::string_view what);
  /// The tensor that has `sizes`, given its held value. Refuses sizes that cannot be held.
  Operand with_sizes(Value value, const std::vector<Affine>& sizes) const;
  Shape held_shape(const std::vector<Affine>& sizes) const;

  /// Whether each position along an axis is within the true size. It broadcasts against `x`.
  Value inside(const Operand& x, int axis) const;
  /// The held tensor, with `fill` beyond the true size of the axis if that grows.
  Value filled(const Operand& x, int axis, double fill) const;
  /// That `at` is within the true size of `x`, as facts for the prover.
  std::vector<Index> within(const Operand& x, const Coords& at);
  Prover& prover() { return prover_; }
  /// The value of all its elements, if they have one.
  std::optional<Scalar> uniform(const Operand& x);

  /// Concat of two tensors along an axis. A past input and fresh rows make a cache.
  Operand join(const Operand& first, const Operand& second, int axis);
  /// Refuses unless each cache of the past input is, row for row, the same part of `present`.
  void require_carried(const std::string& past, const Operand& present) const;

 private:
  std::optional<Affine> affine_at(Value x, int64_t position);
  Value folded(Value x);
  std::optional<Operand> extend_cache(const Operand& past, Value fresh, int axis);

  Builder& builder_;
  Value length_, real_;
  int64_t most_;
  DType storage_;
  Prover prover_;
  std::map<NodeId, std::pair<std::string, Operand>> pasts_;
  std::map<std::string, Cache> caches_;
};

/// Null unless a decoder with growing caches is being imported.
Growth* growth_of(const Call& call);

}  // namespace ingot::frontend
