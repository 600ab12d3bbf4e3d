// How operators treat tensors that grow. Most run their ordinary import on the held tensors.
#pragma once

#include "frontend/growth/growth.h"

namespace ingot::frontend {

struct GrowingCall {
  Growth& growth;
  const Call& call;
  Outputs (*import)(const Call&);

  Value input(size_t i) const { return held(call.operand(i)); }
  /// The true sizes of input i.
  std::vector<Affine> sizes(size_t i) const;
  /// The ordinary import, on the held inputs or those that replace them.
  Outputs plain(const std::map<size_t, Value>& replaced = {}) const;
  /// Refuses if any input from `first` on grows.
  void require_fixed_from(size_t first) const;
};

using Rule = Outputs (*)(const GrowingCall&);
using Rules = std::map<std::string, Rule, std::less<>>;

Rules growing_movement_rules();
Rules growing_arithmetic_rules();

/// Null if the ordinary import will do. That refuses a Growing operand unless it knows them.
Rule find_rule(const Call& call);

/// numpy's broadcasting, where it is the same for every length.
std::vector<Affine> broadcast_sizes(std::vector<Affine> a, std::vector<Affine> b);

}  // namespace ingot::frontend
